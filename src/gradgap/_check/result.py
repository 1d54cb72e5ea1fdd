"""What ``gradgap check`` prints."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gradgap._check.models.learner import Budget
from gradgap._check.models.parts import Parts
from gradgap._check.plan import Plan
from gradgap._files.output import PAGE
from gradgap._report.card import Card
from gradgap._report.finding import Finding
from gradgap._report.implicit_bias import blind_spot_sentence
from gradgap._report.numbers import error_unit
from gradgap._report.page import CheckRun, check_page
from gradgap._report.run import run_card, run_notes
from gradgap._report.sentences import CAVEAT
from gradgap._report.text import printable
from gradgap._results.errors import Errors
from gradgap._results.implicit_bias import BlindSpot
from gradgap._results.strict_json import encode
from gradgap._runs import Run, subject


@dataclass(frozen=True, eq=False)
class Trained:
    budget: Budget
    parts: Parts
    errors: tuple[Errors, ...]
    run: Run
    blind_spot: BlindSpot | str
    """Or why it could not be measured."""
    notes: tuple[str, ...]

    @property
    def spot(self) -> BlindSpot | None:
        return None if isinstance(self.blind_spot, str) else self.blind_spot

    def blind_spot_card(self) -> Card:
        if isinstance(spot := self.blind_spot, str):
            return Card(f"The blind spot could not be measured: {spot}", (), ())
        remark = (
            "That part is the blind spot: no mix of those rows' gradients points that way. It is "
            "local to the final weights and to this sample, so read it only beside the control's "
            f"({spot.samples['control']:,} rows each). The two are not tested against each other, "
            "and neither is a forecast of the error."
        )
        return Card(blind_spot_sentence(spot), (), () if spot.held_out is None else (remark,))


@dataclass(frozen=True, eq=False)
class Checked:
    plan: Plan
    finding: Finding
    trained: Trained | None
    """``None`` if a part has too few rows for a run."""
    folder: Path

    def scores(self) -> Card | None:
        if (trained := self.trained) is None:
            return None
        budget, parts = trained.budget, trained.parts
        table = []
        for each in trained.errors:
            unit = error_unit(each)
            amount = unit.score
            table += [
                (each.measure.upper(), ""),
                ("control", f"{amount(each.control)} (the twin: {amount(each.twin_on_control)})"),
                ("held-out", amount(each.held_out)),
                ("held-out − control", unit.interval(each.excess)),
                (
                    "other half",
                    f"{amount(each.model_on_half)} (the twin: {amount(each.twin_on_half)})",
                ),
                ("the twin's gain there", unit.interval(each.gain)),
            ]
        luck = (
            f"Scores are means over {budget.repeats} trainings of each, and the 95% intervals "
            "allow for the luck of the rows and of the training."
            if budget.repeats > 1
            else "Each was trained once, so the 95% intervals allow for the luck of the rows, and "
            "not of the training: --repeats 3 adds that."
        )
        method = (
            f"The model is {budget.model}, trained for {budget.steps:,} steps. Its twin also "
            f"trains on {len(parts.added):,} held-out rows, and the other half has "
            f"{len(parts.scored):,}. {luck} Your own model may do better or worse."
        )
        return Card("", tuple(table), (method,))

    def page(self, name: str) -> str:
        run = None
        if (trained := self.trained) and (scores := self.scores()):
            spot = trained.spot, trained.blind_spot_card()
            run = CheckRun(subject(trained.run), trained.errors[0], scores, *spot)
        above = run_notes(run.subject.overview) if run else ()
        data = replace(self.plan.card(), remarks=tuple(n for n in self._notes() if n not in above))
        return check_page(name, self.finding, data, self.plan.grid, run)

    def to_dict(self) -> dict[str, Any]:
        trained = self.trained
        summary: dict[str, Any] = {**self.finding.to_dict()}
        run = trained.run.to_dict() if trained else {}
        for key in ("verdict", "p_value", "fired", "cosine", "control_cosine"):
            summary[key] = run.get(key)
        for key in ("layers", "groups", "sources"):
            summary[key] = run.get(key, {})
        training = trained and {
            **{key: getattr(trained.budget, key) for key in ("model", "steps", "repeats")},
            "added_rows": len(trained.parts.added),
            "scored_rows": len(trained.parts.scored),
        }
        failure = [trained.blind_spot_card().sentence] if trained and not trained.spot else []
        return {
            **summary,
            "blind_spot": trained.spot.to_dict() if trained and trained.spot else None,
            "scores": encode(trained.errors) if trained else [],
            "training": training,
            **self.plan.to_dict(),
            "notes": [*self._notes(), *failure],
            "run": str(self.folder) if trained else None,
            "page": str(self.folder / PAGE),
        }

    def __str__(self) -> str:
        cards = [self.finding.card()]
        if self.trained is not None:
            overview = subject(self.trained.run).overview
            cosines = (
                ("cosine, held-out", str(overview.cosine)),
                ("cosine, control", str(overview.control_cosine)),
            )
            cards.append(replace(run_card(overview), table=cosines, remarks=(CAVEAT,)))
            cards.append(self.trained.blind_spot_card())
        cards += filter(None, [self.scores(), replace(self.plan.card(), remarks=self._notes())])
        opening = f"Open {printable(str(self.folder / PAGE))} for the page."
        return "\n\n".join([*(card.text() for card in cards), opening])

    def _notes(self) -> tuple[str, ...]:
        notes = self.plan.notes
        if self.trained is not None:
            notes += (*self.trained.run.to_dict()["notes"], *self.trained.notes)
        return tuple(dict.fromkeys(notes))
