"""The ``layers`` option: which layer each parameter counts in."""

import numbers
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any

from torch import nn

from gradgap._distributed import Shards
from gradgap._errors import GradgapError

Layers = int | Mapping[str, str | Sequence[str]] | None

_MOST_BY_DEFAULT = 32
_MOST = 256
_REST = "(other)"

# What torch.compile and activation checkpointing put into a parameter's name.
_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module")

_Path = tuple[str, ...]


class Layering:
    """Assigns a model's parameters to named layers, as the option ``layers`` asks.

    Frozen parameters are assigned too, so that unfreezing them renames no layer.
    """

    def __init__(self, model: nn.Module, option: Any) -> None:
        self._model = model
        self.option: int | dict[str, list[str]] | None = _checked(option)
        self._paths: list[_Path] = []
        self._names: list[str] = []
        if isinstance(self.option, dict):
            _require_matches(self.option, model)
        count = len(set(self.of_trainable()))
        if count > _MOST:
            raise GradgapError(
                f"layers gives {count:,} layers, and at most {_MOST} can be measured. Pass a "
                "smaller depth, or fewer names."
            )

    def of_trainable(self) -> list[str]:
        """Return the layer of each trainable parameter, in their order. Empty at depth 0.

        Do not call this in isolation, where listing a sharded model's parameters gathers them.
        """
        if self.option == 0:
            return []
        paths = [_path(name) for name, _ in self._model.named_parameters()]
        if paths != self._paths:
            self._paths = paths
            self._names = self._assign(paths)
        return [
            name
            for name, parameter in zip(self._names, Shards(self._model).parameters(), strict=True)
            if parameter.requires_grad and not nn.parameter.is_lazy(parameter)
        ]

    def _assign(self, paths: list[_Path]) -> list[str]:
        if isinstance(self.option, dict):
            return [_first_match(".".join(path), self.option) for path in paths]
        if self.option is not None:
            return [".".join(path[: self.option]) for path in paths]
        return _merged(_default_layers(self._model, paths))


def _checked(option: Any) -> int | dict[str, list[str]] | None:
    if option is None:
        return None
    if isinstance(option, numbers.Integral) and not isinstance(option, bool) and int(option) >= 0:
        return int(option)
    if isinstance(option, Mapping) and option and _REST not in option:
        listed = {name: _as_list(patterns) for name, patterns in option.items()}
        texts = [*listed, *(pattern for patterns in listed.values() for pattern in patterns)]
        if all(listed.values()) and all(isinstance(text, str) for text in texts):
            return listed
    raise GradgapError(
        f"layers is {option!r:.200}. Pass a depth in the module tree (0 for no layers), or a dict "
        'from names to patterns of parameter names: {"attention": "*.attn.*", "head": "head"}.'
    )


def _as_list(patterns: Any) -> list[Any]:
    return list(patterns) if isinstance(patterns, list | tuple) else [patterns]


def _path(name: str) -> _Path:
    return tuple(part for part in name.split(".") if part not in _WRAPPERS)


def _matches(name: str, pattern: str) -> bool:
    """Return whether the pattern fits a parameter's name, or a module that holds it."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _first_match(name: str, layers: Mapping[str, list[str]]) -> str:
    fitting = (layer for layer in layers if any(_matches(name, p) for p in layers[layer]))
    return next(fitting, _REST)


def _require_matches(layers: Mapping[str, list[str]], model: nn.Module) -> None:
    """Refuse a pattern that fits no parameter, and a layer that is left with none."""
    names = [".".join(_path(name)) for name, _ in model.named_parameters()]
    every_use = model.named_parameters(remove_duplicate=False)
    with_tied = [".".join(_path(name)) for name, _ in every_use]
    taken = {_first_match(name, layers) for name in names}
    for layer, patterns in layers.items():
        for pattern in patterns:
            if names and not any(_matches(name, pattern) for name in with_tied):
                raise GradgapError(
                    f"The pattern {pattern!r} in layers fits no parameter. Their names run from "
                    f"{names[0]!r} to {names[-1]!r}. Pass a module's name, or a pattern with * "
                    "as in a shell; it is not a regular expression."
                )
        if names and layer not in taken:
            raise GradgapError(
                f"Every parameter of {layer!r} in layers fits an earlier name too, or is tied to "
                "an earlier parameter. Put the narrower pattern first, or leave this name out."
            )


def _default_layers(model: nn.Module, paths: list[_Path]) -> list[str]:
    """Return each parameter's layer by default: the child of the model that holds it.

    Some modules are expanded, so that each of their children is a layer instead: a model's only
    child, a list of modules such as a transformer's blocks, and each module that holds that list.
    """
    expanded = set[_Path]()
    for name, module in model.named_modules():
        stack = _path(name)
        listed = isinstance(module, nn.ModuleList | nn.ModuleDict) and len(module) > 1
        if listed and name and not any(part.isdigit() for part in stack):
            expanded |= {stack[:depth] for depth in range(1, len(stack) + 1)}
    depth = 1
    while len({path[:depth] for path in paths}) == 1 and len(paths[0]) > depth + 1:
        expanded.add(paths[0][:depth])
        depth += 1

    def layer(path: _Path) -> str:
        depth = next(d for d in range(1, len(path) + 1) if path[:d] not in expanded)
        return ".".join(path[:depth])

    return [layer(path) for path in paths]


def _merged(names: list[str]) -> list[str]:
    """Join neighbouring layers, if there are too many."""
    layers = list(dict.fromkeys(names))
    if len(layers) <= _MOST_BY_DEFAULT:
        return names
    cuts = [len(layers) * number // _MOST_BY_DEFAULT for number in range(_MOST_BY_DEFAULT + 1)]
    joined: dict[str, str] = {}
    for start, stop in pairwise(cuts):
        neighbours = layers[start:stop]
        if len(neighbours) > 1:
            joined |= dict.fromkeys(neighbours, f"{neighbours[0]} to {neighbours[-1]}")
    return [joined.get(name, name) for name in names]
