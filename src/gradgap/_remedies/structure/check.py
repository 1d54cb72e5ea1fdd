"""``check_structure``: reads the options, draws the rows, and draws more if those cannot tell."""

from collections.abc import Mapping
from typing import Any, Literal

from torch import nn

from gradgap._datasets import Columns, Rows, data_notes, derived_seed, read_data_sets, sample_rows
from gradgap._errors import GradgapError, warn
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN
from gradgap._isolation import uncompiled
from gradgap._options import given_batch_size, require_loss_fn, whole_number
from gradgap._remedies.structure.recording import InputRecorder
from gradgap._remedies.structure.requirement import conclude
from gradgap._remedies.structure.seen import judge_inputs
from gradgap._report import structure as words
from gradgap._results.structure import Structure
from gradgap._session import LossFn, Session, unsharded
from gradgap._trees import ARRAYS, leaves

_DEFAULT_SAMPLES = 2**11

# The limits of the second, larger sample. Its cost follows the points that its training rows give
# over all modules, calls and positions.
_MOST_TRAINING_ROWS = 2**16
_MOST_TRAINING_POINTS = 2**18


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
    most_rows: int | None = _DEFAULT_SAMPLES
    if samples is not None:
        most_rows = whole_number("samples", samples, least=BLOCKS, word="all")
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
    sizes = {name: min(len(rows), most_rows or len(rows)) for name, rows in data.items()}
    notes = _notes(data)
    session = Session(model, loss_fn, data, batch_size=batch_size, mode="eval")

    def check(recorder: InputRecorder, sizes: Mapping[str, int]) -> tuple[Structure, int]:
        """Return the result on samples of these sizes, and how many training points they gave."""
        sample = {}
        for name, size in sizes.items():
            sample[name] = sample_rows(len(data[name]), size, derived_seed(seed, name))
        inputs = recorder.record(sample)
        all_rows_drawn = sizes[TRAIN] == len(data[TRAIN])
        judgements = {
            module: judge_inputs(
                inputs.get(module), inputs.get(model), all_rows_drawn=all_rows_drawn
            )
            for module in model.modules()
        }
        points = sum(module_inputs.point_count(TRAIN) for module_inputs in inputs.values())
        return conclude(model, judgements, recorder.trace, rows=sizes, notes=notes), points

    with session.isolated():
        recorder = InputRecorder(session, seed)
        result, points = check(recorder, sizes)
        if samples is None and not _clearly_breaks(result):
            # Among few training rows, the control can lie as far off as unseen inputs do.
            affordable = sizes[TRAIN] * _MOST_TRAINING_POINTS // max(points, 1)
            more = min(affordable, _MOST_TRAINING_ROWS, len(data[TRAIN]))
            if more > sizes[TRAIN]:
                result, _ = check(recorder, sizes | {TRAIN: more})
    for note in notes:
        warn(note)
    return result


def _clearly_breaks(result: Structure) -> bool:
    return any(result.modules[name].note != words.NEAR_THE_LIMIT for name in result.breaking)


def _notes(data: Mapping[str, Rows]) -> tuple[str, ...]:
    notes = data_notes(data, "the ratios")
    row_shapes = set()
    for rows in data.values():
        for part in rows.parts:
            if isinstance(part, Columns):
                arrays = [leaf for leaf in leaves(part.tree) if isinstance(leaf, ARRAYS)]
                row_shapes.add(tuple(array.shape[1:] for array in arrays))
    if len(row_shapes) > 1:
        notes.append(words.DIFFERENT_WIDTHS)
    return tuple(notes)
