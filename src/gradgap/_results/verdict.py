"""The verdict, and the one place where it is put into words."""

from collections.abc import Mapping
from dataclasses import dataclass

SYSTEMATIC, NOT_DETECTED, NO_CONTROL = "systematic", "not_detected", "no_control"
UNFIT_CONTROL = "unfit_control"

CAVEAT = (
    "A cosine is a statement about gradients, not a forecast of accuracy. For that, once training "
    "is under way, go by how the held-out data scores beside the control."
)


@dataclass(frozen=True)
class Outcome:
    """The result of the test against the control. ``verdict`` is ``None`` after a failure."""

    verdict: str | None
    p_value: float | None = None
    fired: tuple[str, ...] = ()
    control_fault: str | None = None

    def sentence(self, losses: Mapping[str, float], when: str = "") -> str:
        """The verdict in plain words. ``when`` says what the losses were taken over."""
        if self.verdict is None:
            return "No verdict: no probe has succeeded."
        if self.verdict == UNFIT_CONTROL:
            return f"No verdict: the control is unfit. {self.control_fault}"
        if self.p_value is None:
            return (
                "No verdict: without a control, a shift cannot be told from noise or overfitting. "
                "Pass control=, data like the training data that the model is not trained on."
            )
        p = f"p = {self.p_value:.2g}" if self.p_value >= 0.001 else "p < 0.001"
        if self.verdict == NOT_DETECTED:
            return (
                "Not detected: in the test on the sampled gradients and losses, the held-out data "
                f"differs from the control by no more than chance ({p}). "
                "That is no proof that there is no shift."
            )
        return (
            f"Systematic: the held-out data differs from the control by more than chance ({p}). "
            + self._finding(losses["held_out"], losses["control"], when)
        )

    def _finding(self, held_out: float, control: float, when: str) -> str:
        if held_out > 0 and control > 0:
            ratio = held_out / control
            times = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"
            loss = f"{times} times the control's{when}"
        else:
            loss = f"{held_out:.3g} against the control's {control:.3g}{when}"
        higher = f"its loss is higher ({loss})"
        if held_out <= control:  # the test may have seen only a part of the sample
            higher = f"its loss is higher on the rows tested (on the whole sample, {loss})"
        if "direction" not in self.fired:
            return f"Its direction is not clearly different, but {higher}."
        if "loss" in self.fired:
            return f"It pulls in another direction, and {higher}."
        worse = "no worse" if held_out <= control else "not clearly worse"
        return f"It pulls in another direction, but its loss is {worse} ({loss})."
