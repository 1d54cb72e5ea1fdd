"""Does descent reach the min-norm fit at the predicted rate, and do other exact fits do worse?

Each problem is a linear regression with twice as many features as rows, so that many weights fit
it exactly. The true weights are either dense or sparse.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import linalg, optimize

from gradgap import implicit_bias
from gradgap._paper.experiments import drawing
from gradgap._paper.studies.bias.learners import Floats
from gradgap._paper.studies.study import (
    Findings,
    Numbers,
    OnProgress,
    Study,
    gather,
    no_data,
    pluck,
    rounded,
    spread,
)

_CONVERGED = 1e-8
"""The distance to its limit at which a descent has converged. It is well above rounding error."""
_TEST_ROWS = 2000
_SPARSE_WEIGHTS = 5

_TRUTHS = {"dense": "dense truth", "sparse": f"truth of {_SPARSE_WEIGHTS} weights"}
_FITS = {
    "zero": "descent from 0",
    "near": "from a start of length 1",
    "far": "from a start of length 3",
    "basic": "sparse, by pivoted QR",
    "least_l1": "sparse, least 1-norm",
}
_STYLES = {
    "zero": ("black", "o"),
    "near": (drawing.SKY, "s"),
    "far": (drawing.BLUE, "^"),
    "basic": (drawing.RED, "x"),
    "least_l1": (drawing.GREEN, "D"),
}


@dataclass(frozen=True)
class Setting:
    """The options of this study."""

    repeats: int = 20
    """The number of problems per seed and kind of truth."""
    rows: int = field(default=50, metadata={"least": _SPARSE_WEIGHTS, "most": 500})
    noise: float = field(default=0.1, metadata={"most": 10})
    """The standard deviation of the noise in the targets."""


def run(setting: Setting, seed: int, _data: None, on_progress: OnProgress) -> Numbers:
    rng = np.random.default_rng(seed)
    rows = setting.rows
    nonzero_weights = {"dense": 2 * rows, "sparse": _SPARSE_WEIGHTS}
    results: Numbers = {"dense": [], "sparse": [], "descents": []}
    for number in range(1, setting.repeats + 1):
        for truth in _TRUTHS:
            x, y = _draw_problem(setting, nonzero_weights[truth], rng)
            fits = exact_fits(x[:rows], y[:rows], rng)
            results[truth].append({name: _score(fit, x, y, rows) for name, fit in fits.items()})
            if truth == "dense":
                descent = measure_convergence(x[:rows], y[:rows], with_curve=number == 1)
                results["descents"].append(descent)
        on_progress(number / setting.repeats)
    return results


def _draw_problem(
    setting: Setting, nonzero_weights: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the inputs and targets of the training rows, followed by those of the test rows."""
    features = 2 * setting.rows
    padded = np.pad(_unit_vector(nonzero_weights, rng), (0, features - nonzero_weights))
    true_weights = rng.permutation(padded)
    x = rng.normal(size=(setting.rows + _TEST_ROWS, features))
    y = x @ true_weights + setting.noise * rng.normal(size=len(x))
    return x, y


def _unit_vector(size: int, rng: np.random.Generator) -> Floats:
    direction = rng.normal(size=size)
    return direction / np.linalg.norm(direction)


