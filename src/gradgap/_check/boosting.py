"""Scores scikit-learn's histogram gradient boosting on the same parts, as a second opinion."""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from gradgap._check.measures import RawValues, raw_of_classes, raw_of_numbers
from gradgap._check.models.data import FeatureData, ModelData
from gradgap._check.models.tokens import build_vocabulary
from gradgap._check.parts import Evaluation, Parts
from gradgap._check.readers.tables import Indices
from gradgap._evidence import Floats
from gradgap._results.check import Boosting
from gradgap._results.errors import RELATIVE_ERROR
from gradgap._results.finding import DID_NOT_HELP, HELPS, NO_WORSE, decide

_MOST_LEVELS = 255
_MOST_WORK = 4_000_000
"""Training rows × columns × classes. Above it, a sample of the rows is trained on."""
_FEWEST_SAMPLED_ROWS = 2000
_MOST_CLASSES = 30
_LEAST_CHANCE = 1e-12


def second_opinion(
    data: ModelData,
    parts: Parts,
    halves: tuple[Indices, Indices],
    measure: str,
    network: tuple[str, bool],
    seed: int,
) -> Boosting | None:
    """Fit with and without the finding half. It is for tables of numbers and categories.

    Args:
        halves: the finding and the confirming rows.
        network: the network's finding, and whether it is clearly worse.
    """
    if not isinstance(data, FeatureData) or data.texts or data.images:
        return None
    classes = 1 if data.is_regression else data.class_count
    if classes > _MOST_CLASSES:
        return None
    table = _table(data, parts.train)
    most_rows = max(_MOST_WORK // (table.shape[1] * classes), _FEWEST_SAMPLED_ROWS)
    train = np.random.default_rng(seed).permutation(parts.train)[:most_rows]
    finding, confirming = halves

    model = _Booster(data, table, train, measure, seed)
    errors = parts.errors(measure, Evaluation(model.raw(parts.control), model.raw(parts.held_out)))
    twin = _Booster(data, table, np.r_[train, finding[:most_rows]], measure, seed)
    before, after = (parts.terms(measure, confirming, m.raw(confirming)) for m in (model, twin))
    errors = replace(
        errors,
        model_on_half=before.mean,
        twin_on_half=after.mean,
        gain=parts.gain(measure, confirming, before.values - after.values),
        twin_on_control=parts.terms(measure, parts.control, twin.raw(parts.control)).mean,
    )

    own_finding = decide(errors, parts.guessing(measure))
    network_finding, network_is_worse = network
    only_network_is_worse = network_is_worse and own_finding == NO_WORSE
    only_boosting_is_worse = parts.is_worse(errors) and network_finding == NO_WORSE
    only_one_gains = {own_finding, network_finding} == {HELPS, DID_NOT_HELP}
    disagrees = only_network_is_worse or only_boosting_is_worse or only_one_gains
    return Boosting(own_finding, errors, agrees=not disagrees)


def _table(data: FeatureData, train: Indices) -> Floats:
    """Return the categories and then the numbers. A rare level counts as missing."""
    columns = []
    for codes in data.categories.T:
        counts = np.bincount(codes[train], minlength=codes.max() + 1)
        ids = build_vocabulary(counts, first_id=0, unknown_id=-1, max_size=_MOST_LEVELS)[codes]
        columns.append(np.where(ids < 0, np.nan, ids))
    return np.column_stack([*columns, data.numbers])


class _Booster:
    """A model with scikit-learn's default settings, fitted to some rows."""

    def __init__(
        self, data: FeatureData, table: Floats, rows: Indices, measure: str, seed: int
    ) -> None:
        self._data = data
        self._rows = rows
        self._is_logarithmic = measure == RELATIVE_ERROR
        has_values = ~np.isnan(table[rows]).all(axis=0)
        self._table = np.where(has_values, table, 0)
        target = data.target[rows]
        kind = (
            HistGradientBoostingRegressor if data.is_regression else HistGradientBoostingClassifier
        )
        # Its early stopping needs two rows of each class.
        can_stop = data.is_regression or 1 not in data.class_counts(rows)
        self._model = kind(
            categorical_features=np.arange(table.shape[1]) < data.categories.shape[1],
            early_stopping="auto" if can_stop else False,
            random_state=seed % 2**32,
        )
        self._model.fit(self._table[rows], np.log(target) if self._is_logarithmic else target)

    def raw(self, rows: Indices) -> RawValues:
        data = self._data
        if data.is_regression:
            predicted = self._model.predict(self._table[rows])
            predicted = np.exp(predicted) if self._is_logarithmic else predicted
            return raw_of_numbers(predicted, data.target[rows])
        known = self._model.classes_
        chances = np.zeros((len(rows), data.class_count))
        chances[:, known] = self._model.predict_proba(self._table[rows])[:, : len(known)]
        shares = data.class_counts(self._rows) / len(self._rows)
        return raw_of_classes(np.log(chances.clip(_LEAST_CHANCE)), data.target[rows], shares)
