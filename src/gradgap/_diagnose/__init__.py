"""``diagnose``: which held-out rows fail, why, and what helps, found by training twins.

Start reading at ``diagnose.py`` and ``case.py``. docs/research/diagnose-methods.md explains the
methods. The other names here are for ``check``, which diagnoses its own model in its own measures.
"""

from gradgap._diagnose.case import Case, Outcome, Passed
from gradgap._diagnose.diagnose import diagnose
from gradgap._diagnose.look_ahead import USUAL_STEPS
from gradgap._diagnose.optimizers import OptimizerMaker
from gradgap._diagnose.remedies import best_of
from gradgap._diagnose.rules import MOST_COLUMNS
from gradgap._diagnose.scoring import ErrorScale, Scoring
from gradgap._diagnose.workload import Show, Workload

__all__ = [
    "MOST_COLUMNS",
    "USUAL_STEPS",
    "Case",
    "ErrorScale",
    "OptimizerMaker",
    "Outcome",
    "Passed",
    "Scoring",
    "Show",
    "Workload",
    "best_of",
    "diagnose",
]
