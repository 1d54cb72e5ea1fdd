"""What layers, groups and sources add to a probe's time."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace

from subjects import SMALL, subject
from timing import interleaved, ratio, row, table

_PARTS = 10


def main(names, device, rounds):
    columns = "layers", "with them", f"{_PARTS} groups", f"{_PARTS} sources"
    table("A probe's time, over that with layers=0 and no dict", "model", *columns)
    for name in names:
        plain, small = subject(name, device, rows=256 * _PARTS), name == SMALL
        cases = {"plain": (plain, 0), "layers": (plain, None)}
        if small:  # on a large model, the passes are all of their cost
            cases |= {side: (_named(plain, side), 0) for side in ("held_out", "train")}
        with ExitStack() as stack:
            monitors = {}
            for case, (chosen, layers) in cases.items():
                out = stack.enter_context(tempfile.TemporaryDirectory())
                monitors[case] = stack.enter_context(
                    chosen.monitor(every=1, out=out, layers=layers)
                )
            works = {case: monitor.step for case, monitor in monitors.items()}
            times = interleaved(works, 4 * rounds if small else rounds)
        ratios = [
            ratio(times[case], times["plain"]) if case in times else "-"
            for case in ("layers", "held_out", "train")
        ]
        row(name, len(monitors["layers"].run.layers), *ratios)


def _named(whole, side):
    parts = zip(*(column.chunk(_PARTS) for column in whole.data[side]), strict=True)
    return replace(whole, data=whole.data | {side: dict(enumerate(parts))})
