"""``measure``: one probe of a model."""

import os
from contextlib import ExitStack
from typing import Any, Literal

from torch import nn
from torch.optim import Optimizer

from gradgap._errors import NotFinite
from gradgap._isolation import uncompiled
from gradgap._monitor.log import Log
from gradgap._monitor.recorder import ProbeOptions, Recorder
from gradgap._probe import Layers
from gradgap._results import Measurement
from gradgap._session import LossFn, Metric, connect_ranks


@uncompiled
def measure(
    model: nn.Module,
    loss_fn: LossFn,
    *,
    train: Any,
    held_out: Any,
    control: Any = None,
    metric: Metric | None = None,
    samples: int | Literal["all"] = 2048,
    batch_size: int | None = None,
    layers: Layers = None,
    optimizer: Optimizer | None = None,
    mode: Literal["auto", "eval", "train"] = "auto",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
) -> Measurement:
    """Compare the model's training gradient with its held-out gradient, and change nothing.

    Args:
        model: any module with a trainable parameter. If it is wrapped in DistributedDataParallel or
            sharded by FSDP2, the ranks that make this call share its work.
        loss_fn: ``loss_fn(model, batch)`` returns the batch's mean loss, one loss per example,
            or a ``Sum``.
        train: the training data: a map-style dataset, a list of examples, a tuple or dict of
            columns, a DataLoader, ``Batches`` or ``Clustered``; or a dict of those, which names
            sources, each with a result of its own.
        held_out: the data that the model must work on, in the same forms. A dict names groups.
        control: data like the training data that the model is not trained on. Without it there
            is no verdict.
        metric: ``metric(model, batch)`` returns one number per row, where higher is better. The
            drop is given in it, and else in the loss.
        samples: rows drawn from each data set. ``"all"`` is exact, unless the gradient is random.
        batch_size: the most rows in one forward pass. By default the smallest loader's, else 64.
        layers: how parameters are grouped: a depth in the module tree (0 for no layers), or a dict
            from names to patterns. By default the top-level blocks, 32 at most.
        optimizer: an SGD, Adam or AdamW. Also measure along the updates that it would make from
            its present state. It is only read.
        mode: ``"auto"`` switches dropout off, and gives BatchNorm the statistics of training rows.
            ``"eval"`` and ``"train"`` are PyTorch's modes.
        seed: the same seed gives the same sample.
        out: a folder in which to store the measurement, as a run of one probe.

    Returns:
        The measurement. If a loss or gradient is not finite, its ``failure`` says so.

    >>> import torch
    >>> model, x = nn.Linear(1, 1, bias=False), torch.linspace(1, 2, 20)[:, None]
    >>> def loss_fn(model, batch):
    ...     return (model(batch[0]) - batch[1]) ** 2
    >>> result = measure(model, loss_fn, train=(x, 5 * x), held_out=(x, -5 * x))
    >>> round(result.cosine.value, 6), result.verdict
    (-1.0, 'no_control')
    """
    options = ProbeOptions(
        model=model,
        loss_fn=loss_fn,
        train=train,
        held_out=held_out,
        control=control,
        metric=metric,
        samples=samples,
        batch_size=batch_size,
        layers=layers,
        optimizer=optimizer,
        mode=mode,
        seed=seed,
    )
    ranks = connect_ranks(model, "measure")
    with ExitStack() as at_end:
        at_end.callback(ranks.close)
        with ranks.synchronized():
            log = Log(out, ranks, resume_step=None)
            at_end.callback(log.close)
            recorder = Recorder(options, ranks)
        difference = recorder.check_same_settings()
        log.open(recorder.settings, 0, difference)
        record = recorder.record(0, record_as_failed=(NotFinite,), thorough=True)
        log.start(record)
        log.add(record)
    recorder.warn_of(record)
    return record.measurement
