"""The sentences that a probe and a run open with: the drop, and the verdict."""

from collections.abc import Mapping

from gradgap._report.numbers import score_unit
from gradgap._results import NOT_DETECTED, UNFIT_CONTROL, Estimate, Measurement, Outcome, Overview
from gradgap._results.measurement import has_clear_drop

CAVEAT = (
    "A cosine is a statement about gradients, not a forecast of accuracy. For that, once training "
    "is under way, go by how the held-out data scores beside the control."
)


def opening(outcome: Outcome, drop: str, verdict: str) -> tuple[str, ...]:
    """Return the drop's sentence and the verdict's. A drop from an unfit control would mislead."""
    if drop and outcome.control_fault is None:
        return drop, verdict
    return (verdict,)


def drop_sentence(probe: Measurement) -> str:
    """Say how the held-out data scores beside the control. Empty if there is nothing to say."""
    drop = probe.drop
    if drop is None and probe.metric is None:
        return ""
    if "held_out" not in probe.scores:
        return "" if drop is None else "The drop is not resolved."

    unit = score_unit(probe)
    held_out = f"The {unit.name} is {unit.score(probe.scores['held_out'])} on the held-out data"
    if drop is None or "control" not in probe.scores:
        return f"{held_out}."
    both = f"{held_out} and {unit.score(probe.scores['control'])} on the control"
    if drop.value is None:
        return f"{both}, but too few rows were scored to resolve the drop."
    if has_clear_drop(probe):
        return f"{both}: {unit.drop(drop)}."
    if drop.high < 0:
        gain = Estimate(-drop.value, -drop.high, -drop.low, resolved=True)
        return f"{both}: the held-out data does better, by {unit.interval(gain)}."
    return f"{both}: no clear drop, at {unit.interval(drop)}."


def run_failure_sentence(run: Overview) -> str:
    """Say why the last probe failed. Empty if it did not."""
    if run.failure is None:
        return ""
    return f"The last probe, at step {run.probes[-1].step:,}, failed: {run.failure}"


def run_drop_sentence(run: Overview) -> str:
    """Say what the drop of the latest weights is. Empty if there is none to give."""
    if not run.probes or run.failure is not None:
        return ""
    last = run.probes[-1]
    sentence = drop_sentence(last)
    if not sentence or not run.watched:
        return sentence
    when = f"At step {last.step:,}" if last.step else "Before training"
    return f"{when}, {sentence[0].lower()}{sentence[1:]}"


def verdict_sentence(outcome: Outcome, losses: Mapping[str, float], when: str = "") -> str:
    """Say what the test found. ``when`` says what the mean ``losses`` were taken over."""
    if outcome.verdict is None:
        return "No verdict: no probe has succeeded."
    if outcome.verdict == UNFIT_CONTROL:
        return f"No verdict: the control is unfit. {outcome.control_fault}"
    if outcome.p_value is None:
        return (
            "No verdict: without a control, a shift cannot be told from noise or overfitting. "
            "Pass control=, data like the training data that the model is not trained on."
        )
    p = f"p = {outcome.p_value:.2g}" if outcome.p_value >= 0.001 else "p < 0.001"
    if outcome.verdict == NOT_DETECTED:
        return (
            "Not detected: in the test on the sampled gradients and losses, the held-out data "
            f"differs from the control by no more than chance ({p}). "
            "That is no proof that there is no shift."
        )
    how = _how_it_differs(outcome.fired, losses["held_out"], losses["control"], when)
    return (
        f"Systematic: the held-out data differs from the control by more than chance ({p}). {how}"
    )


def _how_it_differs(fired: tuple[str, ...], held_out: float, control: float, when: str) -> str:
    loss = _loss_against_control(held_out, control) + when
    higher = f"its loss is higher ({loss})"
    if held_out <= control:  # the test may have seen only a part of the sample
        higher = f"its loss is higher on the rows tested (on the whole sample, {loss})"
    if "direction" not in fired:
        return f"Its direction is not clearly different, but {higher}."
    if "loss" in fired:
        return f"It pulls in another direction, and {higher}."
    if held_out <= control:
        return f"It pulls in another direction, but its loss is no worse ({loss})."
    return f"It pulls in another direction, but its loss is not clearly worse ({loss})."


def _loss_against_control(held_out: float, control: float) -> str:
    if held_out <= 0 or control <= 0:
        return f"{held_out:.3g} against the control's {control:.3g}"
    ratio = held_out / control
    if ratio >= 100:
        return f"{ratio:,.0f} times the control's"
    return f"{ratio:.3g} times the control's"
