"""All the user's state that a probe can reach: the model's, the data's, and what lies outside both.

A search from the loss, the metric and the data finds most of it beforehand. A module or optimizer
that the search has missed is saved at the moment of its first use.
"""

import threading
from collections.abc import Callable, Container, Iterable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gradgap._distributed import disable_sync_batch_norm
from gradgap._isolation.generators import Generators
from gradgap._isolation.iterators import Iterators
from gradgap._isolation.model_state import ModelState
from gradgap._isolation.search import Search, is_a, package_of
from gradgap._isolation.tensor_state import Writes
from gradgap._isolation.wrapping import with_wrapped

# A data set's arrays are seldom written to, so only small ones are copied.
_MOST_DATA_BYTES = 2**23

# Whatever calls a module, or reads or sets one of its tensors, goes through one of these.
_USES = (
    *("_call_impl", "__getattr__", "__setattr__", "register_buffer"),
    *("_named_members", "_apply", "state_dict", "load_state_dict"),
)
_MAKERS = ("__init__", "__setstate__")
_MODULE_HOOKS = ("_forward_hooks", "_backward_hooks")


class UserState:
    """Snapshots, taken by ``shield`` and later. ``restore`` may be called any number of times."""

    def __init__(self, generators: Generators) -> None:
        self._generators, self._search, self._writes = generators, Search(), Writes()
        self._iterators = Iterators()
        self._states: list[ModelState] = []
        self._rewound: list[ModelState] = []
        self._known: set[int] = set()
        """The ids of the modules that are saved, or that were made during the probe."""
        self._methods = {name: vars(nn.Module)[name] for name in (*_USES, *_MAKERS)}
        self._thread, self._saving = threading.get_ident(), False
        self._has_run = False
        self._step_hook: Any = None

    def shield(
        self,
        model: nn.Module,
        sharded: Container[int],
        data: Iterable[Any],
        functions: Iterable[Any],
    ) -> dict[str, Tensor]:
        """Returns, by name, the model's parameters and buffers that now point at copies.

        ``sharded`` are the ids of the parameters that a probe never runs on.
        """
        named = dict([*model.named_parameters(), *model.named_buffers()])
        own = [*model.modules(), *(t for t in named.values() if id(t) not in sharded)]
        # Reading a plain list changes nothing, and a probe works on copies of its examples.
        data = with_wrapped(*data)
        readers = [value for value in data if type(value) not in (list, tuple)]
        datasets = [value for value in data if not callable(value)]
        # The functions come first, so that all else that they reach is rewound for each batch.
        search = self._search
        search.seen.update((id(value), value) for value in (*own, *named.values(), *datasets))
        self._rewound.append(self._save(functions))
        search.forget(value for value in readers if not callable(value))
        self._save(readers, data=True)
        search.forget(own)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        state = self._shield(ModelState(search.reachable(own), trained=trained))
        self._writes.watch(state.uncopied)
        self._iterators.guard(search.iterators)

        for name in _USES:
            setattr(nn.Module, name, self._noticing(self._methods[name]))
        for name in _MAKERS:
            setattr(nn.Module, name, self._making(self._methods[name]))
        self._step_hook = register_optimizer_step_pre_hook(self._before_step)
        return {name: tensor for name, tensor in named.items() if id(tensor) in state.copied}

    def rewind(self) -> None:
        """Undo what a batch has done outside the model, such as adding itself to a queue."""
        if not self._has_run:
            self._has_run = True
            return
        self._writes.rewind()
        for state in self._rewound:
            state.rewind(self._search.in_variables)
            _prepare(state.modules)

    def exempt(self, optimizer: torch.optim.Optimizer) -> None:
        """Let an optimizer of our own step, without saving or undoing its state."""
        self._search.seen[id(optimizer.state)] = optimizer.state

    def restore(self) -> None:
        for name, method in self._methods.items():
            setattr(nn.Module, name, method)
        if self._step_hook is not None:
            self._step_hook.remove()
        self._iterators.restore()
        self._writes.restore()
        for state in reversed(self._states):
            state.restore()

    def _save(self, roots: Iterable[Any], *, data: bool = False) -> ModelState:
        found = _without_shards(list(self._search.reachable(roots, data=data)))
        if data:
            return self._shield(ModelState(found, most_bytes=_MOST_DATA_BYTES))
        state = self._shield(ModelState(found))
        self._writes.watch(state.uncopied)
        return state

    def _shield(self, state: ModelState) -> ModelState:
        self._states.append(state)
        self._known.update(map(id, state.modules))
        self._generators.add(state.generators)
        state.shield()
        _prepare(state.modules)
        return state

    def _save_late(self, roots: Iterable[Any]) -> None:
        # Another thread's work is its own. A GPU's backward pass has a thread too, but is ours.
        ours = threading.get_ident() == self._thread or torch._C._current_graph_task_id() != -1
        if self._saving or not ours:
            return
        self._saving = True
        try:
            with torch.inference_mode(False), torch._C._DisableFuncTorch():
                self._rewound.append(self._save(roots))
        finally:
            self._saving = False

    def _noticing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        known, is_compiling = self._known, torch.compiler.is_dynamo_compiling

        @wraps(method)
        def noticing(module: nn.Module, /, *args: Any, **options: Any) -> Any:
            if not is_compiling() and id(module) not in known and "_modules" in vars(module):
                self._save_late([module])
            return method(module, *args, **options)

        return noticing

    def _making(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def making(module: nn.Module, /, *args: Any, **options: Any) -> Any:
            self._known.add(id(module))
            return method(module, *args, **options)

        return making

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """A loss may train a second model, such as a critic."""
        if id(optimizer.state) not in self._search.seen:
            self._save_late([vars(optimizer)])


def _without_shards(found: list[Any]) -> list[Any]:
    """FSDP swaps a second model's parameters as it runs, and keeps its own record of that."""
    units = [v for v in found if is_a(v, nn.Module) and hasattr(type(v), "_get_fsdp_state")]
    held = [module._parameters for unit in units for module in unit.modules()]
    left = {id(value) for parameters in held for value in (parameters, *parameters.values())}
    return [value for value in found if id(value) not in left] if left else found


def _prepare(modules: list[nn.Module]) -> None:
    """Stop what only a training step can do. Only attributes change, and they are restored."""
    disable_sync_batch_norm(modules)
    for module in modules:
        if type(module).__name__ == "GradSampleModuleExpandedWeights":  # Opacus with no hooks
            vars(module)["forward"] = partial(module.get_submodule("_module"))
        for hooks in (vars(module).get(kind) or {} for kind in _MODULE_HOOKS):
            for key in [key for key, hook in hooks.items() if _is_per_sample(hook)]:
                del hooks[key]


def _is_per_sample(hook: Any) -> bool:
    """Opacus's hooks collect a gradient per row beside the real one, and raise outside training."""
    return package_of(hook.func if is_a(hook, partial) else hook) == "opacus"
