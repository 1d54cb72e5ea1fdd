"""A data set, packed to travel by value."""

import io
import math
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 16


class Parcel:
    """Only bytes to Dask, so data that cannot be unpickled fails its task and not a connection."""

    def __init__(self, outline: bytes, buffers: list[NDArray[Any]]) -> None:
        self._outline = outline
        self._buffers = [_aligned(each) for each in buffers]

    @classmethod
    def pack(cls, data: Any) -> "Parcel":
        """Contiguous arrays are not copied."""
        outline = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        _Pickler(outline, protocol=5, buffer_callback=buffers.append).dump(data)
        return cls(outline.getvalue(), [_as_words(each) for each in buffers])

    def unpack(self) -> Any:
        return pickle.loads(self._outline, buffers=[each.data for each in self._buffers])

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self._outline, self._buffers)

    def __sizeof__(self) -> int:
        """Dask manages a worker's memory by this."""
        return len(self._outline) + sum(each.nbytes for each in self._buffers)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # numpy copies a subclass of ndarray into the pickle, and so into memory.
        if isinstance(value, np.memmap):
            return np.asarray(value).__reduce_ex__(5)
        return NotImplemented


def _as_words(buffer: pickle.PickleBuffer) -> NDArray[Any]:
    width = math.gcd(memoryview(buffer).itemsize, 8)
    return np.frombuffer(buffer.raw(), f"u{width}")


def _aligned(words: NDArray[Any]) -> NDArray[Any]:
    """Dask delivers buffers at any offset into a message, but compiled code assumes alignment.

    Single bytes need none, which spares images a copy.
    """
    return words.copy() if words.itemsize > 1 and words.ctypes.data % _ALIGNMENT else words
