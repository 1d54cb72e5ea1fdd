import pickle
import sys

import numpy as np

from gradgap._paper.jobs.cluster.parcel import Parcel

from jobs.errands import Mapped


def test_a_mapped_file_is_packed_without_a_copy_and_weighed_in_full(tmp_path):
    mapped = Mapped.of(np.arange(10_000.0), tmp_path / "a.npy")()
    parcel = Parcel.pack({"images": mapped})
    assert np.shares_memory(parcel.unpack()["images"], mapped)
    assert sys.getsizeof(parcel) > mapped.nbytes


def test_arrays_arrive_equal_and_aligned_from_any_offset():
    grid = np.arange(12.0).reshape(3, 4)
    frozen = grid.copy()
    frozen.flags.writeable = False
    sent, buffers = [grid, grid.T, grid[:, ::2], grid[:0], grid > 5, grid.astype("U3"), frozen], []
    message = pickle.dumps(Parcel.pack(sent), protocol=5, buffer_callback=buffers.append)
    shifted = [memoryview(bytearray(1) + each.raw())[1:] for each in buffers]
    arrived = pickle.loads(message, buffers=shifted).unpack()
    for before, after in zip(sent, arrived, strict=True):
        np.testing.assert_array_equal(after, before, strict=True)
        assert after.flags.aligned
        assert after.flags.writeable == before.flags.writeable


def test_images_are_not_copied_on_arrival():
    buffers = []
    parcel = Parcel.pack(np.arange(9, dtype=np.uint8))
    message = pickle.dumps(parcel, protocol=5, buffer_callback=buffers.append)
    received = memoryview(bytearray(1) + buffers[0].raw())[1:]
    assert np.shares_memory(pickle.loads(message, buffers=[received]).unpack(), received)
