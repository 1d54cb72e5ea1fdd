"""What a module was called with, as arrays."""

import sys
import zlib
from collections.abc import Hashable, Iterator
from enum import Enum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from gradgap._trees import SCALARS, leaves

Array = NDArray[Any]
Inputs = dict[Hashable, Any]
"""Tensors and arrays, by their place among the arguments."""

_OPTIONS = (type(None), torch.dtype, torch.device, Enum, slice)
_MASKED = -1e30


class Unreadable(Exception):
    """Why a module's inputs cannot be compared."""


def gather(args: tuple[Any, ...], options: dict[str, Any]) -> Inputs:
    found: Inputs = {}
    for name, argument in (*enumerate(args), *options.items()):
        own = [argument] if isinstance(argument, torch.Tensor) else leaves(argument)
        for place, leaf in enumerate(own):
            if not (isinstance(leaf, _OPTIONS) or callable(leaf)):
                found[name, place] = _array(leaf)
    return found


def features(module: nn.Module) -> int | None:
    """For a layer that treats each position on its own: the dimensions that one position fills."""
    forward = type(module).forward if not isinstance(module, torch.jit.ScriptModule) else None
    if forward is nn.Embedding.forward:
        return 0
    if forward is nn.Linear.forward or forward is _gpt2_linear():
        return 1
    if forward in (nn.LayerNorm.forward, nn.RMSNorm.forward):
        return len(module.normalized_shape)  # type: ignore[arg-type]
    return None


def _gpt2_linear() -> Any:
    """The forward of transformers' ``Conv1D``, which is a linear layer with a transposed weight."""
    layer = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    return layer.forward


def by_row(value: Any, axis: int | None) -> Array:
    """Rows × what each row would give in a batch of its own. With no axis, there is one row."""
    array = _on_host(value) if isinstance(value, torch.Tensor) else value
    return array[None] if axis is None else np.moveaxis(np.expand_dims(array, axis + 1), axis, 0)


def parts(values: Array) -> Iterator[tuple[str, Array]]:
    """Integers are ids, which are the same or not. Bytes are pixels, and count as numbers."""
    if values.dtype.kind in "iu" and values.dtype != np.uint8:
        yield "ids", values.astype(np.int64)
        return
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if not values.max() < np.inf:
        raise Unreadable("its input holds NaN or infinity")
    if values.min() < _MASKED:  # an additive attention mask
        masked = values < _MASKED
        yield "masked", masked.astype(np.float32)
        values = np.where(masked, 0, values)
    yield "numbers", values


def _array(leaf: Any) -> Any:
    if isinstance(leaf, PackedSequence):
        return pad_packed_sequence(leaf, batch_first=True)[0]
    if isinstance(leaf, torch.Tensor):
        if leaf.is_nested:
            return torch.nested.to_padded_tensor(leaf, 0)
        return leaf
    if isinstance(leaf, (*SCALARS, np.ndarray, list, tuple)):
        array = np.asarray(leaf)
        if array.dtype.kind in "biufc":
            return array
        if all(isinstance(item, SCALARS) for item in array.flat):
            ids = [zlib.crc32(ascii(str(item)).encode()) for item in array.flat]
            return np.array(ids, dtype=np.int64).reshape(array.shape)
    raise Unreadable(f"it is given a {type(leaf).__name__}, which cannot be compared")


def _on_host(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.itemsize < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    return tensor.numpy(force=True)
