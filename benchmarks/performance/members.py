"""A default probe with ten groups or ten sources, over the floor of its own rows."""

import statistics
import tempfile
from dataclasses import replace
from functools import partial

import rivals
from probes import fastest_sizes, rounds_for
from subjects import subject
from timing import interleaved, ratio, row, table

_MEMBERS = 10
_SAMPLES = 256

# A sample of each of the three data sets and of each member. The groups' tests take one more of
# the control. The probe also repeats the other side's sample, which does not count in the floor.
_ROWS = {"held_out": (3 + _MEMBERS + 1) * _SAMPLES, "train": (3 + _MEMBERS) * _SAMPLES}


def main(names, device, rounds):
    columns = f"{_MEMBERS} groups", f"{_MEMBERS} sources"
    table("A probe's time, over the floor of its own rows", "model", *columns)
    for name in names:
        chosen = subject(name, device, rows=2 * _MEMBERS * _SAMPLES)
        sizes = fastest_sizes(name, chosen)
        own_rounds = max(rounds_for(name, rounds) // 2, 1)
        row(name, *(_compare(chosen, side, sizes, own_rounds) for side in _ROWS))


def _compare(chosen, side, sizes, rounds):
    rows = chosen.training_rows(_ROWS[side])
    works = {size: partial(rivals.floor, chosen, rivals.cut(rows, size)) for size in sizes}
    parts = zip(*(column.chunk(_MEMBERS) for column in chosen.data[side]), strict=True)
    with_members = replace(chosen, data=chosen.data | {side: dict(enumerate(parts))})
    with tempfile.TemporaryDirectory() as out, with_members.probing(out=out) as monitor:
        times = interleaved(works | {"gradgap": monitor.step}, rounds)
    floor = min((times[size] for size in sizes), key=statistics.median)
    return ratio(times["gradgap"], floor)