def exact_fits(x: Floats, y: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """Return five weight vectors that fit the rows exactly.

    Both sparse ones are basic solutions: they use no more features than there are rows.
    """
    rows, features = x.shape
    _, pivots = linalg.qr(x, mode="r", pivoting=True)
    basic = np.zeros(features)
    basic[pivots[:rows]] = linalg.solve(x[:, pivots[:rows]], y)

    # Minimising the 1-norm is a linear program in the weights' positive and negative parts.
    program = optimize.linprog(np.ones(2 * features), A_eq=np.hstack([x, -x]), b_eq=y)
    positive, negative = np.split(program.x, 2)

    near_start = _unit_vector(features, rng)
    far_start = 3 * _unit_vector(features, rng)
    return {
        "zero": implicit_bias.gradient_descent(x, y).weights,
        "near": implicit_bias.gradient_descent(x, y, start=near_start).weights,
        "far": implicit_bias.gradient_descent(x, y, start=far_start).weights,
        "basic": basic,
        "least_l1": positive - negative,
    }


def measure_convergence(x: Floats, y: Floats, *, with_curve: bool) -> Numbers:
    """Compare how descent from 0 converges with what the theory predicts.

    The measured rate is the factor by which the distance shrinks in the step that converges.
    """
    descent = implicit_bias.gradient_descent(x, y)
    distances = descent.distances
    steps = int(np.flatnonzero(distances <= _CONVERGED)[0])
    curve = None
    if with_curve:
        curve = [[step, rounded(distances[step])] for step in descent.path_steps]
    return {
        "steps": steps,
        "allowed_steps": math.ceil(math.log(_CONVERGED / distances[0]) / math.log(descent.rate)),
        "rate": round(float(distances[steps] / distances[steps - 1]), 7),
        "predicted_rate": round(descent.rate, 7),
        "from_pinv": rounded(float(linalg.norm(descent.weights - np.linalg.pinv(x) @ y))),
        "curve": curve,
    }


def _score(weights: Floats, x: Floats, y: Floats, train_rows: int) -> Numbers:
    """Return a fit's norm, its largest training error, and its mean squared test error."""
    errors = x @ weights - y
    return {
        "norm": rounded(float(np.linalg.norm(weights))),
        "train": rounded(float(np.abs(errors[:train_rows]).max())),
        "test": rounded(float((errors[train_rows:] ** 2).mean())),
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [("truth", "exact fit", "norm", "test error", "worse than from 0")]
    numbers: Numbers = {truth: {} for truth in _TRUTHS}
    train_errors = []
    for truth, fit in product(_TRUTHS, _FITS):
        problems = gather(seeds, truth)
        n_worse = sum(problem[fit]["test"] > problem["zero"]["test"] for problem in problems)
        scores_per_seed = [pluck(seed[truth], fit) for seed in seeds]
        norms = [fmean(pluck(scores, "norm")) for scores in scores_per_seed]
        test_errors = [fmean(pluck(scores, "test")) for scores in scores_per_seed]
        train_errors += [problem[fit]["train"] for problem in problems]
        numbers[truth][fit] = {"norm": fmean(norms), "test": fmean(test_errors), "worse": n_worse}
        worse = "-" if fit == "zero" else f"{n_worse} of {len(problems)}"
        table.append((truth, _FITS[fit], spread(norms), spread(test_errors, ".3f"), worse))

    descents = gather(seeds, "descents")
    numbers |= {
        "descents": len(descents),
        "in_time": sum(descent["steps"] <= descent["allowed_steps"] for descent in descents),
        "steps": fmean(pluck(descents, "steps")),
        "allowed_steps": fmean(pluck(descents, "allowed_steps")),
        "predicted_rate": fmean(pluck(descents, "predicted_rate")),
        "rate_error": max(abs(descent["rate"] - descent["predicted_rate"]) for descent in descents),
        "from_pinv": max(pluck(descents, "from_pinv")),
        "train_error": max(train_errors),
    }
    templates = [
        "{in_time} of {descents} descents from 0 came within 1e-8 of their limit as soon as the "
        "predicted rate demands: in {steps:.0f} steps on average, of {allowed_steps:.0f} allowed. "
        "The rate there was within {rate_error:.1e} of the predicted one, which averages "
        "{predicted_rate:.3f}. They ended within {from_pinv:.1e} of NumPy's pseudo-inverse fit.",
        "No fit misses a training row by more than {train_error:.1e}.",
    ]
    remarks = [template.format(**numbers) for template in templates]
    return Findings(table, remarks, numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, (convergence, dense, sparse) = drawing.panels(3, height=4.2)
    _draw_convergence(convergence, [seed["descents"][0] for seed in seeds])
    _draw_fits(dense, seeds, "dense")
    _draw_fits(sparse, seeds, "sparse")
    sparse.sharey(dense)
    dense.autoscale()
    drawing.legend(figure)
    return figure


def _draw_convergence(axes: Axes, descents: Sequence[Numbers]) -> None:
    for descent in descents:
        steps, distances = np.array(descent["curve"]).T
        predicted = distances[0] * descent["predicted_rate"] ** steps
        axes.plot(steps, distances, color="black", linewidth=1.2, label="measured distance")
        axes.plot(steps, predicted, "--", color=drawing.GREY, linewidth=1, label="predicted rate")
    axes.axhline(_CONVERGED, color=drawing.GREY, linestyle=":", linewidth=1)
    axes.set(title="Descent, a problem per seed", yscale="log")
    axes.set(xlabel="step", ylabel="distance to the min-norm fit")


def _draw_fits(axes: Axes, seeds: Sequence[Numbers], truth: str) -> None:
    for fit, label in _FITS.items():
        colour, marker = _STYLES[fit]
        scores = pluck(gather(seeds, truth), fit)
        norms = pluck(scores, "norm")
        errors = pluck(scores, "test")
        axes.plot(norms, errors, marker, color=colour, markersize=3.5, alpha=0.7, label=label)
    axes.set(title=f"Exact fits, {_TRUTHS[truth]}", yscale="log")
    axes.set(xlabel="norm of the weights", ylabel="mean squared error on test rows")


STUDY = Study(
    settings={"quick": Setting(repeats=3), "paper": Setting()},
    load=no_data,
    run=run,
    findings=findings,
    draw=draw,
)
