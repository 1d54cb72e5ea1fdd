"""The rules by which ``check`` and ``diagnose`` get from errors to a finding.

``guessing`` is always the control's error under the best answer that ignores the inputs.
"""

from gradgap._results.errors import RATES, Difference, Errors

NO_WORSE = "no_worse"
HELPS = "helps"
DID_NOT_HELP = "did_not_help"
TOO_FEW_ROWS = "too_few_rows"

# With enough rows any difference is beyond chance, so one must also be large enough to matter.
HELPFUL_SHARE_OF_ERROR = 0.05
_WORSE_SHARE_OF_CONTROL = 0.10
# These keep an error of 0.2% against one of 0.1% from counting as twice as bad.
_WORSE_SHARE_OF_GUESSING = 0.01
_WORSE_SHARE_OF_GUESSING_RATE = 0.02

# That no difference was found means little, unless the interval rules out a large one.
_LARGE_SHARE_OF_ERROR = 0.30
_LARGE_SHARE_OF_GUESSING = 0.20
_LARGE_EXCESS_IN_RATE = 0.10
_LARGE_GAIN_IN_RATE = 0.15


def decide(errors: Errors, guessing: float) -> str:
    """Return the finding: ``NO_WORSE``, ``HELPS``, ``DID_NOT_HELP`` or ``TOO_FEW_ROWS``."""
    if not is_worse(errors, guessing):
        has_doubled = errors.excess.value > max(errors.control, negligible_excess(errors, guessing))
        if has_doubled or errors.excess.high > _large_excess(errors, guessing):
            return HELPS if has_gained(errors) else TOO_FEW_ROWS
        return NO_WORSE
    if has_gained(errors):
        return HELPS
    if errors.gain.high > _large_gain(errors):
        return TOO_FEW_ROWS
    return DID_NOT_HELP


def is_worse(errors: Errors, guessing: float) -> bool:
    """Return whether the held-out error is above the control's clearly, and by enough to matter."""
    return errors.excess.low > 0 and errors.excess.value > negligible_excess(errors, guessing)


def has_gained(errors: Errors) -> bool:
    """Return whether the twin's error is below the model's clearly, and by enough to matter."""
    return is_clear_gain(errors.gain, errors.model_on_half)


def is_clear_gain(gain: Difference, error: float) -> bool:
    """Return whether a gain is beyond chance, and large enough to matter beside this error."""
    return gain.low > 0 and gain.value > HELPFUL_SHARE_OF_ERROR * error


def negligible_excess(errors: Errors, guessing: float) -> float:
    """Return the largest excess of the held-out error over the control's that counts as none."""
    share = _WORSE_SHARE_OF_GUESSING_RATE if errors.measure in RATES else _WORSE_SHARE_OF_GUESSING
    return max(_WORSE_SHARE_OF_CONTROL * errors.control, share * guessing)


def _large_excess(errors: Errors, guessing: float) -> float:
    large = max(_LARGE_SHARE_OF_ERROR * errors.control, negligible_excess(errors, guessing))
    if errors.measure not in RATES:
        return large
    large = max(large, _LARGE_SHARE_OF_GUESSING * guessing)
    return min(large, _LARGE_EXCESS_IN_RATE)


def _large_gain(errors: Errors) -> float:
    large = _LARGE_SHARE_OF_ERROR * errors.model_on_half
    if errors.measure in RATES:
        large = _LARGE_GAIN_IN_RATE
    large = min(large, errors.excess.value / 2)
    return max(large, HELPFUL_SHARE_OF_ERROR * errors.model_on_half)
