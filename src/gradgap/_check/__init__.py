"""``gradgap check`` and ``gradgap split``, which work on a user's own files or DataFrames.

Both begin with these steps, which need no torch:

1. ``user_data`` reads the files with ``readers``, and finds the columns that the ``options`` name.
2. ``task`` chooses what to predict, and from which columns.
3. ``splitting`` splits the rows, and ``plan`` sums up what was decided.

``check`` then goes on:

4. ``problem`` leaves out the ``leaks``, and turns the columns into ``arrays``.
5. ``shifts`` compares each column between the held-out rows and the others.
6. ``examining`` has ``training`` fit one of the standard ``models``, tries ``leaving_out``
   columns, diagnoses the model in one of the ``measures``, and compares it with ``boosting``.
7. ``result`` gathers all of it for the JSON, the terminal and the page.
"""

from gradgap._check.function import check

__all__ = ["check"]
