"""The part of the held-out gradient that no mix of training gradients can follow."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from torch import nn
from torch.nn.modules.dropout import _DropoutNd

from gradgap._datasets import (
    Indices,
    Rows,
    data_notes,
    derived_seed,
    drawn,
    read_data_sets,
)
from gradgap._errors import GradgapError, warn
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN, Floats
from gradgap._isolation import uncompiled
from gradgap._options import given_batch_size, require_loss_fn, whole_number
from gradgap._results.implicit_bias import BlindSpot
from gradgap._session import GramMatrix, LossFn, Selection, Session, unsharded
from gradgap.implicit_bias._inputs import noise
from gradgap.implicit_bias._linear_layer import linear_shares, lone_linear_layer, not_finite

_SAMPLES, _MOST_SAMPLES = 256, 2048

_DROPOUT = (
    "The span is that of the inputs in eval mode. Dropout before the layer gives it others in "
    "training, and so lets descent leave that span."
)
_HALF = (
    "The model has 16-bit weights, whose rounding hides the span's weak directions, so the blind "
    "spot can be too large. Pass a float32 copy for a sharper value."
)


@uncompiled
def blind_spot(
    model: nn.Module,
    loss_fn: LossFn,
    *,
    train: Any,
    held_out: Any,
    control: Any = None,
    samples: int | Literal["all", "auto"] = "auto",
    batch_size: int | None = None,
    seed: int = 0,
) -> BlindSpot:
    """The share of the held-out gradient's squared length outside the training gradients' span.

    Plain gradient descent cannot move the weights that way. If all that trains is one
    ``nn.Linear``, the span is that of its inputs, for each output, and holds for all of training.
    Else it is that of the sampled rows' own gradients at the present weights: it moves as they do,
    and the value means something only beside the control's. The model is not changed.

    Args:
        model, loss_fn, train, held_out, control, batch_size, seed: as for ``gradgap.measure``.
        samples: rows drawn from each data set. By default all for a linear model, and else 256.
            A network's span can be made of at most 2,048.

    >>> import torch
    >>> model, x = nn.Linear(2, 1, bias=False), torch.ones(8, 2)
    >>> def loss_fn(model, batch):
    ...     return model(batch).mean()
    >>> round(blind_spot(model, loss_fn, train=x * torch.tensor([1, 0]), held_out=x).held_out, 6)
    0.5
    """
    model = unsharded(model, "blind_spot")
    require_loss_fn(loss_fn)
    automatic = isinstance(samples, str) and samples == "auto"
    most = None if automatic else whole_number("samples", samples, least=BLOCKS, word="all")
    seed = whole_number("seed", seed, least=0)
    data = read_data_sets({TRAIN: train, HELD_OUT: held_out, CONTROL: control}, seed)
    session = Session(model, loss_fn, data, batch_size=given_batch_size(batch_size), mode="eval")
    session.check_loss(most_rows=session.memory.batch_size, seed=seed)
    notes = [*data_notes(data, "the shares"), *session.loss_kind.notes]
    with session.isolated() as isolated:
        found = None
        if layer := lone_linear_layer(model):
            rows = {n: drawn(len(data[n]), most, derived_seed(seed, n)) for n in data}
            found = linear_shares(session, layer, rows, seed)
        sketch, linear = None, found is not None
        if found is None:
            rows = _equal_samples(data, _SAMPLES if automatic else most, seed)
            shares, rank, sketch = _sampled_shares(session, rows, seed)
        else:
            shares, rank = found
        if linear and any(isinstance(m, _DropoutNd) and m.p for m in model.modules()):
            notes.append(_DROPOUT)
        if any(parameter.itemsize < 4 for parameter in isolated.parameters):
            notes.append(_HALF)
    for note in notes:
        warn(note)
    sizes = {name: len(own) for name, own in rows.items()}
    whole = {name: len(own) for name, own in data.items()}
    return BlindSpot(
        shares[HELD_OUT], shares.get(CONTROL), linear, rank, sizes, whole, sketch, tuple(notes)
    )


def _equal_samples(data: Mapping[str, Rows], most: int | None, seed: int) -> dict[str, Indices]:
    """The noise in a mean gradient lies mostly outside the span, so both sides need as much."""
    if min(most or len(data[TRAIN]), len(data[TRAIN])) > _MOST_SAMPLES:
        raise GradgapError(
            f"The span would be made of more than {_MOST_SAMPLES:,} rows' gradients, each of "
            f"which takes a pass and is kept. Pass samples={_MOST_SAMPLES} or fewer."
        )
    each = min(len(rows) for name, rows in data.items() if name != TRAIN)
    sizes = {name: most if name == TRAIN else min(each, most or each) for name in data}
    return {name: drawn(len(data[name]), sizes[name], derived_seed(seed, name)) for name in data}


def _sampled_shares(
    session: Session, rows: Mapping[str, Indices], seed: int
) -> tuple[dict[str, float | None], int, int | None]:
    """Each share, the span's dimension, and the length of the sketches if there were any."""
    data = session.data
    others, count = [name for name in data if name != TRAIN], len(rows[TRAIN])
    work = [(TRAIN, row) for row in rows[TRAIN][:, None]] + [(n, rows[n]) for n in others]
    selections = [Selection(name, data[name], own, key) for key, (name, own) in enumerate(work)]
    products, _ = session.gradients(selections, partial(GramMatrix, precise=True), seed=seed)
    gram = products.matrix
    if not np.isfinite(np.diag(gram)).all():
        name = work[int(np.argmin(np.isfinite(np.diag(gram))))][0]
        raise not_finite(name)
    lengths = np.sqrt(np.diag(gram))
    if lengths[count:].any() and not lengths[:count].any():
        raise GradgapError(
            "No training row has a gradient of its own, so there is no span. Either the model fits "
            "them exactly, or the loss compares a batch's rows. Pass a loss that is a mean over "
            "rows."
        )
    units = np.where(lengths > 0, lengths, 1)
    cosines = gram / units / units[:, None]
    rounding = max(noise(p.dtype) for p in session.model.parameters() if p.requires_grad)
    basis = _orthonormal(cosines[:count, :count], rounding)
    outside = 1 - ((basis.T @ cosines[:count, count:]) ** 2).sum(axis=0)
    shares = {
        name: float(np.clip(share, 0, 1)) if length else None
        for name, share, length in zip(others, outside, lengths[count:], strict=True)
    }
    return shares, basis.shape[1], products.sketch_length


def _orthonormal(cosines: Floats, rounding: float) -> Floats:
    """Columns that mix the unit gradients into an orthonormal basis of their span.

    A direction that is no stronger than the gradients' rounding, or than that of these products,
    is left out.
    """
    values, vectors = np.linalg.eigh(cosines)
    products = 10 * len(cosines) * np.finfo(np.float64).eps
    kept = values > max(rounding**2, products * max(values[-1], 1))
    basis: Floats = vectors[:, kept] / np.sqrt(values[kept])
    return basis
