"""What the first probe finds out about the loss and the data, and all later ones rely on."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import partial

from gradgap._evidence import TRAIN
from gradgap._probe.control import control_fault
from gradgap._probe.loss import LossKind
from gradgap._probe.loss_check import check_loss, is_random
from gradgap._probe.members import Members
from gradgap._probe.modes import Mode
from gradgap._probe.ranks.shards import Shards
from gradgap._probe.ranks.team import Team
from gradgap._probe.rows import Rows
from gradgap._probe.sandbox import Sandbox


@dataclass(frozen=True)
class Inspection:
    kind: LossKind
    random: frozenset[str] = frozenset()
    """The data sets and members whose rows give another loss each time."""
    control_fault: str | None = None
    complete: bool = False
    """False if the rows that were tried could not tell the kind of loss."""


def inspect(
    sandbox: Sandbox,
    mode: Mode,
    data: Mapping[str, Rows],
    members: Members,
    *,
    check_rows: int,
    batch_size: int,
    seed: int,
    shards: Shards,
    team: Team,
) -> Inspection:
    """All ranks call this together, and get the same."""
    found, fault = None, None
    if team.place == 0:
        trial = partial(sandbox.trial, seed=seed, shards=shards, team=team)
        found = check_loss(trial, data[TRAIN], most_rows=check_rows, mode=mode.name, seed=seed)
        with sandbox.isolated("eval", shards, team) as model:
            fault = control_fault(data, model.generators.seed_all)
    told, fault = team.exchange([found and astuple(found), fault])[0]
    kind = LossKind(*told or ())

    labels = {side: list(members.labels(side).values()) for side in data}
    every = {**data, **{label: members.data[label] for own in labels.values() for label in own}}
    with mode.passes(kind, seed=seed, shards=shards, team=team) as passes:
        answers = team.map(lambda n: is_random(passes, n, every[n], batch_size, seed), list(every))
    random = {name for name, answer in zip(every, answers, strict=True) if answer}
    random |= {side for side, own in labels.items() if random.intersection(own)}
    return Inspection(kind, frozenset(random), fault, complete=told is not None)
