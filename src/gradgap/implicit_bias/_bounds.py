"""Four bounds on the gap between the true and the training loss.

Each is for n rows drawn independently from the distribution that the model is tested on. None says
anything of held-out data that is shifted.
"""

import math

from gradgap._options import whole_number
from gradgap.implicit_bias._reading import read_number


def uniform_convergence_bound(rademacher: float, *, n: int, delta: float = 0.05) -> float:
    """Bound the gap of all predictors of a class at once, with chance 1 − δ.

    The bound is 2·rademacher + 3·√(ln(2/δ)/2n).
    It assumes a loss in [0, 1], and a class that was fixed before the data was seen.

    Args:
        rademacher: the empirical Rademacher complexity of the class's losses, or an upper bound.
            For weights of norm at most B and the ramp loss at margin γ, B·|X|/(γ·n) is one, with
            |X| the Frobenius norm. The 0–1 loss has no such bound.

    >>> round(uniform_convergence_bound(0.05, n=10_000), 3)
    0.141
    """
    rademacher = read_number("rademacher", rademacher, allow_zero=True)
    n = whole_number("n", n, least=1)
    delta = read_number("delta", delta, below=1)
    return 2 * rademacher + 3 * math.sqrt(math.log(2 / delta) / (2 * n))


def stability_bound(*, lipschitz: float, alpha: float, n: int) -> float:
    """Bound the mean gap over draws of the data, by 2·lipschitz²/(alpha·n).

    It assumes that training finds the exact minimum of the mean loss plus alpha·|θ|², and that the
    loss is convex in θ.

    Args:
        lipschitz: a bound on the length of the loss's gradient, for any possible row. For logistic
            regression, the greatest length that a row can have.

    >>> stability_bound(lipschitz=1, alpha=0.01, n=1000)
    0.2
    """
    lipschitz = read_number("lipschitz", lipschitz, allow_zero=True)
    alpha = read_number("alpha", alpha)
    n = whole_number("n", n, least=1)
    return 2 * lipschitz**2 / (alpha * n)


def pac_bayes_bound(kl: float, *, n: int, delta: float = 0.05) -> float:
    """Bound the gap of all posteriors at once, with chance 1 − δ, by √((kl + ln(2√n/δ))/2n).

    It assumes a loss in [0, 1], at least 8 rows, and a prior fixed before the data was seen.
    It is about the randomised predictor that draws its weights from the posterior, not their mean.

    Args:
        kl: KL(posterior ‖ prior) in nats. For Gaussians of variance s² around w and 0, |w|²/2s².

    >>> round(pac_bayes_bound(20, n=1000), 3)
    0.116
    """
    kl = read_number("kl", kl, allow_zero=True)
    n = whole_number("n", n, least=8)
    delta = read_number("delta", delta, below=1)
    return math.sqrt((kl + math.log(2 * math.sqrt(n) / delta)) / (2 * n))


def mutual_information_bound(information: float, *, n: int, sigma: float = 0.5) -> float:
    """Bound the mean gap over draws of the data and of training, by √(2·sigma²·information/n).

    It assumes that every predictor's loss is sigma-sub-Gaussian. One in [0, 1] is, with sigma = ½.

    Args:
        information: the mutual information between the training data and the trained weights, in
            nats, or an upper bound. It is usually infinite unless training adds noise.

    >>> mutual_information_bound(2, n=100)
    0.1
    """
    information = read_number("information", information, allow_zero=True)
    n = whole_number("n", n, least=1)
    sigma = read_number("sigma", sigma)
    return math.sqrt(2 * sigma**2 * information / n)
