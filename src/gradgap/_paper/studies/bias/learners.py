"""One distribution whose true losses are exact sums, and a learner for each of the four bounds.

A row is its features times its label, ±1, which is all that a linear classifier's loss depends on.
There are only 4,096 possible rows, so a sample is the share that it holds of each. Everything that
a bound needs fixed before the data is seen is a constant here.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import special

from gradgap import GradgapError
from gradgap import implicit_bias as ib
from gradgap._evidence import Floats

DELTA = 0.05
ALPHA, MARGIN, SPREAD, NOISE = 0.01, 0.25, 0.5, 0.05
"""The penalty; the ramp's width; the deviation of prior and posterior; that of the mean's noise."""

_WIDTH = 6
_VALUES, _VALUE_CHANCES = (-1, -0.5, 0.5, 1), (0.1, 0.2, 0.4, 0.3)

ROWS: Floats = np.array(list(product(_VALUES, repeat=_WIDTH))) / np.sqrt(_WIDTH)
"""None is longer than 1."""
CHANCES: Floats = np.array(list(product(_VALUE_CHANCES, repeat=_WIDTH))).prod(axis=1)

_LENGTHS = np.linalg.norm(ROWS, axis=1)
_VARIANCES = CHANCES @ (ROWS - CHANCES @ ROWS) ** 2


@dataclass(frozen=True)
class Trial:
    bound: float
    gap: float
    """The true loss minus the training loss."""


def trial(n: int, rng: np.random.Generator) -> dict[str, Trial]:
    """Draw n independent rows, and train all four learners on them."""
    shares = rng.multinomial(n, CHANCES) / n
    weights = logistic_regression(shares)
    noisy_mean = shares @ ROWS + NOISE * rng.normal(size=_WIDTH)
    kl = float(weights @ weights) / (2 * SPREAD**2)
    bounds = {
        "uniform": ib.uniform_convergence_bound(rademacher(shares, n), n=n, delta=DELTA),
        "stability": ib.stability_bound(lipschitz=1, alpha=ALPHA, n=n),
        "pac_bayes": ib.pac_bayes_bound(kl, n=n, delta=DELTA),
        "information": ib.mutual_information_bound(information(n), n=n),
    }
    return {
        name: Trial(bounds[name], float((CHANCES - shares) @ each))
        for name, each in losses(weights, noisy_mean).items()
    }


def losses(weights: Floats, noisy_mean: Floats) -> dict[str, Floats]:
    """Each learner's loss on every possible row."""
    scores = ROWS @ weights
    return {
        # The class is that of weights no longer than 1.
        "uniform": np.clip(1 - scores / max(float(np.linalg.norm(weights)), 1) / MARGIN, 0, 1),
        "stability": np.logaddexp(0, -scores),
        # The chance that weights drawn from the posterior get the row wrong.
        "pac_bayes": special.ndtr(-scores / (SPREAD * _LENGTHS)),
        "information": np.minimum(((ROWS - noisy_mean) ** 2).sum(axis=1), 1),
    }


def logistic_regression(shares: Floats) -> Floats:
    """Newton's method, since the stability bound is about the exact minimum."""
    rows, shares, weights = ROWS[shares > 0], shares[shares > 0], np.zeros(_WIDTH)
    for _ in range(50):
        pulls = special.expit(-rows @ weights)
        gradient = 2 * ALPHA * weights - (shares * pulls) @ rows
        if np.linalg.norm(gradient) < 1e-12:
            return weights
        curvature = (rows.T * (shares * pulls * (1 - pulls))) @ rows + 2 * ALPHA * np.eye(_WIDTH)
        weights = weights - np.linalg.solve(curvature, gradient)
    raise GradgapError("Logistic regression missed its minimum, so the stability bound is void.")


def rademacher(shares: Floats, n: int) -> float:
    """At least the ramp losses' empirical complexity: |X|/(γ·n), with the Frobenius norm.

    The ramp is 1/γ-Lipschitz (Talagrand's contraction), and Jensen's inequality bounds the mean
    length of a sum of the rows with random signs by |X|.
    """
    return float(np.sqrt(n * shares @ _LENGTHS**2) / (MARGIN * n))


def information(n: int) -> float:
    """At least what the noisy mean tells of the sample, in nats.

    Among inputs of one variance, a Gaussian gets the most through a channel that adds Gaussian
    noise. The variance is the distribution's: one estimated from the sample would not be a bound.
    """
    return float(np.log1p(_VARIANCES / (n * NOISE**2)).sum() / 2)
