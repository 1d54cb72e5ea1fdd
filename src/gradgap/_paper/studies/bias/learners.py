"""A distribution whose true losses can be summed exactly, and a learner for each of four bounds.

A row is its features times its label, ±1, which is all that a linear classifier's loss depends on.
There are only 4,096 possible rows, so a sample is described by its ``frequencies``: the share that
it holds of each. Everything that a bound needs fixed before the data is seen is a constant here.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gradgap import GradgapError, implicit_bias

Floats = NDArray[np.float64]

DELTA = 0.05
"""The probability with which a high-probability bound may fail."""
ALPHA = 0.01
"""The weight of logistic regression's penalty on the squared norm."""
MARGIN = 0.25
"""The width of the ramp loss."""
POSTERIOR_STD = 0.5
"""The standard deviation of the Gaussian prior and posterior of PAC-Bayes."""
NOISE_STD = 0.05
"""The standard deviation of the noise that is added to the sample's mean."""

_FEATURES = 6
_VALUES = (-1, -0.5, 0.5, 1)
_VALUE_PROBABILITIES = (0.1, 0.2, 0.4, 0.3)

ROWS: Floats = np.array(list(product(_VALUES, repeat=_FEATURES))) / np.sqrt(_FEATURES)
"""Every possible row. None has a norm above 1."""
PROBABILITIES: Floats = np.array(list(product(_VALUE_PROBABILITIES, repeat=_FEATURES))).prod(axis=1)

_NORMS = np.linalg.norm(ROWS, axis=1)
_VARIANCES = PROBABILITIES @ (ROWS - PROBABILITIES @ ROWS) ** 2


@dataclass(frozen=True)
class BoundAndGap:
    """One learner's bound on one sample, and the gap that it really has."""

    bound: float
    gap: float
    """The true loss minus the training loss."""


def run_trial(n: int, rng: np.random.Generator) -> dict[str, BoundAndGap]:
    """Draw n independent rows, and train all four learners on them."""
    frequencies = rng.multinomial(n, PROBABILITIES) / n
    weights = logistic_regression(frequencies)
    noisy_mean = frequencies @ ROWS + NOISE_STD * rng.normal(size=_FEATURES)
    complexity = rademacher_complexity(frequencies, n)
    kl = float(weights @ weights) / (2 * POSTERIOR_STD**2)
    bounds = {
        "uniform": implicit_bias.uniform_convergence_bound(complexity, n=n, delta=DELTA),
        "stability": implicit_bias.stability_bound(lipschitz=1, alpha=ALPHA, n=n),
        "pac_bayes": implicit_bias.pac_bayes_bound(kl, n=n, delta=DELTA),
        "information": implicit_bias.mutual_information_bound(mutual_information(n), n=n),
    }
    return {
        name: BoundAndGap(bounds[name], gap=float((PROBABILITIES - frequencies) @ loss))
        for name, loss in losses(weights, noisy_mean).items()
    }


def losses(weights: Floats, noisy_mean: Floats) -> dict[str, Floats]:
    """Return each learner's loss on every possible row."""
    scores = ROWS @ weights
    # The hypothesis class of the uniform bound is that of weights with a norm of at most 1.
    scores_in_class = scores / max(float(np.linalg.norm(weights)), 1)
    return {
        "uniform": np.clip(1 - scores_in_class / MARGIN, 0, 1),
        "stability": np.logaddexp(0, -scores),
        # The probability that weights drawn from the posterior get the row wrong.
        "pac_bayes": special.ndtr(-scores / (POSTERIOR_STD * _NORMS)),
        "information": np.minimum(((ROWS - noisy_mean) ** 2).sum(axis=1), 1),
    }


def logistic_regression(frequencies: Floats) -> Floats:
    """Fit weights by Newton's method, since the stability bound is about the exact minimum."""
    rows = ROWS[frequencies > 0]
    frequencies = frequencies[frequencies > 0]
    weights = np.zeros(_FEATURES)
    for _ in range(50):
        p_wrong = special.expit(-rows @ weights)
        gradient = 2 * ALPHA * weights - (frequencies * p_wrong) @ rows
        if np.linalg.norm(gradient) < 1e-12:
            return weights
        curvatures = frequencies * p_wrong * (1 - p_wrong)
        hessian = (rows.T * curvatures) @ rows + 2 * ALPHA * np.eye(_FEATURES)
        weights = weights - np.linalg.solve(hessian, gradient)
    raise GradgapError("Logistic regression missed its minimum, so the stability bound is void.")


def rademacher_complexity(frequencies: Floats, n: int) -> float:
    """Bound the ramp losses' empirical complexity by |X|/(γ·n), with the Frobenius norm.

    The ramp is 1/γ-Lipschitz (Talagrand's contraction), and Jensen's inequality bounds the mean
    norm of a sum of the rows with random signs by |X|.
    """
    return float(np.sqrt(n * frequencies @ _NORMS**2) / (MARGIN * n))


def mutual_information(n: int) -> float:
    """Bound the mutual information between the sample and its noisy mean, in nats.

    Among inputs of one variance, a Gaussian gets the most through a channel that adds Gaussian
    noise. The variance is the distribution's: one estimated from the sample would not be a bound.
    """
    return float(np.log1p(_VARIANCES / (n * NOISE_STD**2)).sum() / 2)
