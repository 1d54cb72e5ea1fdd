"""``diagnose``, from its arguments to its result."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.optim import Optimizer

from gradgap._diagnose.case import Case, Passed
from gradgap._diagnose.examples import examples_of
from gradgap._diagnose.halves import member_numbers
from gradgap._diagnose.optimizers import OptimizerMaker
from gradgap._diagnose.rules import read_metadata
from gradgap._diagnose.workload import Workload
from gradgap._distributed import Ranks
from gradgap._errors import GradgapError, warn
from gradgap._evidence import CONTROL, HELD_OUT, TRAIN
from gradgap._isolation import Generators, uncompiled
from gradgap._monitor import ProbeOptions, Recorder
from gradgap._options import whole_number
from gradgap._report.progress import task_progress
from gradgap._results import Measurement
from gradgap._results.diagnosis import (
    Diagnosis,
)
from gradgap._runs import stored_diagnosis
from gradgap._session import LossFn, Metric, Session, unsharded

_AS_MEASURE_DOES = {"samples": 2048, "layers": None, "optimizer": None, "mode": "auto"}


@uncompiled
def diagnose(
    model: nn.Module,
    loss_fn: LossFn,
    *,
    train: Any,
    held_out: Any,
    control: Any,
    metric: Metric,
    metadata: pd.DataFrame | None = None,
    optimizer: Optimizer | None = None,
    decode: Callable[[list[int]], str] | None = None,
    out: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Diagnosis:
    """Find out whether a trained model is worse on the held-out data, where, why, and what helps.

    It trains about nine copies of the model for a short while, one after another, in this process.
    The model, the optimizer and all random generators stay as they are.

    Args:
        model, loss_fn, train, held_out, control: as for ``measure``.
        metric: ``metric(model, batch)`` returns one number per row, where higher is better.
        metadata: a row for each held-out row. Its columns are used to find and to name slices.
        optimizer: the one that trained the model. The copies get its class and settings.
        decode: turns a row's token ids into text for the page, such as ``tokenizer.decode``.
        out: a folder in which to store the result, its rows as CSV, and its page.
        steps: the optimizer steps of each copy. By default 150, or as few as 60 if it is large.
        batch_size: the most rows in one forward pass. By default the smallest loader's, else 64.
        seed: the same seed gives the same result.
    """
    _require_control_and_metric(control, metric)
    if steps is not None:
        steps = whole_number("steps", steps, least=1)
    folder = None if out is None else stored_diagnosis.free_folder(out)
    model = unsharded(model, "diagnose")
    optimizers = OptimizerMaker(optimizer, model)
    given = {TRAIN: train, HELD_OUT: held_out, CONTROL: control}
    options = ProbeOptions(
        model=model,
        loss_fn=loss_fn,
        metric=metric,
        batch_size=batch_size,
        seed=seed,
        **given,
        **_AS_MEASURE_DOES,
    )

    generators = Generators(())  # the libraries that are imported below draw from them
    try:
        with torch.inference_mode(False):
            recorder = Recorder(options, Ranks())
            session = recorder.session
            passed = {name: Passed.of(given[name], session, name) for name in given}
            metadata = read_metadata(metadata, passed[HELD_OUT].length)
            measurement = _measure(recorder)
            with task_progress("gradgap") as show:
                case = Case(session, measurement, passed, Workload(session, show), int(seed))
                columns = _with_groups(metadata, session, passed[HELD_OUT])
                result = case.diagnose(optimizers, columns, steps).diagnosis
            examples = examples_of(result, session, passed, metadata, decode)
            result = replace(result, examples=examples)
        if folder is not None:
            result = stored_diagnosis.save_or_warn(folder, result)
    finally:
        generators.restore()
    for note in result.notes:
        warn(note)
    return result


def _require_control_and_metric(control: Any, metric: Any) -> None:
    if control is None:
        raise GradgapError(
            "diagnose needs a control, since every model has hard rows. Pass data like the "
            "training data that the model was not trained on, such as your validation set."
        )
    if metric is None:
        raise GradgapError(
            "diagnose needs a metric, since a loss also falls where a model only grows less sure. "
            "Pass a function metric(model, batch) that returns one number per row, where higher is "
            "better, such as model(batch[0]).argmax(1) == batch[1]."
        )


def _measure(recorder: Recorder) -> Measurement:
    """Probe the model, which also finds any fault in the loss, the metric or the control."""
    measurement = recorder.record(0, record_as_failed=(), thorough=True).measurement
    if measurement.control_fault is not None:
        raise GradgapError(measurement.control_fault)
    return measurement


def _with_groups(metadata: pd.DataFrame, session: Session, passed: Passed) -> pd.DataFrame:
    """Return the metadata of the rows that are drawn, and each one's group if there are any."""
    metadata = metadata.iloc[passed.positions].reset_index(drop=True)
    held_out = session.data[HELD_OUT]
    if held_out.members:
        groups = np.array(list(held_out.members), dtype=object)[member_numbers(held_out)]
        metadata.insert(0, "group", groups, allow_duplicates=True)
    return metadata
