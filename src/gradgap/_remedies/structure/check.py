"""The call itself: checked options in, the model run in isolation, a result out."""

from typing import Any, Literal

from torch import nn

from gradgap._datasets import (
    Columns,
    Indices,
    Rows,
    data_notes,
    derived_seed,
    drawn,
    read_data_sets,
)
from gradgap._errors import GradgapError, warn
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN
from gradgap._isolation import uncompiled
from gradgap._options import given_batch_size, require_loss_fn, whole_number
from gradgap._remedies.structure.comparison import Comparison
from gradgap._remedies.structure.judging import judge
from gradgap._remedies.structure.passes import Passes
from gradgap._remedies.structure.ratio import NEAR_THE_LIMIT
from gradgap._results.structure import Structure
from gradgap._session import LossFn, Session, unsharded
from gradgap._trees import ARRAYS, leaves

_SAMPLES, _MOST_TRAINING_ROWS = 2**11, 2**16

_MOST_POINTS = 2**18
"""Training inputs over all modules, calls and positions. It bounds the cost of drawing more."""

_PADDED = (
    "The rows are stored in arrays of different widths. If those are padded, the padding counts "
    "as input. Pass a DataLoader with your collate_fn, or pad all rows to one length."
)


@uncompiled
def check_structure(
    model: nn.Module,
    loss_fn: LossFn,
    *,
    train: Any,
    held_out: Any,
    control: Any,
    samples: int | Literal["all"] | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Structure:
    """Find the modules whose held-out inputs are unlike those of training, and change nothing.

    Take the median distance from a module's held-out inputs to its nearest training input, and
    the same for the control. Its inputs are *seen* if (held-out + ε)/(control + ε) ≤ 1.25. It
    meets the requirement if they are, or if it has no parameters of its own and all of its
    children meet it. That is necessary for systematic generalization, and not sufficient.
    A module whose sample cannot tell seen inputs from unseen ones is not judged, which is no pass.

    Args:
        model: any module with parameters, trainable or not. It is run in eval mode.
        loss_fn: ``loss_fn(model, batch)`` runs the model. What it returns is not used.
        train: the training data, in any form that ``measure`` takes.
        held_out: the data that the model must work on.
        control: data like the training data that the model is not trained on.
        samples: rows drawn from each data set, or ``"all"``. By default 2,048, and if those show
            no clear break, up to 65,536 training rows.
        batch_size: the most rows in one forward pass. By default the smallest loader's, else 64.
        seed: the same seed gives the same sample, and the same projection of wide inputs.

    Returns:
        The answer, the modules that break the requirement, and each module's ratio.

    >>> import torch
    >>> model, x = nn.Sequential(nn.Linear(2, 1)), torch.rand(300, 2)
    >>> def loss_fn(model, batch):
    ...     return model(batch).square().mean()
    >>> found = check_structure(model, loss_fn, train=x[:200], held_out=x + 5, control=x[200:])
    >>> found.meets, found.breaking
    (False, ('0',))
    """
    most = whole_number(
        "samples", _SAMPLES if samples is None else samples, least=BLOCKS, word="all"
    )
    batch_size = given_batch_size(batch_size)
    seed = whole_number("seed", seed, least=0)
    model = unsharded(model, "check_structure")
    require_loss_fn(loss_fn)
    if control is None:
        raise GradgapError(
            "control is None, but it sets how near a seen input lies. Pass data like the training "
            "data that the model is not trained on, such as the validation set."
        )
    data = read_data_sets({TRAIN: train, HELD_OUT: held_out, CONTROL: control}, seed)
    chosen = {n: drawn(len(rows), most, derived_seed(seed, n)) for n, rows in data.items()}
    session = Session(model, loss_fn, data, batch_size=batch_size, mode="eval")
    batch_size = session.memory.batch_size
    notes = _notes(data)
    with session.isolated() as isolated:
        passes = Passes(session, isolated.device, seed)
        comparisons, uses = passes.run(chosen, batch_size)
        found = judge(model, comparisons, uses, _counts(chosen), notes, len(data[TRAIN]))
        # Among few training rows, the control can lie as far from its neighbours as unseen inputs.
        more = min(_affordable_rows(comparisons, len(chosen[TRAIN])), len(data[TRAIN]))
        settled = any(found.modules[name].note != NEAR_THE_LIMIT for name in found.breaking)
        if samples is None and not settled and more > len(chosen[TRAIN]):
            chosen[TRAIN] = drawn(len(data[TRAIN]), more, derived_seed(seed, TRAIN))
            comparisons, uses = passes.run(chosen, batch_size)
            found = judge(model, comparisons, uses, _counts(chosen), notes, len(data[TRAIN]))
    for note in notes:
        warn(note)
    return found


def _counts(chosen: dict[str, Indices]) -> dict[str, int]:
    return {name: len(rows) for name, rows in chosen.items()}


def _affordable_rows(comparisons: dict[nn.Module, Comparison], rows: int) -> int:
    """How many training rows can be drawn, going by the inputs that ``rows`` of them gave."""
    points = sum(comparison.points(TRAIN) for comparison in comparisons.values())
    return min(rows * _MOST_POINTS // max(points, 1), _MOST_TRAINING_ROWS)


def _notes(data: dict[str, Rows]) -> tuple[str, ...]:
    shapes = {
        tuple(leaf.shape[1:] for leaf in leaves(part.tree) if isinstance(leaf, ARRAYS))
        for rows in data.values()
        for part in rows.parts
        if isinstance(part, Columns)
    }
    return (*data_notes(data, "the ratios"), *[_PADDED] * (len(shapes) > 1))
