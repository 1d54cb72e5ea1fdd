"""Reads the arguments of a module's ``forward`` as arrays."""

import sys
import zlib
from collections.abc import Hashable
from enum import Enum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from gradgap._report import structure as words
from gradgap._trees import SCALARS, leaves

Array = NDArray[Any]
Arguments = dict[Hashable, Any]
"""The tensors and arrays of one call, by their place among its arguments."""

_NOT_DATA = (type(None), torch.dtype, torch.device, Enum, slice)

_MASKED = -1e30
"""A value below this is the minus infinity of an additive attention mask."""


class IncomparableInput(Exception):
    """A module's input cannot be compared with others. The message says why."""


def read_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Return the data in a call's arguments, however nested. Functions and dtypes are left out."""
    arguments: Arguments = {}
    for name, argument in [*enumerate(args), *kwargs.items()]:
        is_tensor = isinstance(argument, torch.Tensor)  # the usual case, which needs no search
        for position, leaf in enumerate([argument] if is_tensor else leaves(argument)):
            if not isinstance(leaf, _NOT_DATA) and not callable(leaf):
                arguments[name, position] = _as_tensor_or_array(leaf)
    return arguments


def feature_dimensions(module: nn.Module) -> int | None:
    """Return how many last dimensions one position fills, if the module treats each on its own.

    For any other module the result is ``None``, and a row's whole input is compared.
    """
    if isinstance(module, torch.jit.ScriptModule):
        return None
    forward = type(module).forward
    if forward is nn.Embedding.forward:
        return 0
    # The Conv1D of transformers is a linear layer with a transposed weight.
    gpt2_linear = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    if forward in (nn.Linear.forward, gpt2_linear.forward):
        return 1
    if forward in (nn.LayerNorm.forward, nn.RMSNorm.forward):
        return len(module.normalized_shape)  # type: ignore[arg-type]
    return None


def split_by_row(value: Any, row_axis: int | None) -> Array:
    """Return an array whose i-th entry is what the argument would be in a batch of row i alone.

    If the argument has no axis of rows, there is a single entry.
    """
    array = _as_numpy(value) if isinstance(value, torch.Tensor) else value
    if row_axis is None:
        return np.expand_dims(array, 0)
    return np.moveaxis(np.expand_dims(array, row_axis + 1), row_axis, 0)


def split_by_kind(values: Array) -> dict[str, Array]:
    """Return the values as ``"ids"`` or ``"numbers"``. A mask also gives ``"masked"`` flags.

    Integers are ids, which are either the same or different. Bytes are pixels, and so numbers.
    """
    if values.dtype.kind in "iu" and values.dtype != np.uint8:
        return {"ids": values.astype(np.int64)}
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if not values.max() < np.inf:
        raise IncomparableInput(words.INPUT_NOT_FINITE)
    if values.min() < _MASKED:
        masked = values < _MASKED
        return {"masked": masked.astype(np.float32), "numbers": np.where(masked, 0, values)}
    return {"numbers": values}


def _as_tensor_or_array(leaf: Any) -> Any:
    if isinstance(leaf, PackedSequence):
        padded, _ = pad_packed_sequence(leaf, batch_first=True)
        return padded
    if isinstance(leaf, torch.Tensor):
        if leaf.is_nested:
            return torch.nested.to_padded_tensor(leaf, 0)
        return leaf
    if isinstance(leaf, (*SCALARS, np.ndarray, list, tuple)):
        array = np.asarray(leaf)
        if array.dtype.kind in "biufc":
            return array
        if all(isinstance(item, SCALARS) for item in array.flat):  # such as words
            ids = [zlib.crc32(ascii(str(item)).encode()) for item in array.flat]
            return np.array(ids, dtype=np.int64).reshape(array.shape)
    raise IncomparableInput(words.incomparable_type(leaf))


def _as_numpy(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.itemsize < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    return tensor.numpy(force=True)
