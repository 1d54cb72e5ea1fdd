"""How simple a trained model is, in the slides' three senses: low norm, wide margin, low slope."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from gradgap._datasets import (
    as_rows,
    default_batch_size,
    derived_seed,
    drawn,
)
from gradgap._errors import GradgapError
from gradgap._evidence import BLOCKS
from gradgap._isolation import uncompiled
from gradgap._options import given_batch_size, one_of, whole_number
from gradgap._results.implicit_bias import Simplicity
from gradgap._session import Batch, Session, unsharded
from gradgap.implicit_bias._slopes import Forward, margins_and_slopes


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
    task_named = one_of("task", task, "auto", "classes", "numbers")
    most = whole_number("samples", samples, least=BLOCKS, word="all")
    seed = whole_number("seed", seed, least=0)
    rows = as_rows(data, "data", derived_seed(seed, "stream"))
    size = given_batch_size(batch_size) or default_batch_size([rows])
    own, found = drawn(len(rows), most, derived_seed(seed, "rows")), []
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise GradgapError("The model has lazy parameters, with no values yet. Run it once first.")
    if not math.isfinite(norm := _length(model.parameters())):
        raise GradgapError("The model has weights that are not finite. Pass an earlier state.")
    distance = None if start is None else _length(_moves(model, start))

    run = Forward(model, forward)
    session = Session(model, forward or _no_function, {"data": rows}, batch_size=size, mode="eval")
    with session.isolated():
        for part, some in rows.batches(own, size):
            # squeeze() misreads a lone row.
            read = some.repeat(2 if len(some) == 1 < size else 1)
            batch = Batch("data", part, read, derived_seed(seed, int(some[0])) % 2**62)
            values = session.call(
                lambda _, values: margins_and_slopes(run, values, task_named),
                batch,
                label="forward",
            )
            found.append(values[: len(some)])
    margins, slopes = np.concatenate(found).T
    with np.errstate(divide="ignore", invalid="ignore"):
        normalised = np.where((margins == 0) & (slopes == 0), 0, margins / slopes)
    return Simplicity(
        weight_norm=norm,
        distance_from_start=distance,
        normalised_margin=_over(normalised, np.min),
        median_margin=_over(normalised, lambda known: np.percentile(known, 50, method="lower")),
        wrong=_over(margins, lambda known: np.mean(known <= 0)),
        input_gradient_norm=_over(slopes, np.mean),
        samples=len(own),
        rows=len(rows),
    )


def _no_function(model: nn.Module, batch: Any) -> None:
    """Stands in for ``forward``, as the function that isolation searches for state."""


def _over(values: Any, summary: Callable[[Any], Any]) -> float | None:
    known = values[~np.isnan(values)]
    return float(summary(known)) if len(known) else None


def _length(tensors: Iterable[Tensor]) -> float:
    pieces = (piece for t in tensors for piece in t.detach().flatten().split(2**22))
    return math.sqrt(sum(float(piece.abs().cpu().double().square().sum()) for piece in pieces))


def _moves(model: nn.Module, start: Any) -> Iterable[Tensor]:
    """Each parameter, less its value at the start."""
    if isinstance(start, nn.Module):
        start = dict(unsharded(start, "simplicity").named_parameters())
    if not isinstance(start, Mapping):
        raise GradgapError(
            f"start is a {type(start).__name__}. Pass copy.deepcopy(model), made before training."
        )
    earlier = {_bare(str(name)): value for name, value in start.items()}
    for name, now in model.named_parameters():
        then = earlier.get(_bare(name), earlier.get(f"module.{_bare(name)}"))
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


def _bare(name: str) -> str:
    return name.replace("_orig_mod.", "")
