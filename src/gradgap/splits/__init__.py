"""Split rows into train, control and held-out parts, so that held-out combinations are new.

A *factor* is a categorical column, and a *level* is one of its values. A *combination* has one
level of each factor. Each *rule* (``automatic``, ``named``, ``cyclic``, ``max_divergence``,
``random`` and ``given``) chooses the held-out rows in its own way. The other rows are called
*seen*, and are divided at random between train and control.

Every rule takes these arguments:

- ``data``: a DataFrame, a dict or a list of label arrays, an array of rows by factors, or
  ``Sequences``.
- ``factors``: the names of the columns that are factors. By default, these are none of a
  DataFrame's columns, and all the columns of any other form.
- ``control_share``: the share of the seen rows that becomes the control.
- ``clusters``: a column's name or an id per row. Rows with the same id, such as one patient's,
  never end up in two different parts.
- ``seed``: the same seed and rows give the same split.
"""

from gradgap.splits._automatic import automatic
from gradgap.splits._divergence import Divergence, divergence
from gradgap.splits._max_divergence import max_divergence
from gradgap.splits._rules import cyclic, given, named, random
from gradgap.splits._sequences import Sequences
from gradgap.splits._split import Split

__all__ = [
    "Divergence",
    "Sequences",
    "Split",
    "automatic",
    "cyclic",
    "divergence",
    "given",
    "max_divergence",
    "named",
    "random",
]
