"""All the user's state that a probe can reach: the model's, the data's, and what lies outside both.

A search from the model, the loss, the metric and the data finds most of it beforehand. A module or
optimizer that the search has missed is saved at the moment of its first use.
"""

import threading
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from gradgap._distributed import disable_sync_batch_norm, is_fsdp_module
from gradgap._isolation.generators import Generators
from gradgap._isolation.patches import Patches, guard_iterators
from gradgap._isolation.search import Found, StateSearch, is_a, package_of, with_wrapped
from gradgap._isolation.snapshot import Snapshot
from gradgap._isolation.tensors import WriteWatcher

# A data set's arrays are seldom written to, so only small ones are copied.
_MOST_DATA_BYTES = 2**23

# Whatever calls a module, or reads or sets one of its tensors, goes through one of these methods.
_METHODS_THAT_USE = (
    "_call_impl",
    "__getattr__",
    "__setattr__",
    "register_buffer",
    "_named_members",
    "_apply",
    "state_dict",
    "load_state_dict",
)
_METHODS_THAT_CREATE = ("__init__", "__setstate__")


class UserState:
    """The snapshots of one isolation: those that ``protect`` takes, and those taken later."""

    def __init__(self, generators: Generators, patches: Patches) -> None:
        self._generators = generators
        self._patches = patches
        self._search = StateSearch()
        self._watcher = WriteWatcher()
        self._snapshots: list[Snapshot] = []
        self._per_batch: list[Snapshot] = []
        """The snapshots that are rewound before each batch: all but the model's and the data's."""
        self._known_modules: set[int] = set()
        """The ids of the modules that are saved, or that were created during the isolation."""
        self._step_hook: RemovableHandle | None = None
        self._thread = threading.get_ident()
        self._is_saving = False
        self._has_run_batch = False

    def protect(
        self,
        model: nn.Module,
        sharded: Container[int],
        data: Iterable[Any],
        functions: Iterable[Any],
    ) -> dict[str, Tensor]:
        """Save all that the model, the data and the functions can reach, and watch for more.

        ``sharded`` has the ids of FSDP2's sharded parameters, on which a probe never runs.

        Returns:
            The model's parameters and buffers whose memory is now a copy, by name.
        """
        search = self._search
        tensors = dict([*model.named_parameters(), *model.named_buffers()])
        model_roots: list[Any] = list(model.modules())
        model_roots += [tensor for tensor in tensors.values() if id(tensor) not in sharded]
        data = with_wrapped(*data)
        # Reading a plain list changes nothing, and a probe works on copies of its examples.
        data_roots = [value for value in data if type(value) not in (list, tuple)]

        # The functions come first, so that all they reach is rewound for each batch. The model and
        # the datasets are hidden from that search, and get snapshots of their own.
        search.skip([*model_roots, *tensors.values()])
        search.skip(value for value in data if not callable(value))
        self._save_per_batch(functions)

        search.unskip(value for value in data_roots if not callable(value))
        found = _without_fsdp_parameters(search.find(data_roots, enter_data=True))
        self._add(Snapshot(found, most_loose_bytes=_MOST_DATA_BYTES))

        search.unskip(model_roots)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        snapshot = Snapshot(search.find(model_roots), trained=trained)
        self._add(snapshot)
        self._watcher.watch(snapshot.uncopied)

        guard_iterators(self._patches, search.iterators)
        self._watch_for_first_use()
        return {name: tensor for name, tensor in tensors.items() if id(tensor) in snapshot.copied}

    def rewind(self) -> None:
        """Undo what the last batch did outside the model, such as adding itself to a queue."""
        if not self._has_run_batch:
            self._has_run_batch = True
            return
        self._watcher.rewind()
        for snapshot in self._per_batch:
            snapshot.rewind(skipped=self._search.containers_in_variables)
            _disable_training_features(snapshot.found.modules)

    def exempt(self, optimizer: torch.optim.Optimizer) -> None:
        """Let an optimizer of our own step, without saving or undoing its state."""
        self._search.skip([optimizer.state])

    def restore(self) -> None:
        if self._step_hook is not None:
            self._step_hook.remove()
        self._watcher.restore()
        for snapshot in reversed(self._snapshots):
            snapshot.restore()

    def _save_per_batch(self, roots: Iterable[Any]) -> None:
        snapshot = Snapshot(_without_fsdp_parameters(self._search.find(roots)))
        self._add(snapshot)
        self._watcher.watch(snapshot.uncopied)
        self._per_batch.append(snapshot)

    def _add(self, snapshot: Snapshot) -> None:
        self._snapshots.append(snapshot)
        self._known_modules.update(map(id, snapshot.found.modules))
        self._generators.add(snapshot.found.generators)
        snapshot.protect()
        _disable_training_features(snapshot.found.modules)

    def _watch_for_first_use(self) -> None:
        for name in _METHODS_THAT_USE:
            self._patches.replace(nn.Module, name, self._saving_first(vars(nn.Module)[name]))
        for name in _METHODS_THAT_CREATE:
            self._patches.replace(nn.Module, name, self._marking_as_new(vars(nn.Module)[name]))
        self._step_hook = register_optimizer_step_pre_hook(self._before_optimizer_step)

    def _saving_first(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a method of ``nn.Module``, so that an unknown module is saved before it is used."""
        known = self._known_modules
        is_compiling = torch.compiler.is_dynamo_compiling

        @wraps(method)
        def wrapper(module: nn.Module, /, *args: Any, **options: Any) -> Any:
            if not is_compiling() and id(module) not in known and "_modules" in vars(module):
                self._save_on_first_use(module)
            return method(module, *args, **options)

        return wrapper

    def _marking_as_new(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a method that creates a module. A new module has no earlier state to save."""

        @wraps(method)
        def wrapper(module: nn.Module, /, *args: Any, **options: Any) -> Any:
            self._known_modules.add(id(module))
            return method(module, *args, **options)

        return wrapper

    def _before_optimizer_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        # A loss may train a second model, such as a critic.
        if not self._search.has_seen(optimizer.state):
            self._save_on_first_use(vars(optimizer))

    def _save_on_first_use(self, root: Any) -> None:
        # Another thread's work is its own. A GPU's backward pass has a thread too, but is ours.
        in_backward = torch._C._current_graph_task_id() != -1
        is_ours = threading.get_ident() == self._thread or in_backward
        if self._is_saving or not is_ours:
            return
        self._is_saving = True
        try:
            with torch.inference_mode(False), torch._C._DisableFuncTorch():
                self._save_per_batch([root])
        finally:
            self._is_saving = False


def _without_fsdp_parameters(found: Found) -> Found:
    """Leave out a second model's sharded parameters, which FSDP swaps and keeps its record of."""
    left_out: set[int] = set()
    for unit in found.modules:
        if is_fsdp_module(unit):
            for module in unit.modules():
                left_out.add(id(module._parameters))
                left_out.update(map(id, module._parameters.values()))
    if not left_out:
        return found
    return replace(
        found,
        holders=[holder for holder in found.holders if id(holder) not in left_out],
        tensors=[tensor for tensor in found.tensors if id(tensor) not in left_out],
    )


def _disable_training_features(modules: list[nn.Module]) -> None:
    """Switch off what works only in a real training step: SyncBatchNorm's exchange, and Opacus.

    Opacus collects a gradient per row beside the real one, and raises outside training. Only
    attributes change here, and the modules' snapshot restores those.
    """
    disable_sync_batch_norm(modules)
    for module in modules:
        attributes = vars(module)
        if type(module).__name__ == "GradSampleModuleExpandedWeights":  # Opacus without hooks
            attributes["forward"] = partial(module.get_submodule("_module"))
        for kind in ("_forward_hooks", "_backward_hooks"):
            hooks = attributes.get(kind) or {}
            for key, hook in list(hooks.items()):
                if _is_from_opacus(hook):
                    del hooks[key]


def _is_from_opacus(hook: Any) -> bool:
    if is_a(hook, partial):
        hook = hook.func
    return package_of(hook) == "opacus"
