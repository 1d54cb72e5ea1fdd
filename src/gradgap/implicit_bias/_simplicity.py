"""``simplicity``: a trained model's weight norm, margin and input gradient."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from gradgap._datasets import Indices, as_rows, derived_seed, sample_rows
from gradgap._errors import GradgapError
from gradgap._evidence import BLOCKS, Floats
from gradgap._isolation import uncompiled
from gradgap._options import given_batch_size, one_of, whole_number
from gradgap._results.implicit_bias import Simplicity
from gradgap._session import Batch, Session, unsharded
from gradgap.implicit_bias._input_gradients import (
    Forward,
    default_forward,
    margins_and_gradient_norms,
)

_DATA = "data"
_ENTRIES_AT_A_TIME = 2**22


@uncompiled
def simplicity(
    model: nn.Module,
    data: Any,
    *,
    start: nn.Module | Mapping[str, Tensor] | None = None,
    forward: Callable[[Any, Any], Tensor] | None = None,
    task: Literal["auto", "classes", "numbers"] = "auto",
    samples: int | Literal["all"] = 2048,
    batch_size: int | None = None,
    seed: int = 0,
) -> Simplicity:
    """Report a model's weight norm, distance from its start, margin and input gradient.

    It runs in eval mode, and is not changed.

    Args:
        model: any module with parameters, trainable or not.
        data: usually the training data, in any form that ``gradgap.measure`` takes. A batch is
            ``(inputs, labels)``, ``(input, ..., labels)``, or a dict with the key ``"labels"``.
        start: a copy of the model before training, or of its ``state_dict()``.
        forward: ``forward(model, inputs)`` gives the outputs, with the classes along the last
            dimension, or one score for two classes. ``inputs`` is the batch without its labels.
        task: ``"auto"`` takes whole-number labels for classes, and others for numbers.
        samples, batch_size, seed: as for ``gradgap.measure``.

    >>> model = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.constant_(model.weight, 4)
    >>> x = torch.tensor([[-3.0], [2.0]] * 4)
    >>> found = simplicity(model, (x, x[:, 0] > 0))
    >>> found.weight_norm, found.normalised_margin, found.input_gradient_norm
    (4.0, 2.0, 4.0)
    """
    model = unsharded(model, "simplicity")
    one_of("task", task, "auto", "classes", "numbers")
    most_rows = whole_number("samples", samples, least=BLOCKS, word="all")
    seed = whole_number("seed", seed, least=0)
    rows = as_rows(data, _DATA, derived_seed(seed, "stream"))
    batch_size = given_batch_size(batch_size)
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise GradgapError("The model has lazy parameters, with no values yet. Run it once first.")
    weight_norm = _joint_norm(model.parameters())
    if not math.isfinite(weight_norm):
        raise GradgapError("The model has weights that are not finite. Pass an earlier state.")
    distance = None if start is None else _joint_norm(_changes_since(start, model))

    if forward is None:
        forward = default_forward
    session = Session(model, forward, {_DATA: rows}, batch_size=batch_size, mode="eval")
    sample = sample_rows(len(rows), most_rows, derived_seed(seed, "rows"))
    margins, gradient_norms = _measure_rows(session, forward, task, sample, seed)
    with np.errstate(divide="ignore", invalid="ignore"):
        normalised = margins / gradient_norms
    normalised[(margins == 0) & (gradient_norms == 0)] = 0
    return Simplicity(
        weight_norm=weight_norm,
        distance_from_start=distance,
        normalised_margin=_summary(normalised, np.min),
        median_margin=_summary(normalised, partial(np.percentile, q=50, method="lower")),
        wrong=_summary(margins, lambda defined: np.mean(defined <= 0)),
        input_gradient_norm=_summary(gradient_norms, np.mean),
        samples=len(sample),
        rows=len(rows),
    )


def _measure_rows(
    session: Session, forward: Forward, task: str, sample: Indices, seed: int
) -> tuple[Floats, Floats]:
    """Return each sampled row's margin, and the norm of its input gradient."""
    measure = partial(margins_and_gradient_norms, forward=forward, task=task)
    batch_size = session.memory.batch_size
    margins, gradient_norms = [], []
    with session.isolated():
        for part, rows in session.data[_DATA].batches(sample, batch_size):
            count = len(rows)
            if count == 1 and batch_size > 1:
                rows = rows.repeat(2)  # squeeze() misreads a lone row
            batch = Batch(_DATA, part, rows, derived_seed(seed, int(rows[0])) % 2**62)
            batch_margins, batch_norms = session.call(measure, batch, label="forward")
            margins.append(batch_margins[:count])
            gradient_norms.append(batch_norms[:count])
    return np.concatenate(margins), np.concatenate(gradient_norms)


def _summary(values: Floats, summarise: Callable[[Floats], Any]) -> float | None:
    """Summarise the values that are not NaN. Returns ``None`` if there are none."""
    defined = values[~np.isnan(values)]
    return float(summarise(defined)) if len(defined) else None


def _joint_norm(tensors: Iterable[Tensor]) -> float:
    """Return the norm of all entries together. It is summed in float64, a piece at a time."""
    total = 0.0
    for tensor in tensors:
        for piece in tensor.detach().flatten().split(_ENTRIES_AT_A_TIME):
            total += float(piece.abs().cpu().double().square().sum())
    return math.sqrt(total)


def _changes_since(start: Any, model: nn.Module) -> Iterator[Tensor]:
    """Yield each parameter minus its value at the start."""
    if isinstance(start, nn.Module):
        start = dict(unsharded(start, "simplicity").named_parameters())
    if not isinstance(start, Mapping):
        raise GradgapError(
            f"start is a {type(start).__name__}. Pass copy.deepcopy(model), made before training."
        )
    earlier = {_without_compile(str(name)): value for name, value in start.items()}
    for name, now in model.named_parameters():
        plain_name = _without_compile(name)
        then = earlier.get(plain_name)
        if then is None:
            then = earlier.get(f"module.{plain_name}")  # the state of a DDP wrapper
        if not isinstance(then, Tensor) or then.shape != now.shape:
            raise GradgapError(
                f"start has no {name!r} of shape {tuple(now.shape)}. Pass a copy of this model, "
                "or of its state_dict()."
            )
        if now.requires_grad and now.numel() and then.data_ptr() == now.data_ptr():
            raise GradgapError(
                "start shares its memory with the model, so it has been trained along with it. "
                "Pass copy.deepcopy(model.state_dict()), made before training."
            )
        wide = torch.promote_types(now.dtype, torch.float32)
        yield now.detach().to(wide) - then.detach().to(wide).to(now.device)


def _without_compile(name: str) -> str:
    return name.replace("_orig_mod.", "")
