"""Four bounds on the gap between the true and the training loss.

Each is for n rows drawn independently from the distribution that the model is tested on. None says
anything of held-out data that is shifted.
"""

import math

from gradgap._options import whole_number
from gradgap.implicit_bias._inputs import number


def uniform_convergence_bound(rademacher: float, *, n: int, delta: float = 0.05) -> float:
    """2·rademacher + 3·√(ln(2/δ)/2n), for all predictors of a class at once, with chance 1 − δ.

    Assumes a loss in [0, 1], and a class that was fixed before the data was seen.

    Args:
        rademacher: the empirical Rademacher complexity of the class's losses, or an upper bound.
            For weights of norm at most B and the ramp loss at margin γ, B·|X|/(γ·n) is one, with
            |X| the Frobenius norm. The 0–1 loss has no such bound.

    >>> round(uniform_convergence_bound(0.05, n=10_000), 3)
    0.141
    """
    confidence = math.log(2 / number("delta", delta, below=1)) / (2 * _rows(n))
    return 2 * number("rademacher", rademacher, zero=True) + 3 * math.sqrt(confidence)


def stability_bound(*, lipschitz: float, alpha: float, n: int) -> float:
    """2·lipschitz²/(alpha·n), for the mean gap over draws of the data.

    Assumes that training finds the exact minimum of the mean loss plus alpha·|θ|², and that the
    loss is convex in θ.

    Args:
        lipschitz: a bound on the length of the loss's gradient, for any possible row. For logistic
            regression, the greatest length that a row can have.

    >>> stability_bound(lipschitz=1, alpha=0.01, n=1000)
    0.2
    """
    return 2 * number("lipschitz", lipschitz, zero=True) ** 2 / (number("alpha", alpha) * _rows(n))


def pac_bayes_bound(kl: float, *, n: int, delta: float = 0.05) -> float:
    """√((kl + ln(2√n/δ))/2n), for all posteriors at once, with chance 1 − δ.

    Assumes a loss in [0, 1], at least 8 rows, and a prior that was fixed before the data was seen.
    It is about the randomised predictor that draws its weights from the posterior, not their mean.

    Args:
        kl: KL(posterior ‖ prior) in nats. For Gaussians of variance s² around w and 0, |w|²/2s².

    >>> round(pac_bayes_bound(20, n=1000), 3)
    0.116
    """
    rows = _rows(n, least=8)
    confidence = math.log(2 * math.sqrt(rows) / number("delta", delta, below=1))
    return math.sqrt((number("kl", kl, zero=True) + confidence) / (2 * rows))


def mutual_information_bound(information: float, *, n: int, sigma: float = 0.5) -> float:
    """√(2·sigma²·information/n), for the mean gap over draws of the data and of training.

    Assumes that every predictor's loss is sigma-sub-Gaussian. One in [0, 1] is, with sigma = ½.

    Args:
        information: the mutual information between the training data and the trained weights, in
            nats, or an upper bound. It is usually infinite unless training adds noise.

    >>> mutual_information_bound(2, n=100)
    0.1
    """
    nats = number("information", information, zero=True)
    return math.sqrt(2 * number("sigma", sigma) ** 2 * nats / _rows(n))


def _rows(n: int, least: int = 1) -> int:
    return whole_number("n", n, least=least)
