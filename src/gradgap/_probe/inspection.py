"""What the first probe finds out about the loss and the data, and all later ones rely on."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import partial

from gradgap._datasets.control import control_fault
from gradgap._datasets.rows import Rows
from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shards
from gradgap._evidence import TRAIN
from gradgap._probe.members import Members
from gradgap._session.loss import LossKind
from gradgap._session.loss_check import check_loss, is_random
from gradgap._session.modes import Mode
from gradgap._session.sandbox import Sandbox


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
    ranks: Ranks,
) -> Inspection:
    """All ranks call this together, and get the same."""
    found, fault = None, None
    if ranks.index == 0:
        trial = partial(sandbox.trial, seed=seed, shards=shards, ranks=ranks)
        found = check_loss(trial, data[TRAIN], most_rows=check_rows, mode=mode.name, seed=seed)
        with sandbox.isolated("eval", shards, ranks) as model:
            fault = control_fault(data, model.generators.seed_all)
    told, fault = ranks.all_gather([found and astuple(found), fault])[0]
    kind = LossKind(*told or ())

    labels = {side: list(members.labels(side).values()) for side in data}
    every = {**data, **{label: members.data[label] for own in labels.values() for label in own}}
    with mode.passes(kind, seed=seed, shards=shards, ranks=ranks) as passes:
        answers = ranks.map(lambda n: is_random(passes, n, every[n], batch_size, seed), list(every))
    random = {name for name, answer in zip(every, answers, strict=True) if answer}
    random |= {side for side, own in labels.items() if random.intersection(own)}
    return Inspection(kind, frozenset(random), fault, complete=told is not None)
