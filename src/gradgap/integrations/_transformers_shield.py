"""Calls the user's trainer or collator so that it does not remember the call.

The probe restores the model, the data sets and the global generators. It cannot know that a trainer
counts tokens in ``compute_loss``, or that a collator makes its generator on first use.
"""

import inspect
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerBase, Trainer

_CONTAINERS = (dict, list, deque, set)
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_PLAIN_VALUES = (dict.values, OrderedDict.values)
_NOT_ENTERED = (type, types.ModuleType, Dataset, DataLoader, PreTrainedTokenizerBase)

# Further from the root lie the insides of libraries, which other threads may be writing to.
_DEPTH = 2
# Past these sizes it is data and not state, and copying it for each batch would be felt.
_LONGEST_SEARCHED, _LONGEST_SAVED, _MOST_BYTES = 1000, 100_000, 2**26


class _Alone:
    """An Accelerator for a group of one. In a probe, the other ranks are at other batches."""

    num_processes = 1

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        if name in ("gather", "gather_for_metrics", "reduce", "pad_across_processes"):
            return _unchanged
        return (
            _nothing if name in ("log", "wait_for_everyone") else getattr(self._accelerator, name)
        )


def _unchanged(value: Any, *args: Any, **kwargs: Any) -> Any:
    return value


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


@contextmanager
def shielded_trainer(trainer: Trainer, model: nn.Module) -> Iterator[None]:
    """Inside, the trainer logs nothing and works alone. Afterwards, it is as it was."""
    with ExitStack() as stack:
        objects = stack.enter_context(
            _restored([trainer, trainer.compute_loss], _not_state(trainer))
        )
        for found in objects:
            if isinstance(found, _GENERATORS) and not isinstance(found, random.SystemRandom):
                _borrow(found, stack)
        vars(trainer).update(
            log=_nothing,
            accelerator=_Alone(trainer.accelerator),
            gather_function=_unchanged,
            model_wrapped=model,
        )
        # With this on, the loss is multiplied by the number of devices.
        trainer.args.average_tokens_across_devices = False
        yield


@contextmanager
def shielded_collator(trainer: Any, collator: Any) -> Iterator[None]:
    """Inside, masks come from the probe's seed. Afterwards, the collator is as it was."""
    with _restored([collator], _not_state(trainer)) as objects:
        for found in objects:
            if isinstance(found, DataCollatorForLanguageModeling):
                vars(found).update(seed=None, generator=None)
        yield


def _borrow(generator: Any, stack: ExitStack) -> None:
    """Seed it from the probe's stream, or every batch would get the same draws."""
    seed = random.getrandbits(32)
    if isinstance(generator, random.Random):
        stack.callback(generator.setstate, generator.getstate())
        generator.seed(seed)
    elif isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        stack.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    else:
        stack.callback(generator.set_state, generator.get_state())
        (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(seed)


def _not_state(trainer: Any) -> list[Any]:
    """What the probe itself restores, and what no loss or collator has a reason to change."""
    parts = "train_dataset eval_dataset optimizer lr_scheduler accelerator callback_handler"
    models = [trainer.model_wrapped, *trainer.model.modules()]
    return [*models, *(getattr(trainer, part) for part in parts.split())]


@contextmanager
def _restored(roots: list[Any], skipped: Iterable[Any]) -> Iterator[list[Any]]:
    """Undo what happens to the objects near ``roots``, which are yielded."""
    objects = list(_near(roots, skipped))
    plain = [value for value in objects if not isinstance(value, _GENERATORS)]
    held = [value if isinstance(value, _CONTAINERS) else vars(value) for value in plain]
    saved = [(container, _contents(container)) for container in held]
    try:
        for container, contents in saved:
            _swap_arrays(container, contents)
        yield objects
    finally:
        for container, contents in saved:
            _refill(container, contents)


def _near(roots: list[Any], skipped: Iterable[Any]) -> Iterator[Any]:
    """The containers, the generators and the objects with attributes that ``roots`` lead to."""
    seen = {id(value): value for value in skipped}
    queue = deque((root, 0) for root in roots)
    while queue:
        value, depth = queue.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        inside: Iterable[Any] = ()
        if isinstance(value, _GENERATORS):
            yield value
        elif isinstance(value, dict) and type(value).values not in _PLAIN_VALUES:
            continue  # a lazy mapping, such as the one that imports every model
        elif isinstance(value, (*_CONTAINERS, tuple)):
            if not isinstance(value, tuple) and len(value) <= _LONGEST_SAVED:
                yield value
            if len(value) <= _LONGEST_SEARCHED:
                inside = value.values() if isinstance(value, dict) else value
        elif isinstance(value, types.MethodType | types.FunctionType | partial):
            inside, depth = _used_by(value) if depth <= _DEPTH else (), depth + 1
        elif depth <= _DEPTH and _holds_state(value):
            yield value
            inside, depth = vars(value).values(), depth + (not isinstance(value, nn.Module))
        queue.extend((item, depth) for item in inside)


def _used_by(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [function.func, *function.args, *function.keywords.values()]
    owner = [function.__self__] if isinstance(function, types.MethodType) else []
    if not str(function.__module__).startswith(("transformers.", "torch.", "accelerate.")):
        with suppress(TypeError, ValueError):  # not Python code, or a variable with no value yet
            names = inspect.getclosurevars(function)
            return [*owner, *names.nonlocals.values(), *names.globals.values()]
    return owner


def _holds_state(value: Any) -> bool:
    if isinstance(value, (*_NOT_ENTERED, torch.Tensor, torch.optim.Optimizer)):
        return False
    package = str(type(value).__module__).partition(".")[0]
    standard = package == "gradgap" or package in sys.stdlib_module_names
    return hasattr(value, "__dict__") and (not standard or type(value) is types.SimpleNamespace)


def _contents(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _swap_arrays(container: Any, contents: Any) -> None:
    """Put copies in place of tensors, since ``self.total += loss`` writes into the tensor."""
    if not isinstance(container, dict | list) or len(container) > _LONGEST_SEARCHED:
        return
    for key, value in contents.items() if isinstance(contents, dict) else enumerate(contents):
        if isinstance(value, np.ndarray) and value.nbytes <= _MOST_BYTES:
            container[key] = value.copy()
        elif _is_plain_tensor(value) and value.nbytes <= _MOST_BYTES:
            container[key] = value.detach().clone()


def _is_plain_tensor(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout == torch.strided


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, dict):
        for key in container.keys() - contents.keys():
            del container[key]
        # One by one: a Counter's update() adds.
        for key, value in contents.items():
            if key not in container or container[key] is not value:
                container[key] = value
    elif isinstance(container, list):
        container[:] = contents
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(contents)
