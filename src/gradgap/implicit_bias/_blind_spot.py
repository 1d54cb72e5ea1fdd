"""``blind_spot``: the part of the held-out gradient that no mix of training gradients gives."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from torch import nn
from torch.nn.modules.dropout import _DropoutNd

from gradgap._datasets import Indices, Rows, data_notes, derived_seed, read_data_sets, sample_rows
from gradgap._errors import GradgapError, warn
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN, Floats
from gradgap._isolation import uncompiled
from gradgap._options import given_batch_size, require_loss_fn, whole_number
from gradgap._report.implicit_bias import DROPOUT_LEAVES_THE_SPAN, HALF_PRECISION
from gradgap._results.implicit_bias import BlindSpot
from gradgap._session import GramMatrix, LossFn, Selection, Session, unsharded
from gradgap.implicit_bias._linear_layer import (
    input_span,
    only_trained_layer,
    require_finite_gradient,
    share_outside,
)
from gradgap.implicit_bias._reading import rounding_error

_DEFAULT_SAMPLES = 256
_MOST_SAMPLES = 2048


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
    """Measure how much of the held-out gradient lies outside the span of the training gradients.

    The value is a share of its squared length. Plain gradient descent cannot move the weights in
    that direction. The model is not changed.

    If all that trains is one ``nn.Linear``, the span is that of its inputs, for each output, and
    holds for all of training. For any other model, it is the span of the sampled rows' gradients.
    That moves with the weights, so the value means something only beside the control's.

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
    is_automatic = isinstance(samples, str) and samples == "auto"
    most_rows = None
    if not is_automatic:
        most_rows = whole_number("samples", samples, least=BLOCKS, word="all")
    seed = whole_number("seed", seed, least=0)
    data = read_data_sets({TRAIN: train, HELD_OUT: held_out, CONTROL: control}, seed)
    session = Session(model, loss_fn, data, batch_size=given_batch_size(batch_size), mode="eval")
    session.check_loss(most_rows=session.memory.batch_size, seed=seed)
    with session.isolated():
        spot = _of_linear_model(session, most_rows, seed)
        if spot is None:
            spot = _of_network(session, _DEFAULT_SAMPLES if is_automatic else most_rows, seed)
    for note in spot.notes:
        warn(note)
    return spot


def _of_linear_model(session: Session, most_rows: int | None, seed: int) -> BlindSpot | None:
    """Return the blind spot of a linear model, or ``None`` if the model or its loss is not one."""
    layer = only_trained_layer(session.model)
    if layer is None:
        return None
    selections = {}
    for key, (name, rows) in enumerate(session.data.items()):
        sample = sample_rows(len(rows), most_rows, derived_seed(seed, name))
        selections[name] = Selection(name, rows, sample, key)
    span = input_span(session, layer, selections[TRAIN], seed)
    if span is None:
        return None
    shares = {}
    for name, selection in selections.items():
        if name != TRAIN:
            shares[name] = share_outside(span, session, layer, selection, seed)
    return BlindSpot(
        held_out=shares[HELD_OUT],
        control=shares.get(CONTROL),
        linear=True,
        rank=len(span.singular_values()),
        samples={name: len(selection.rows) for name, selection in selections.items()},
        rows={name: len(rows) for name, rows in session.data.items()},
        notes=_notes(session, linear=True),
    )


