"""From distances to the answer: whose inputs are seen, and who meets the requirement."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import nn

from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN
from gradgap._remedies.structure.comparison import Comparison
from gradgap._remedies.structure.result import LIMIT, Module, Structure
from gradgap._remedies.structure.uses import Uses


@dataclass(frozen=True)
class _Finding:
    ratio: float | None = None
    note: str | None = None

    @property
    def seen(self) -> bool | None:
        return None if self.ratio is None else self.ratio <= LIMIT


def judge(
    model: nn.Module,
    comparisons: Mapping[nn.Module, Comparison],
    uses: Uses,
    rows: dict[str, int],
    notes: tuple[str, ...],
) -> Structure:
    names = _names(model)
    findings = {module: _finding(comparisons.get(module)) for module in model.modules()}
    seen = {module for module, finding in findings.items() if finding.seen}
    # Per module that applies parameters: the modules whose inputs, if seen, vouch for it.
    vouching = {m: uses.callers[m] for found in uses.appliers.values() for m in found if m}
    lent: dict[nn.Module, set[nn.Module]] = {}
    outside = set()
    for module in names:
        appliers = [uses.appliers.get(id(p), set()) for p in module.parameters(recurse=False)]
        if any(None in found for found in appliers):
            outside.add(module)
            vouching[module] = set()
        elif module in uses.callers:
            if appliers or hasattr(module, "_packed_params"):  # a quantized layer's weights
                vouching[module] = uses.callers[module]
        elif appliers and all(appliers):
            lent[module] = {applier for found in appliers for applier in found if applier}
        elif appliers:
            vouching[module] = {above for above in uses.callers if module in above.modules()}

    def failing(top: nn.Module) -> list[nn.Module]:
        inside = list(top.modules())
        vouchers = seen.intersection(inside)
        unseen = [m for m in inside if m in vouching and not vouching[m] & vouchers]
        return unseen + [m for m in inside if not lent.get(m, set()) - set(inside) <= seen]

    modules = {}
    for module, name in names.items():
        finding = findings[module]
        if module in outside:
            finding = _Finding(note="its parameters are applied outside any module's forward")
        elif module in lent:
            by = ", ".join(sorted(names.get(m) or "the model" for m in lent[module]))
            finding = _Finding(note=f"its parameters are applied by {by}")
        elif module not in uses.callers and module not in vouching and any(module.children()):
            finding = _Finding(note="judged by its children")
        kind = getattr(module, "original_name", type(module).__name__)
        modules[name] = Module(kind, finding.ratio, finding.seen, not failing(module), finding.note)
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


def _finding(comparison: Comparison | None) -> _Finding:
    if comparison is None:
        return _Finding(note="never called")
    if comparison.problem is not None:
        return _Finding(note=comparison.problem)
    if comparison.reached(HELD_OUT) and not comparison.reached(TRAIN):
        return _Finding(math.inf, "no training row reaches it")
    for name in (HELD_OUT, CONTROL):
        if comparison.reached(name) < BLOCKS:
            return _Finding(note=f"fewer than {BLOCKS} rows of {name} reach it")
    held_out, control = (_median(comparison, name) for name in (HELD_OUT, CONTROL))
    low, ratio, high = held_out / control[::-1]
    close = low <= LIMIT < high
    return _Finding(float(ratio), "another sample may fall on the other side" if close else None)


def _median(comparison: Comparison, name: str) -> np.ndarray:
    """Plus ε, between two order statistics. Ratios of those bound a ratio at about 95%."""
    distances = comparison.distances(name)
    margin = 1.96 / math.sqrt(2) * 0.5 / math.sqrt(len(distances))
    return np.quantile(distances, [0.5 - margin, 0.5, 0.5 + margin]) + comparison.epsilon
