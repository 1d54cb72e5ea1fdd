"""A probe as values."""

import dataclasses
import json
import math
import re

import pytest
from ranked import ODD_NAMES, TINY_GROUP, cosine, group, scored_run, source, stored

from gradgap import Estimate
from gradgap._results.measurement import has_clear_drop, rules_out_drop


@pytest.fixture
def result():
    probe = stored("v2").overview.succeeded[-1]
    return dataclasses.replace(probe, cosine=cosine(0.3), gap=cosine(2.0))


def test_to_dict_is_strict_json_with_every_field(result):
    infinite = dataclasses.replace(result, gap=Estimate(None, 0.0, math.inf, False, 64))
    fields = json.loads(json.dumps(infinite.to_dict(), allow_nan=False))
    assert list(fields) == [field.name for field in dataclasses.fields(result)]
    assert (fields["gap"]["value"], fields["gap"]["high"]) == (None, "inf")
    assert fields["plain"]["case"] == result.plain.case


def test_scalars_are_flat_floats_without_what_is_unresolved(result):
    scalars = result.scalars()
    assert {type(value) for value in scalars.values()} == {float}
    assert (scalars["cosine"], scalars["p_value"]) == (result.cosine.value, result.p_value)
    assert (scalars["drop"], scalars["drop_low"]) == (result.drop.value, result.drop.low)
    assert scalars["loss_held_out"] == result.losses["held_out"]
    unresolved = dataclasses.replace(result, gap=Estimate(None, 0.0, math.inf, False, 64))
    assert set(scalars) - set(unresolved.scalars()) == {"gap", "gap_low", "gap_high"}


def test_scalars_hold_each_group_and_source_in_order_of_name():
    groups = {"night": group(0.2, drop=0.3), "few": TINY_GROUP, "day": group(0.7)}
    scalars = scored_run(groups=groups, sources={"web": source(-0.4)}).probes[0].scalars()
    night = [
        scalars[f"groups/night/{key}"] for key in ("loss", "metric", "drop", "worse", "cosine")
    ]
    assert night == pytest.approx([0.5, 0.57, 0.3, 1, 0.2])
    assert [scalars[f"sources/web/{key}"] for key in ("loss", "harms", "cosine")] == [0.25, 1, -0.4]
    names = [key.split("/")[1] for key in scalars if "/" in key]
    assert list(dict.fromkeys(names)) == ["day", "night", "web"]


def test_any_name_gives_a_key_of_its_own_that_loggers_accept():
    names = [*ODD_NAMES, "a b", "a/b", "a_b", "..", "\udc80"]
    scalars = scored_run(groups=dict.fromkeys(names, group(0.2))).probes[0].scalars()
    keys = [key for key in scalars if key.endswith("/drop")]
    assert len(keys) == len(names)
    assert all(re.fullmatch(r"groups/[\w-]{1,80}/drop", key) for key in keys)


def test_a_measurement_is_frozen(result):
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.step = 1


@pytest.mark.parametrize(
    ("drop", "rate", "clear", "ruled_out"),
    [
        (cosine(0.02, 0.01), True, True, False),
        (cosine(0.0, 0.04), True, False, True),
        (cosine(0.0, 0.06), True, False, False),
        (cosine(0.0, 0.06), False, False, True),
        (cosine(0.0, 0.09), False, False, False),
        (None, False, False, False),
    ],
)
def test_a_drop_is_ruled_out_only_by_a_narrow_interval(result, drop, rate, clear, ruled_out):
    scores = {"held_out": 0.8, "control": 0.8}
    probe = dataclasses.replace(result, drop=drop, rate=rate, scores=scores)
    assert (has_clear_drop(probe), rules_out_drop(probe)) == (clear, ruled_out)