def _of_network(session: Session, most_rows: int | None, seed: int) -> BlindSpot:
    """Return the blind spot beside the span of the gradients of single training rows."""
    data = session.data
    samples = _draw_for_network(data, most_rows, seed)
    compared = [name for name in data if name != TRAIN]
    selections: list[Selection] = []
    for row in samples[TRAIN]:
        selections.append(Selection(TRAIN, data[TRAIN], np.array([row]), key=len(selections)))
    for name in compared:
        selections.append(Selection(name, data[name], samples[name], key=len(selections)))
    gram, _ = session.gradients(selections, partial(GramMatrix, precise=True), seed=seed)

    squared_lengths = np.diag(gram.matrix)
    for selection, squared_length in zip(selections, squared_lengths, strict=True):
        require_finite_gradient(squared_length, selection.name)
    trained = [parameter for parameter in session.model.parameters() if parameter.requires_grad]
    rounding = max(rounding_error(parameter.dtype) for parameter in trained)
    shares, rank = _shares_outside(gram.matrix, len(samples[TRAIN]), rounding)
    share_of = dict(zip(compared, shares, strict=True))
    return BlindSpot(
        held_out=share_of[HELD_OUT],
        control=share_of.get(CONTROL),
        linear=False,
        rank=rank,
        samples={name: len(sample) for name, sample in samples.items()},
        rows={name: len(rows) for name, rows in data.items()},
        sketch=gram.sketch_length,
        notes=_notes(session, linear=False),
    )


def _draw_for_network(
    data: Mapping[str, Rows], most_rows: int | None, seed: int
) -> dict[str, Indices]:
    """Draw the rows of each data set. The held-out data and the control give equally many.

    The noise in a mean gradient lies mostly outside the span, so the two need as much of it.
    """
    sizes = {name: min(len(rows), most_rows or len(rows)) for name, rows in data.items()}
    if sizes[TRAIN] > _MOST_SAMPLES:
        raise GradgapError(
            f"The span would be made of more than {_MOST_SAMPLES:,} rows' gradients, each of "
            f"which takes a pass and is kept. Pass samples={_MOST_SAMPLES} or fewer."
        )
    if CONTROL in sizes:
        sizes[HELD_OUT] = sizes[CONTROL] = min(sizes[HELD_OUT], sizes[CONTROL])
    return {
        name: sample_rows(len(data[name]), sizes[name], derived_seed(seed, name)) for name in data
    }


def _shares_outside(gram: Floats, spanning: int, rounding: float) -> tuple[list[float | None], int]:
    """Return each other gradient's share outside the span of the first ones, and that span's rank.

    Args:
        gram: the gradients' products with each other. A zero gradient's share is ``None``.
        spanning: how many of them make the span.
        rounding: the relative error of their entries.
    """
    lengths = np.sqrt(np.diag(gram))
    if lengths[spanning:].any() and not lengths[:spanning].any():
        raise GradgapError(
            "No training row has a gradient of its own, so there is no span. Either the model fits "
            "them exactly, or the loss compares a batch's rows. Pass a loss that is a mean over "
            "rows."
        )
    divisors = np.where(lengths > 0, lengths, 1)
    cosines = gram / divisors / divisors[:, None]
    basis = _orthonormal_basis(cosines[:spanning, :spanning], rounding)
    inside = ((basis.T @ cosines[:spanning, spanning:]) ** 2).sum(axis=0)
    outside = np.clip(1 - inside, 0, 1).tolist()
    shares = [
        share if length else None for share, length in zip(outside, lengths[spanning:], strict=True)
    ]
    return shares, basis.shape[1]


def _orthonormal_basis(cosines: Floats, rounding: float) -> Floats:
    """Return columns that mix the unit gradients into an orthonormal basis of their span.

    A direction is left out if rounding can explain it, in the gradients or in their products.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(cosines)
    product_error = 10 * len(cosines) * np.finfo(np.float64).eps * max(eigenvalues[-1], 1)
    kept = eigenvalues > max(rounding**2, product_error)
    basis: Floats = eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])
    return basis


def _notes(session: Session, *, linear: bool) -> tuple[str, ...]:
    model = session.model
    notes = [*data_notes(session.data, "the shares"), *session.loss_kind.notes]
    if linear and any(isinstance(module, _DropoutNd) and module.p for module in model.modules()):
        notes.append(DROPOUT_LEAVES_THE_SPAN)
    if any(parameter.requires_grad and parameter.itemsize < 4 for parameter in model.parameters()):
        notes.append(HALF_PRECISION)
    return tuple(notes)
