"""Made-up results per layer, group and source, for the code that shows them, and stored runs."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from gradgap import Estimate, load
from gradgap._report.where import Breakdown
from gradgap._results import Outcome, Overview
from gradgap._results.where import Group, Layer, Source
from gradgap._runs import subject

STORED = Path(__file__).parent / "runs" / "stored"

UNRESOLVED = Estimate(None, -1.0, 1.0, False, 4096)
UNDEFINED = Estimate(None, -1.0, 1.0, False)

ODD_NAMES = [
    "<script>alert(1)</script>",
    "$x_1$ and $\\frac{",
    "{{ 7*7 }}",
    "[red]x[/b] :smile: \\[",
    "\x1b[31mred\nline\u202e",
    "東京都の患者" * 3,
    "東" * 200,
    "encoder." * 40 + "last",
    "e" + "\u0301" * 500,
    "",
]


@cache
def stored(name):
    """A run that is kept in the repository, as figures and pages take it."""
    return subject(load(STORED / name))


def cosine(value, margin=0.05):
    return Estimate(value, value - margin, value + margin, True)


def layer(held_out, control=0.9, margin=0.05, share=None, lower=False):
    against = None if control is None else cosine(control, margin)
    own = UNRESOLVED if held_out is None else cosine(held_out, margin)
    return Layer(own, against, 0.1, share, lower)


def group(value, *fired, loss=0.5, verdict=None, drop=0.0):
    """It is worse if its drop is over 0.1."""
    verdict = verdict or ("systematic" if fired else "not_detected")
    if verdict == "no_control":
        return Group(cosine(value), verdict, None, fired, loss, 1200)
    p_value = 0.0004 if fired else 0.62
    return Group(cosine(value), verdict, p_value, fired, loss, 1200, cosine(drop), drop > 0.1)


def source(value):
    effect = "unclear"
    if abs(value) > 0.05:
        effect = "helps" if value > 0 else "harms"
    return Source(cosine(value), 0.25, 300, effect)


TINY_GROUP = Group(UNDEFINED, "too_small", None, (), None, 3)
TINY_SOURCE = Source(UNDEFINED, None, 3, "too_small")


def scored_run(*fired, drop=(0.0, 0.02), probe=(), **parts):
    """A run of one probe. ``drop`` is one of accuracy, and its margin."""
    outcome = Outcome("systematic" if fired else "not_detected", 0.001 if fired else 0.6, fired)
    scores = {"held_out": 0.87 - drop[0], "control": 0.87}
    scored = {"drop": cosine(*drop), "metric": "right", "rate": True, "scores": scores}
    last = replace(stored("v1").overview.succeeded[-1], **scored | parts | dict(probe))
    return Overview((last,), outcome, cosine(0.3), cosine(0.8), **parts)


def where(layers=(), groups=(), sources=(), verdict="systematic", pooled=False, **more):
    control = (None, None) if verdict == "no_control" else (cosine(0.8), 0.4)
    probes = 2 if pooled else 1
    return Breakdown(dict(layers), dict(groups), dict(sources), verdict, *control, probes, **more)


def named(names):
    """All three kinds under these names, with the widest numbers that each can have."""
    return where(
        {name: layer(-0.9, -0.2, share=-12.34) for name in names},
        {name: group(-0.9, "direction", "loss", loss=1.23e30, drop=1.23e30) for name in names},
        {name: source(0.9 if name == names[0] else -0.9) for name in names},
        pooled=True,
    )
