"""The values of tensors and arrays, kept safe from writes during a probe."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode

_IN_PLACE = {"__setitem__", *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow"))}

# Values are compared after this many batches. Later, only those that changed are rewound.
_BATCHES_COMPARED = 2


class Values:
    """A snapshot of tensors and arrays. ``restore`` may be called any number of times.

    The ``copied`` tensors point at copies until then, so their real memory is never written.
    The ``others`` may only be pointed elsewhere. Version counters are put back, so a graph that
    the user has built and not yet run backward through stays valid.
    """

    def __init__(
        self, copied: Sequence[Tensor], others: Sequence[Tensor], arrays: Sequence[Any]
    ) -> None:
        self._copied = [(tensor, tensor.data) for tensor in copied]
        self._others = [(tensor, tensor.data) for tensor in others]
        self._arrays = [(array, array.copy()) for array in arrays]
        self._versions = torch.autograd.grad_mode._unsafe_preserve_version_counter(
            (*copied, *others)
        )
        self._first_versions = [tensor._version for tensor in copied]
        self._written: set[int] = set()
        self._rewinds = 0

    def shield(self) -> None:
        _point_at_copies(self._copied)

    def rewind(self) -> None:
        """Undo what the last batch wrote."""
        compare = self._rewinds < _BATCHES_COMPARED
        self._rewinds += 1
        for (tensor, data), version in zip(self._copied, self._first_versions, strict=True):
            # A write through .data, or by a BatchNorm kernel, leaves the version as it is.
            if tensor._version != version or (compare and _differs(tensor, data)):
                self._written.add(id(tensor))
        _point_at_copies([pair for pair in self._copied if id(pair[0]) in self._written])
        for array, values in self._arrays:
            if compare and not np.array_equal(array, values):
                self._written.add(id(array))
            if id(array) in self._written:
                np.copyto(array, values)

    def restore(self) -> None:
        for tensor, data in (*self._copied, *self._others):
            _point(tensor, data)
        self._versions.__exit__()
        for array, values in self._arrays:
            if not np.array_equal(array, values):
                np.copyto(array, values)


class Writes(TorchFunctionMode):
    """Watches tensors that are too large to copy, and saves one just before it is written to.

    Every torch call then takes a few microseconds longer, which a model of that size does not feel.
    """

    def __init__(self) -> None:
        super().__init__()
        self._watched: dict[int, list[Tensor]] = defaultdict(list)
        self._saved: list[tuple[Tensor, Tensor]] = []
        self._entered = False

    def watch(self, tensors: Sequence[Tensor]) -> None:
        for data in (tensor.data for tensor in tensors):
            if type(data) is Tensor:
                self._watched[data.untyped_storage()._cdata].append(data)
        if self._watched and not self._entered:
            self._entered = True
            self.__enter__()  # type: ignore[no-untyped-call]

    def rewind(self) -> None:
        for data, values in self._saved:
            data.copy_(values)

    def restore(self) -> None:
        if _get_current_function_mode() is self:
            self.__exit__(None, None, None)
        self._watched.clear()
        self.rewind()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling():
            if _writes(getattr(func, "__name__", "")):
                self._save(args[0] if args else kwargs.get("tensor"))
            elif "out" in kwargs:
                self._save(kwargs["out"])
        return func(*args, **kwargs)

    def _save(self, target: Any) -> None:
        for tensor in target if isinstance(target, list | tuple) else [target]:
            if isinstance(tensor, Tensor) and torch._C._has_storage(tensor):
                for data in self._watched.pop(tensor.untyped_storage()._cdata, ()):
                    # On the host, since the device may have no room for a second model.
                    self._saved.append((data, data.to("cpu", copy=True)))


def _writes(name: str) -> bool:
    """Whether torch's function of this name writes into its first argument."""
    if name.endswith("__"):
        return name in _IN_PLACE
    return name.endswith("_") and name != "requires_grad_"


def _differs(tensor: Tensor, data: Tensor) -> bool:
    if type(data) is not Tensor or data.is_meta:
        return False
    alike = (tensor.dtype, tensor.device) == (data.dtype, data.device)
    return not (alike and torch.equal(tensor.data, data))


def _point_at_copies(pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    for (tensor, _), copy in zip(pairs, _copies([data for _, data in pairs]), strict=True):
        _point(tensor, copy)


def _point(tensor: Tensor, data: Tensor) -> None:
    if not tensor.is_leaf and not tensor._is_view():  # after "total += loss"
        tensor.detach_()
    tensor.data = data


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    """Tensors that share memory, such as the weights of a cuDNN RNN, get copies that do."""
    sharing = defaultdict(list)
    for place, tensor in enumerate(tensors):
        if type(tensor) is Tensor and tensor.numel() and not tensor.is_quantized:
            sharing[tensor.device, tensor.untyped_storage().data_ptr()].append(place)
    copies = {}
    for places in (places for places in sharing.values() if len(places) > 1):
        storage = tensors[places[0]].untyped_storage()
        # A few views of something much larger, such as a data set, are copied on their own.
        if storage.nbytes() <= 2 * sum(tensors[place].nbytes for place in places):
            storage = storage.clone()
            for place in places:
                old = tensors[place]
                layout = old.storage_offset(), old.shape, old.stride()
                copies[place] = old.new_empty(0).set_(storage, *layout)
    return [copies[i] if i in copies else tensor.clone() for i, tensor in enumerate(tensors)]
