"""The result of ``check_structure`` in words: notes, a tree of the modules, and the conclusion."""

from collections.abc import Iterable

from gradgap._errors import describe
from gradgap._report.card import Card, Row, html_table, without_formulas
from gradgap._report.terminal import plain_table
from gradgap._results.structure import LIMIT, Structure

_MOST_NAMED = 8
_HEADER = ("module", "ratio", "inputs", "requirement")
_RIGHT_ALIGNED = (_HEADER.index("ratio"),)
_INPUTS = {True: "seen", False: "unseen", None: "-"}
_KEY = (
    "The ratio is the median distance from a held-out input to the nearest training input, over "
    f"the same for the control. Up to {LIMIT}, the inputs count as seen."
)
_CAVEAT = (
    "The requirement is necessary, not sufficient: a model can meet it and still fail on held-out "
    "data. One that breaks this check can also score well."
)

DIFFERENT_WIDTHS = (
    "The rows are stored in arrays of different widths. If those are padded, the padding counts "
    "as input. Pass a DataLoader with your collate_fn, or pad all rows to one length."
)

# Notes on a module whose inputs are not compared.
NEVER_CALLED = "never called"
JUDGED_BY_CHILDREN = "judged by its children"
APPLIED_OUTSIDE = "its parameters are applied outside any forward"
INPUT_NOT_FINITE = "its input holds NaN or infinity"
NO_TRAINING_ROW = "no training row reaches it"

# Notes on how far a module's ratio can be trusted.
NEAR_THE_LIMIT = "within sampling error of the limit"
FEWER_LIE_NEAR = "held-out inputs lie near a training input far less often than the control's"
CONTROL_IS_FAR = "even the control lies far from every training input"
RATIO_MAY_RISE = "more training rows may raise the ratio past the limit"
TOO_FAR_APART_TO_COVER = "its inputs lie too far apart to speak for its parts"


def applied_by(names: Iterable[str]) -> str:
    """Say which other modules apply a module's parameters."""
    listed = ", ".join(sorted(name or "the model" for name in names))
    return f"its parameters are applied by {listed}"


def incomparable_type(argument: object) -> str:
    """Say that a module has an argument for which there is no distance."""
    return f"it is given a {type(argument).__name__}, which cannot be compared"


def unreadable_input(error: Exception) -> str:
    """Say that the values of a module's input could not be read."""
    return f"reading its input raised {describe(error)}"


def too_few_rows(name: str, least: int) -> str:
    """Say that too few rows of a data set reach a module."""
    return f"fewer than {least} rows of {name} reach it"


def rows_beyond_the_control(share: float) -> str:
    """Say that a minority of the held-out rows give a module unseen inputs."""
    return f"{share:.0%} of the held-out rows lie beyond the control; check them alone"


def structure_text(result: Structure) -> str:
    """Return the tree and then the conclusion, which a terminal thus leaves in view."""
    tree = plain_table([_HEADER, *_tree(result)], right=_RIGHT_ALIGNED, indent=2)
    return f"{tree}\n\n{_conclusion(result).text()}"


def structure_html(result: Structure) -> str:
    """Return the conclusion and then the tree, for a notebook."""
    tree = html_table(_HEADER, _tree(result), right=_RIGHT_ALIGNED)
    return without_formulas(_conclusion(result).html() + tree)


def structure_repr(result: Structure) -> str:
    """Return the conclusion in one line."""
    if result.meets:
        return "<Structure: meets the requirement>"
    return f"<Structure: {len(result.breaking)} breaking, {len(result.unjudged)} not judged>"


def _tree(result: Structure) -> list[Row]:
    rows: list[Row] = []
    for name, module in result.modules.items():
        path = name.split(".")
        label = "  " * len(path) + path[-1] if name else "model"
        ratio = "-" if module.ratio is None else f"{module.ratio:,.2f}"
        status = _status(result, name)
        if module.note:
            status += f" ({module.note})"
        rows.append((f"{label} ({module.kind})", ratio, _INPUTS[module.seen], status))
    return rows


def _status(result: Structure, name: str) -> str:
    module = result.modules[name]
    if name in result.breaking:
        return "BREAKS"
    if name in result.unjudged:
        return "NOT JUDGED"
    if module.meets and module.seen is False:
        return "met, with no parameters of its own"
    if module.meets:
        return "met"
    path = name.split(".")
    for depth in range(len(path)):
        parent = result.modules.get(".".join(path[:depth]))
        if parent is not None and parent.meets:
            return "covered by a parent"
    return "not met"


def _conclusion(result: Structure) -> Card:
    if result.meets:
        sentence = "The model meets the requirement: its parts get seen inputs on held-out data."
    elif result.breaking:
        sentence = (
            "The model does not meet the requirement. Parameters are applied to unseen inputs "
            f"in {_listed(result.breaking)}."
        )
    else:
        sentence = "The model is not shown to meet the requirement."
    if result.unjudged:
        sentence += f" Not judged: {_listed(result.unjudged)}."
    if any(result.modules[name].ratio is not None for name in result.unjudged):
        sentence += " The sample cannot tell. If the data has more rows, raise samples."
    return Card(sentence, remarks=(*result.notes, _KEY, _CAVEAT))


def _listed(names: tuple[str, ...]) -> str:
    listed = ", ".join(repr(name) if name else "the model itself" for name in names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {len(names) - _MOST_NAMED:,} more"
    return listed
