"""Influence by two other libraries: kronfluence's EK-FAC, and dattri's TRAK with one model.

Each function yields, for each of several dampings, a score for every held-out row × training row,
and the seconds that this one damping takes from the start.
"""

import copy
import io
import logging
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr
from importlib import import_module
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from gradgap._errors import GradgapError
from gradgap._paper.studies.training import Labelled

_EK_FAC_DAMPINGS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_TRAK_DAMPINGS = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
_BATCH_SIZE = 250
_QUERY_BATCH_SIZE = 100


def ek_fac(model: nn.Module, train: Labelled, queries: Labelled) -> Iterator[tuple[Tensor, float]]:
    kronfluence = _imported("kronfluence")

    class Classification(kronfluence.Task):  # type: ignore[misc,name-defined]
        def compute_train_loss(self, batch: Any, model: nn.Module, sample: bool = False) -> Tensor:
            logits, labels = model(batch[0]), batch[1]
            if sample:
                labels = torch.multinomial(logits.detach().softmax(dim=1), 1).flatten()
            return cross_entropy(logits, labels, reduction="sum")

        def compute_measurement(self, batch: Any, model: nn.Module) -> Tensor:
            return self.compute_train_loss(batch, model)

    task = Classification()
    train_set, query_set = TensorDataset(*train), TensorDataset(*queries)
    with tempfile.TemporaryDirectory() as folder:
        start = perf_counter()
        prepared = kronfluence.prepare_model(copy.deepcopy(model), task)
        quiet = {"cpu": True, "disable_tqdm": True, "log_level": logging.ERROR}
        analyzer = kronfluence.Analyzer("study", prepared, task, output_dir=folder, **quiet)
        analyzer.fit_all_factors("factors", train_set, per_device_batch_size=_BATCH_SIZE)
        fitting = perf_counter() - start
        for number, damping in enumerate(_EK_FAC_DAMPINGS):
            start = perf_counter()
            analyzer.compute_pairwise_scores(
                str(number),
                "factors",
                query_set,
                train_set,
                per_device_query_batch_size=_QUERY_BATCH_SIZE,
                per_device_train_batch_size=_BATCH_SIZE,
                score_args=kronfluence.ScoreArguments(damping_factor=damping),
            )
            scores = analyzer.load_pairwise_scores(str(number))["all_modules"]
            yield scores, fitting + perf_counter() - start


def trak(model: nn.Module, train: Labelled, queries: Labelled) -> Iterator[tuple[Tensor, float]]:
    model = copy.deepcopy(model)

    def log_chance(parameters: Any, row: Any) -> Tensor:
        logits = torch.func.functional_call(model, parameters, row[0][None])
        return -cross_entropy(logits, row[1][None])

    def log_odds(parameters: Any, row: Any) -> Tensor:
        right = log_chance(parameters, row)
        return right - torch.log(-torch.expm1(right.clamp(max=-1e-7)))

    task = _imported("dattri.task").AttributionTask(log_odds, model, model.state_dict())
    train_rows, query_rows = (DataLoader(TensorDataset(*d), _BATCH_SIZE) for d in (train, queries))
    for damping in _TRAK_DAMPINGS:
        start = perf_counter()
        attributor = _imported("dattri.algorithm.trak").TRAKAttributor(
            task, lambda *arguments: log_chance(*arguments).exp(), regularization=damping
        )
        with redirect_stderr(io.StringIO()):  # its progress bars cannot be turned off
            attributor.cache(train_rows)
            scores = attributor.attribute(query_rows).T
        yield scores, perf_counter() - start


def _imported(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise GradgapError(
            f"This study compares with kronfluence and dattri ({error}). Pass --set rivals=0, or "
            "run: pip install --no-deps kronfluence dattri einconv einops opt_einsum"
        ) from error
