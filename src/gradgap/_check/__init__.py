"""The commands ``gradgap check`` and ``gradgap split``, which work on a user's own files.

``check.py`` and ``split.py`` are the two commands. Both begin with these steps, which need no
torch:

1. ``user_data`` reads the files with ``readers``, and finds the columns that the ``options`` name.
   ``hold_out`` reads the conditions on them.
2. ``task`` chooses what to predict, and from which columns.
3. ``splitting`` splits the rows, keeping ``duplicates`` together, and ``plan`` sums up what was
   decided. ``dry_run`` stops there.

``check`` then goes on:

4. ``arrays`` turns the columns into arrays for one of the standard ``models``.
5. ``training`` trains the model and its twin. ``monitoring`` probes the model meanwhile, also for
   each of the ``combinations`` of the factors.
6. ``decision`` turns their errors into the finding, and ``result`` holds all that was found.
"""
