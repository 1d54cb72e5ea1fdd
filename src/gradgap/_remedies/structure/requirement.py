"""Concludes, from whose inputs are seen, which modules meet the requirement.

A module that applies parameters must be *covered*: it must have seen inputs itself, or always run
inside a module that has. A module meets the requirement if all of its parts are covered within it.
"""

from collections.abc import Mapping

from torch import nn

from gradgap._remedies.structure.seen import InputJudgement
from gradgap._remedies.structure.tracing import CallTrace
from gradgap._report import structure as words
from gradgap._results.structure import ModuleResult, Structure


def conclude(
    model: nn.Module,
    judgements: Mapping[nn.Module, InputJudgement],
    trace: CallTrace,
    *,
    rows: Mapping[str, int],
    notes: tuple[str, ...],
) -> Structure:
    """Return the result of a check, given a judgement of the inputs of each of the modules."""
    names = _module_names(model)
    coverage = _Coverage(names, judgements, trace)
    modules = {}
    for module, name in names.items():
        judgement = coverage.judgements[module]
        meets = not coverage.failing_parts(module)
        note = judgement.note
        if judgement.far_apart and not meets:
            note = words.TOO_FAR_APART_TO_COVER
        kind = getattr(module, "original_name", type(module).__name__)  # TorchScript renames it
        modules[name] = ModuleResult(kind, judgement.ratio, judgement.seen, meets, note)
    failing = [names[module] for module in coverage.failing_parts(model) if module in names]
    return Structure(
        meets=not failing,
        breaking=tuple(name for name in failing if modules[name].seen is False),
        unjudged=tuple(name for name in failing if modules[name].seen is None),
        modules=modules,
        rows=rows,
        notes=notes,
    )


class _Coverage:
    """Works out which modules answer for parameters, and by which modules they are covered."""

    def __init__(
        self,
        names: Mapping[nn.Module, str],
        judgements: Mapping[nn.Module, InputJudgement],
        trace: CallTrace,
    ) -> None:
        self.judgements = dict(judgements)
        """As given, except for the modules that are not judged by their own inputs."""
        self._names = names
        self._trace = trace
        self._enclosing: dict[nn.Module, set[nn.Module]] = {}
        """For each module that answers for parameters: the modules that might cover it."""
        self._borrowers: dict[nn.Module, set[nn.Module]] = {}
        """For a module that is never called: the modules that apply its parameters for it."""
        for appliers in trace.appliers.values():
            for module in appliers:
                self._enclosing[module] = trace.enclosing[module]
        for module in names:
            self._account_for_parameters(module)

    def failing_parts(self, whole: nn.Module) -> list[nn.Module]:
        """Return the parts of a module, itself too, that keep it from meeting the requirement."""
        parts = list(whole.modules())
        inside = set(parts)
        return [part for part in parts if self._fails(part, inside)]

    def _account_for_parameters(self, module: nn.Module) -> None:
        """Note who answers for the parameters that this module holds itself."""
        trace = self._trace
        held = [id(parameter) for parameter in module.parameters(recurse=False)]
        appliers = [trace.appliers.get(parameter_id, set()) for parameter_id in held]
        if not trace.applied_outside.isdisjoint(held):
            self._enclosing[module] = set()
            self.judgements[module] = InputJudgement(note=words.APPLIED_OUTSIDE)
        elif module in trace.enclosing:
            is_quantized = hasattr(module, "_packed_params")  # its weights are no parameters
            if held or is_quantized:
                self._enclosing[module] = trace.enclosing[module]
        # In the other cases, the module was never called.
        elif held and all(appliers):
            borrowers = set().union(*appliers)
            self._borrowers[module] = borrowers
            note = words.applied_by(self._names.get(borrower, "") for borrower in borrowers)
            self.judgements[module] = InputJudgement(note=note)
        elif held:
            parents = {called for called in trace.enclosing if module in called.modules()}
            self._enclosing[module] = parents
        elif module._modules:
            self.judgements[module] = InputJudgement(note=words.JUDGED_BY_CHILDREN)

    def _fails(self, part: nn.Module, inside: set[nn.Module]) -> bool:
        if part in self._enclosing:
            candidates = self._enclosing[part] & inside
            if not any(self._covers(outer, part) for outer in candidates):
                return True
        # A borrower that is inside is itself one of the parts.
        outside_borrowers = self._borrowers.get(part, set()) - inside
        return any(not self.judgements[borrower].seen for borrower in outside_borrowers)

    def _covers(self, outer: nn.Module, inner: nn.Module) -> bool:
        if self.judgements[outer].far_apart and self.judgements[inner].clearly_unseen:
            return False
        return bool(self.judgements[outer].seen)


def _module_names(model: nn.Module) -> dict[nn.Module, str]:
    """Return the modules' names as they would be without the wrappers of ``torch.compile``."""
    names = {}
    for name, module in model.named_modules():
        if "_orig_mod" not in module._modules:
            names[module] = ".".join(step for step in name.split(".") if step != "_orig_mod")
    return names
