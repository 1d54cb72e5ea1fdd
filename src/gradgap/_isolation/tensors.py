"""Keeps the values of tensors and arrays safe from writes: by copying them, or by watching them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode

_IN_PLACE_OPERATORS = {
    "__setitem__",
    "__iadd__",
    "__isub__",
    "__imul__",
    "__itruediv__",
    "__ipow__",
}

# Values are compared after each of the first batches. Later, only those that changed are rewound.
_BATCHES_COMPARED = 2


class SavedValues:
    """The present values of some tensors and arrays.

    Version counters are restored too, so a graph that the user has built and not yet run backward
    through stays valid.

    Args:
        copied: tensors that ``protect`` points at copies, so their real memory is never written.
        uncopied: tensors of which only the pointer to their memory is saved.
        arrays: NumPy arrays, which cannot be pointed elsewhere. Their values are written back.
    """

    def __init__(
        self, *, copied: Sequence[Tensor], uncopied: Sequence[Tensor], arrays: Sequence[Any]
    ) -> None:
        self._copied = [(tensor, tensor.data) for tensor in copied]
        self._uncopied = [(tensor, tensor.data) for tensor in uncopied]
        self._arrays = [(array, array.copy()) for array in arrays]
        self._version_guard = torch.autograd.grad_mode._unsafe_preserve_version_counter(
            (*copied, *uncopied)
        )
        self._first_versions = [tensor._version for tensor in copied]
        self._written: set[int] = set()
        """The ids of the tensors and arrays that some batch has written into."""
        self._rewinds = 0

    def protect(self) -> None:
        _point_at_copies(self._copied)

    def rewind(self) -> None:
        """Undo what the last batch wrote."""
        compare = self._rewinds < _BATCHES_COMPARED
        self._rewinds += 1
        stale = []
        for (tensor, original), version in zip(self._copied, self._first_versions, strict=True):
            # A write through .data, or by a BatchNorm kernel, leaves the version as it is.
            if tensor._version != version or (compare and _differs(tensor, original)):
                self._written.add(id(tensor))
            if id(tensor) in self._written:
                stale.append((tensor, original))
        if stale:
            _point_at_copies(stale)
        for array, values in self._arrays:
            if compare and not np.array_equal(array, values):
                self._written.add(id(array))
            if id(array) in self._written:
                np.copyto(array, values)

    def restore(self) -> None:
        for tensor, original in (*self._copied, *self._uncopied):
            _point_at(tensor, original)
        self._version_guard.__exit__()
        for array, values in self._arrays:
            if not np.array_equal(array, values):
                np.copyto(array, values)


class WriteWatcher(TorchFunctionMode):
    """Watches tensors that are too large to copy, and saves one just before it is written to.

    Every torch call then takes a few microseconds longer, which is little for so large a model.
    """

    def __init__(self) -> None:
        super().__init__()
        self._watched: dict[int, list[Tensor]] = defaultdict(list)
        """The tensors by their storage, since a write may come through any view of it."""
        self._saved: list[tuple[Tensor, Tensor]] = []
        self._is_active = False

    def watch(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            data = tensor.data
            if type(data) is Tensor:
                self._watched[data.untyped_storage()._cdata].append(data)
        if self._watched and not self._is_active:
            self._is_active = True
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
            if _is_in_place(getattr(func, "__name__", "")):
                self._save(args[0] if args else kwargs.get("tensor"))
            elif "out" in kwargs:
                self._save(kwargs["out"])
        return func(*args, **kwargs)

    def _save(self, target: Any) -> None:
        """Save the watched tensors that share memory with a tensor, or with a list of them."""
        tensors = target if isinstance(target, list | tuple) else [target]
        for tensor in tensors:
            if isinstance(tensor, Tensor) and torch._C._has_storage(tensor):
                for data in self._watched.pop(tensor.untyped_storage()._cdata, ()):
                    # On the host, since the device may have no room for a second model.
                    self._saved.append((data, data.to("cpu", copy=True)))


def _is_in_place(name: str) -> bool:
    """Return whether torch's function of this name writes into its first argument."""
    if name.endswith("__"):
        return name in _IN_PLACE_OPERATORS
    return name.endswith("_") and name != "requires_grad_"


def _differs(tensor: Tensor, original: Tensor) -> bool:
    if type(original) is not Tensor or original.is_meta:
        return False
    if tensor.dtype != original.dtype or tensor.device != original.device:
        return True
    return not torch.equal(tensor.data, original)


def _point_at_copies(pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Point the first tensor of each pair at a new copy of the second."""
    copies = _copy_together([original for _, original in pairs])
    for (tensor, _), copy in zip(pairs, copies, strict=True):
        _point_at(tensor, copy)


def _point_at(tensor: Tensor, data: Tensor) -> None:
    if not tensor.is_leaf and not tensor._is_view():  # "total += loss" has given it a graph
        tensor.detach_()
    tensor.data = data


def _copy_together(tensors: list[Tensor]) -> list[Tensor]:
    """Copy tensors. Those that share memory, as a cuDNN RNN's weights do, get copies that do."""
    by_storage = defaultdict(list)
    for tensor in tensors:
        if type(tensor) is Tensor and tensor.numel() and not tensor.is_quantized:
            by_storage[tensor.device, tensor.untyped_storage().data_ptr()].append(tensor)
    copies = {}
    for views in by_storage.values():
        if len(views) == 1:
            continue
        storage = views[0].untyped_storage()
        # A few views of something much larger, such as a data set, are copied on their own.
        if storage.nbytes() > 2 * sum(view.nbytes for view in views):
            continue
        storage = storage.clone()
        for view in views:
            copy = view.new_empty(0)
            copies[id(view)] = copy.set_(storage, view.storage_offset(), view.shape, view.stride())
    return [copies[id(tensor)] if id(tensor) in copies else tensor.clone() for tensor in tensors]
