"""From distances to the answer: whose inputs are seen, and who meets the requirement."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch import nn

from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN
from gradgap._remedies.structure.comparison import Comparison
from gradgap._remedies.structure.ratio import NEAR_THE_LIMIT, Distances
from gradgap._remedies.structure.uses import Uses
from gradgap._results.structure import LIMIT, Module, Structure


@dataclass(frozen=True)
class _Finding:
    ratio: float | None = None
    seen: bool | None = None
    note: str | None = None
    blunt: bool = False
    """Even the control lies far from training, so the ratio can hardly rise."""

    def covers(self, inner: "_Finding") -> bool:
        clearly_unseen = inner.seen is False and inner.note != NEAR_THE_LIMIT
        return bool(self.seen) and not (self.blunt and clearly_unseen)


def judge(
    model: nn.Module,
    comparisons: Mapping[nn.Module, Comparison],
    uses: Uses,
    rows: dict[str, int],
    notes: tuple[str, ...],
    training_rows: int,
) -> Structure:
    """``rows`` were drawn from each data set. ``training_rows`` is how many there are in all."""
    names = _names(model)
    all_drawn = rows[TRAIN] == training_rows
    # Whatever a model computes from symbols alone is a symbol too, such as a pair of embeddings.
    symbols = model in comparisons and comparisons[model].symbols
    findings = {
        module: _finding(comparisons.get(module), symbols=symbols, all_drawn=all_drawn)
        for module in model.modules()
    }
    # Per module that applies parameters: those that are around it, itself too, whenever it does.
    around = {m: uses.callers[m] for ms in uses.appliers.values() for m in ms if m is not None}
    lent: dict[nn.Module, set[nn.Module]] = {}
    for module in names:
        appliers = [uses.appliers.get(id(p), set()) for p in module.parameters(recurse=False)]
        if any(None in found for found in appliers):
            around[module] = set()
            findings[module] = _Finding(note="its parameters are applied outside any forward")
        elif module in uses.callers:
            if appliers or hasattr(module, "_packed_params"):  # a quantized layer's weights
                around[module] = uses.callers[module]
        elif appliers and all(appliers):
            lent[module] = {m for found in appliers for m in found if m is not None}
            by = ", ".join(sorted(names.get(m) or "the model" for m in lent[module]))
            findings[module] = _Finding(note=f"its parameters are applied by {by}")
        elif appliers:
            around[module] = {above for above in uses.callers if module in above.modules()}
        elif module._modules:
            findings[module] = _Finding(note="judged by its children")
    covering = {m: {a for a in ms if findings[a].covers(findings[m])} for m, ms in around.items()}

    def failing(top: nn.Module) -> list[nn.Module]:
        inside = dict.fromkeys(top.modules()).keys()
        return [
            module
            for module in inside
            if (module in covering and inside.isdisjoint(covering[module]))
            or any(not findings[m].seen for m in lent.get(module, ()) if m not in inside)
        ]

    modules = {}
    for module, name in names.items():
        found, meets = findings[module], not failing(module)
        if found.seen and found.blunt and not meets:
            found = replace(found, note="its inputs lie too far apart to speak for its parts")
        kind = getattr(module, "original_name", type(module).__name__)
        modules[name] = Module(kind, found.ratio, found.seen, meets, found.note)
    failed = [names[module] for module in failing(model) if module in names]
    return Structure(
        meets=not failed,
        breaking=tuple(name for name in failed if modules[name].seen is False),
        unjudged=tuple(name for name in failed if modules[name].seen is None),
        modules=modules,
        rows=rows,
        notes=notes,
    )


def _names(model: nn.Module) -> dict[nn.Module, str]:
    """As they are without torch.compile's wrappers."""
    return {
        module: ".".join(step for step in name.split(".") if step != "_orig_mod")
        for name, module in model.named_modules()
        if "_orig_mod" not in module._modules
    }


def _finding(comparison: Comparison | None, *, symbols: bool, all_drawn: bool) -> _Finding:
    if comparison is None:
        return _Finding(note="never called")
    if comparison.problem is not None:
        return _Finding(note=comparison.problem)
    if comparison.reached(HELD_OUT) and not comparison.reached(TRAIN):
        return _Finding(math.inf, seen=False, note="no training row reaches it")
    for name in (HELD_OUT, CONTROL):
        if comparison.reached(name) < BLOCKS:
            return _Finding(note=f"fewer than {BLOCKS} rows of {name} reach it")
    held_out, control = comparison.distances(HELD_OUT), comparison.distances(CONTROL)
    distances = Distances(held_out, control, comparison.spread)
    ratio = distances.ratio
    if ratio.value > LIMIT:
        note = NEAR_THE_LIMIT if ratio.low <= LIMIT else None
        return _Finding(ratio.value, seen=False, note=note)
    if doubt := distances.doubt(symbols=symbols or comparison.symbols, all_drawn=all_drawn):
        return _Finding(ratio.value, note=doubt)
    return _Finding(ratio.value, seen=True, blunt=distances.far_apart)
