"""A device that needs no GPU: PyTorch's ``privateuse1`` back end, over the host's memory.

Its tensors are plain ones, and each operation runs the CPU's kernel on the same bytes. Like a GPU,
it refuses to mix devices, has a generator of its own and can run out of memory. On request it has
no float64, like Apple's. It has no sparse tensors.

``install`` cannot be undone, so it is for a process of its own.
"""

import math
import weakref
from contextlib import contextmanager
from functools import partial

import torch
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

NAME = "second"

aten = torch.ops.aten
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_libraries = []


class Backend(_DummyBackendModule):
    """What ``torch.second`` is, as ``torch.cuda`` is for CUDA. Sizes are in bytes."""

    def __init__(self):
        self.generator = torch.Generator()
        self.used = 0
        self.reset()

    def reset(self):
        self.float64, self.capacity = True, math.inf
        self.peak, self.sent, self.copies = self.used, 0, 0
        """``sent`` and ``copies`` count what goes to the host."""

    def take(self, size):
        if self.used + size > self.capacity:
            raise torch.OutOfMemoryError(f"{NAME} out of memory. Tried to allocate {size} bytes.")
        self.used += size
        self.peak = max(self.peak, self.used)

    def give_back(self, size):
        self.used -= size

    def get_rng_state(self, device=None):
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)

    def manual_seed(self, seed):
        self.generator.manual_seed(seed)

    manual_seed_all = manual_seed

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


backend = Backend()


def install():
    _setup_privateuseone_for_python_backend(NAME, backend)
    rest, own = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([rest, own])
    rest.fallback(_run, "PrivateUse1")
    # These only describe memory, so the CPU's kernels serve as they are.
    for op in (aten.as_strided, aten.view, aten._reshape_alias, aten.unfold):
        own.impl(op.default, partial(op.default.redispatch, _CPU), "PrivateUse1")
    for op in (aten.view_as_real, aten.view_as_complex):
        own.impl(op.default, partial(op.default.redispatch, _CPU), "PrivateUse1")
    for op in (aten.convolution, aten.convolution_backward, aten.native_layer_norm):
        own.impl(op.default, partial(_run, op.default), "PrivateUse1")
    own.impl(aten.set_.source_Storage_storage_offset, _point, "PrivateUse1")
    own.impl(aten.copy_.default, _copy, "PrivateUse1")
    own.impl(aten._thnn_fused_lstm_cell.default, _lstm_cell, "AutogradPrivateUse1")
    own.impl(aten._thnn_fused_gru_cell.default, _gru_cell, "AutogradPrivateUse1")
    _stand_in_for_what_needs_cpp()
    # Else model.to() makes new parameters for this back end, and so unties tied ones.
    torch.__future__.set_swap_module_params_on_conversion(True)


def _stand_in_for_what_needs_cpp():
    """Python can give a back end neither an allocator nor a class of generators."""
    clone, real = torch.UntypedStorage.clone, torch.Generator

    def cloned(storage):
        return _owning(clone(storage.memory)) if storage.device.type == NAME else clone(storage)

    class Alike(type(real)):
        def __instancecheck__(cls, instance):
            return isinstance(instance, real)

    class Generator(real, metaclass=Alike):
        def __new__(cls, device="cpu"):
            return real()

    torch.UntypedStorage.clone, torch.Generator = cloned, Generator


def _owning(memory):
    """A storage on the device that keeps this one of the host's alive."""
    size = memory.nbytes()
    backend.take(size)
    device = torch.device(NAME, 0)
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), device, size)
    storage.memory = memory
    weakref.finalize(storage, backend.give_back, size)
    return storage


def _point(tensor, storage, offset, shape, strides=()):
    op = aten.set_.source_Storage_storage_offset
    with torch._C._AutoDispatchBelowADInplaceOrView():
        return op.redispatch(_CPU, tensor, storage, offset, shape, strides)


def _layout(tensor):
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _on_device(host):
    _require_type(host.dtype)
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype)
    return _point(tensor, _owning(host.untyped_storage()), *_layout(host))


def _on_host(tensor):
    """The same memory, as the CPU's kernels take it."""
    if tensor.is_cpu:
        return tensor
    host = torch.empty(0, dtype=tensor.dtype, device="cpu")
    host.set_(tensor.untyped_storage().memory, *_layout(tensor))
    torch._C._set_conj(host, tensor.is_conj())
    torch._C._set_neg(host, tensor.is_neg())
    return host


def _require_type(dtype):
    if dtype in (torch.float64, torch.complex128) and not backend.float64:
        raise TypeError(f"Cannot convert a {NAME} Tensor to float64, which that device lacks.")


def _each_tensor(change, value):
    if isinstance(value, list | tuple):
        return type(value)([_each_tensor(change, item) for item in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _require_one_device(op, arguments):
    """As on CUDA, a single number and the indices in ``x[indices]`` may lie on the host."""

    def check(tensor):
        if tensor.is_cpu and tensor.ndim:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{NAME}:0 and cpu! (in {op})"
            )

    if op._opname in ("index", "index_put_", "_index_put_impl_"):
        del arguments[1]
    _each_tensor(check, arguments)


@contextmanager
def _own_generator(op):
    if torch.Tag.nondeterministic_seeded not in op.tags:
        yield
        return
    before = torch.get_rng_state()
    torch.set_rng_state(backend.generator.get_state())
    try:
        yield
    finally:
        backend.generator.set_state(torch.get_rng_state())
        torch.set_rng_state(before)


def _run(op, *args, **options):
    _require_one_device(op, [*args, *options.values()])
    given = {}

    def lent(tensor):
        host = _on_host(tensor)
        given[id(host)] = tensor, host
        return host

    def returned(host):
        if id(host) not in given:
            return _on_device(host)
        tensor, _ = given[id(host)]
        if _layout(tensor) != _layout(host):  # an output that the kernel has resized
            _point(tensor, _owning(host.untyped_storage()), *_layout(host))
        return tensor

    args = _each_tensor(lent, args)
    options = {name: _each_tensor(lent, value) for name, value in options.items()}
    if "device" in options:
        options["device"] = "cpu"
    with _own_generator(op), torch.no_grad():
        result = op(*args, **options)
    return _each_tensor(returned, result)


def _copy(target, source, non_blocking=False):
    if target.is_cpu:
        backend.sent += source.nbytes
        backend.copies += 1
    with torch.no_grad():
        _on_host(target).copy_(_on_host(source))
    return target


def _lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    """PyTorch asks every device but the CPU for this as one operation."""
    gates = from_input + from_hidden
    if input_bias is not None:
        gates = gates + input_bias + hidden_bias
    enter, forget, candidate, leave = gates.chunk(4, dim=1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(from_input, from_hidden, hidden, input_bias=None, hidden_bias=None):
    if input_bias is not None:
        from_input, from_hidden = from_input + input_bias, from_hidden + hidden_bias
    ours, theirs = from_input.chunk(3, dim=1), from_hidden.chunk(3, dim=1)
    reset, update = ((ours[gate] + theirs[gate]).sigmoid() for gate in (0, 1))
    candidate = (ours[2] + reset * theirs[2]).tanh()
    return candidate + update * (hidden - candidate), from_input
