"""Does descent reach the min-norm fit at the predicted rate, and do other exact fits do worse?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from scipy import linalg, optimize

from gradgap import implicit_bias as ib
from gradgap._evidence import Floats
from gradgap._paper.experiments import drawing
from gradgap._paper.studies.bias import no_data
from gradgap._paper.studies.study import Findings, Numbers, Report, Study, rounded, spread

_NEAR, _TEST_ROWS, _FEW = 1e-8, 2000, 5
_TRUTHS = {"dense": "dense truth", "sparse": f"truth of {_FEW} weights"}
_FITS = {
    "zero": "descent from 0",
    "near": "from a start of length 1",
    "far": "from a start of length 3",
    "basic": "sparse, by pivoted QR",
    "least_l1": "sparse, least 1-norm",
}


@dataclass(frozen=True)
class Setting:
    repeats: int = 20
    """Problems per seed and kind of truth."""
    rows: int = field(default=50, metadata={"least": _FEW, "most": 500})
    """There are twice as many features."""
    noise: float = field(default=0.1, metadata={"most": 10})


def run(setting: Setting, seed: int, _data: None, report: Report) -> Numbers:
    rng, width = np.random.default_rng(seed), 2 * setting.rows
    found: Numbers = {"dense": [], "sparse": [], "descents": []}
    for number in range(1, setting.repeats + 1):
        for kind, used in (("dense", width), ("sparse", _FEW)):
            truth = rng.permutation(np.pad(_unit(rng, used), (0, width - used)))
            x = rng.normal(size=(setting.rows + _TEST_ROWS, width))
            y = x @ truth + setting.noise * rng.normal(size=len(x))
            train = x[: setting.rows], y[: setting.rows]
            fits = exact_fits(*train, rng)
            found[kind].append({n: _scores(w, x @ w - y, setting.rows) for n, w in fits.items()})
            if kind == "dense":
                found["descents"].append(approach(*train, with_curve=number == 1))
        report(number / setting.repeats)
    return found


def exact_fits(x: Floats, y: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """Both sparse ones are basic solutions: they use no more features than there are rows."""
    rows, width = x.shape
    basic, columns = np.zeros(width), linalg.qr(x, mode="r", pivoting=True)[1][:rows]
    basic[columns] = linalg.solve(x[:, columns], y)
    halves = optimize.linprog(np.ones(2 * width), A_eq=np.hstack([x, -x]), b_eq=y).x
    return {
        "zero": ib.gradient_descent(x, y).weights,
        "near": ib.gradient_descent(x, y, start=_unit(rng, width)).weights,
        "far": ib.gradient_descent(x, y, start=3 * _unit(rng, width)).weights,
        "basic": basic,
        "least_l1": halves[:width] - halves[width:],
    }


def approach(x: Floats, y: Floats, *, with_curve: bool) -> Numbers:
    """The measured rate is that of the step which comes within 1e-8, well above rounding error."""
    descent = ib.gradient_descent(x, y)
    distances = descent.distances
    steps = int(np.flatnonzero(distances <= _NEAR)[0])
    curve = [[step, rounded(distances[step])] for step in descent.path_steps]
    return {
        "steps": steps,
        "allowed_steps": math.ceil(math.log(_NEAR / distances[0]) / math.log(descent.rate)),
        "rate": round(float(distances[steps] / distances[steps - 1]), 7),
        "predicted_rate": round(descent.rate, 7),
        "from_pinv": rounded(float(linalg.norm(descent.weights - np.linalg.pinv(x) @ y))),
        "curve": curve if with_curve else None,
    }


def _unit(rng: np.random.Generator, width: int) -> Floats:
    direction = rng.normal(size=width)
    return direction / np.linalg.norm(direction)


def _scores(weights: Floats, errors: Floats, rows: int) -> Numbers:
    return {
        "norm": rounded(float(np.linalg.norm(weights))),
        "train": rounded(float(np.abs(errors[:rows]).max())),
        "test": rounded(float((errors[rows:] ** 2).mean())),
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [("truth", "exact fit", "norm", "test error", "worse than from 0")]
    numbers: Numbers = {kind: {} for kind in _TRUTHS}
    for kind, name in ((kind, name) for kind in _TRUTHS for name in _FITS):
        problems = [problem for seed in seeds for problem in seed[kind]]
        worse = sum(each[name]["test"] > each["zero"]["test"] for each in problems)
        norms, tests = (
            [fmean(each[name][score] for each in seed[kind]) for seed in seeds]
            for score in ("norm", "test")
        )
        numbers[kind][name] = {"norm": fmean(norms), "test": fmean(tests), "worse": worse}
        count = "-" if name == "zero" else f"{worse} of {len(problems)}"
        table.append((kind, _FITS[name], spread(norms), spread(tests, ".3f"), count))
    descents = [descent for seed in seeds for descent in seed["descents"]]
    fits = [fit for s in seeds for kind in _TRUTHS for each in s[kind] for fit in each.values()]
    numbers |= {
        "descents": len(descents),
        "in_time": sum(each["steps"] <= each["allowed_steps"] for each in descents),
        "steps": fmean(each["steps"] for each in descents),
        "allowed_steps": fmean(each["allowed_steps"] for each in descents),
        "predicted_rate": fmean(each["predicted_rate"] for each in descents),
        "rate_error": max(abs(each["rate"] - each["predicted_rate"]) for each in descents),
        "from_pinv": max(each["from_pinv"] for each in descents),
        "train_error": max(fit["train"] for fit in fits),
    }
    remarks = [
        "{in_time} of {descents} descents from 0 came within 1e-8 of their limit as soon as the "
        "predicted rate demands: in {steps:.0f} steps on average, of {allowed_steps:.0f} allowed. "
        "The rate there was within {rate_error:.1e} of the predicted one, which averages "
        "{predicted_rate:.3f}. They ended within {from_pinv:.1e} of NumPy's pseudo-inverse "
        "fit.".format(**numbers),
        "No fit misses a training row by more than {train_error:.1e}.".format(**numbers),
    ]
    return Findings(table, remarks, numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, (path, *errors) = drawing.panels(3, height=4.2)
    for first in (seed["descents"][0] for seed in seeds):
        steps, distances = np.array(first["curve"]).T
        predicted = distances[0] * first["predicted_rate"] ** steps
        path.plot(steps, distances, color="black", linewidth=1.2, label="measured distance")
        path.plot(steps, predicted, "--", color=drawing.GREY, linewidth=1, label="predicted rate")
    path.axhline(_NEAR, color=drawing.GREY, linestyle=":", linewidth=1)
    path.set(title="Descent, a problem per seed", yscale="log")
    path.set(xlabel="step", ylabel="distance to the min-norm fit")
    colours = ("black", drawing.SKY, drawing.BLUE, drawing.RED, drawing.GREEN)
    for axes, (kind, title) in zip(errors, _TRUTHS.items(), strict=True):
        for (name, label), colour, marker in zip(_FITS.items(), colours, "os^xD", strict=True):
            fits = [problem[name] for seed in seeds for problem in seed[kind]]
            norms, tests = ([fit[score] for fit in fits] for score in ("norm", "test"))
            axes.plot(norms, tests, marker, color=colour, markersize=3.5, alpha=0.7, label=label)
        axes.set(title=f"Exact fits, {title}", yscale="log")
        axes.set(xlabel="norm of the weights", ylabel="mean squared error on test rows")
    errors[1].sharey(errors[0])
    errors[0].autoscale()
    drawing.legend(figure)
    return figure


STUDY = Study({"quick": Setting(repeats=3), "paper": Setting()}, no_data, run, findings, draw)
