"""A second device that is the CPU in disguise, and notes what CUDA would refuse. It cannot be uninstalled.

Its tensors are plain ones, in memory that a CPU storage owns. Each operation checks where its arguments are, and then
runs the CPU's kernel on that memory. torch itself refuses `.numpy()`.
"""

import traceback
from functools import partial, partialmethod

import torch
from torch import Tensor
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "pretend"
MIXES = []
"""What CUDA would have refused, and where. An exception might be caught, and in a backward pass would abort torch."""

_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_SET = torch.ops.aten.set_.source_Storage_storage_offset
_COPIES = ("copy_", "_foreach_copy_")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
# Beside the elementwise operations, these read a CPU tensor of no dimensions as a number.
_TAKE_NUMBERS = ("fill", "masked_fill", "index_fill", "index_put", "_index_put_impl_", "_foreach_")


def _storage_over(host):
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), torch.device(NAME, 0), host.nbytes())
    storage.host = host
    return storage


def _point_at(tensor, host):
    storage = _storage_over(host.untyped_storage())
    return _SET.redispatch(_CPU_KERNEL, tensor, storage, host.storage_offset(), host.shape, host.stride())


def _on_device(value):
    if isinstance(value, Tensor):
        return _point_at(torch._C._acc.create_empty_tensor((0,), value.dtype), value)
    return type(value)(map(_on_device, value)) if isinstance(value, list | tuple) else value


def _host_of(tensor):
    host = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return host.set_(tensor.untyped_storage().host, tensor.storage_offset(), tensor.shape, tensor.stride())


def _may_be_on_the_cpu(op, argument, tensor):
    name = op._opname
    if name in _COPIES or (name in _INDEXING and argument.name == "indices"):
        return True
    if any(each.name == "device" for each in op._schema.arguments):  # as in `to` and `zeros_like`
        return True
    is_number = not (tensor.dim() or argument.is_write)
    return is_number and (torch.Tag.pointwise in op.tags or name.startswith(_TAKE_NUMBERS))


def _note_mix(op, argument):
    callers = [frame for frame in traceback.extract_stack() if frame.filename != __file__]
    where = "".join(traceback.format_list(callers[-8:]))
    MIXES.append(f"{op} mixes devices: its `{argument.name}` is on the CPU.\n{where}")


def _checked_on_host(op, argument, value):
    if isinstance(value, Tensor):
        if not value.is_cpu:
            return _host_of(value)
        if not _may_be_on_the_cpu(op, argument, value):
            _note_mix(op, argument)
    elif isinstance(value, list | tuple):
        return [_checked_on_host(op, argument, each) for each in value]
    elif isinstance(value, torch.device):
        return torch.device("cpu")
    elif argument.name == "generator" and value is not None:  # this device has none of its own
        _note_mix(op, argument)
    return value


def _run(op, arguments, *args, **kwargs):
    given = dict(zip(arguments, args, strict=False)) | kwargs
    hosted = {name: _checked_on_host(op, arguments[name], value) for name, value in given.items()}
    result = op(*list(hosted.values())[: len(args)], **{name: hosted[name] for name in kwargs})
    written = [name for name in given if arguments[name].is_write]
    for name in written:
        if arguments[name].is_out and isinstance(given[name], Tensor) and not given[name].is_cpu:
            _point_at(given[name], hosted[name])  # the kernel may have resized it
    if written and result is not None and op._schema.returns[0].is_write:
        return given[written[0]] if len(written) == 1 else tuple(given[name] for name in written)
    return result if kwargs.get("device") == torch.device("cpu") else _on_device(result)


def _resize(tensor, *args, **kwargs):
    return _point_at(tensor, _host_of(tensor).resize_(*args, **kwargs))


def _register_kernels(library):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, name = full_name.partition("::")
        if space != "aten" or has_kernel(full_name, "CompositeImplicitAutograd"):
            continue
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        if name == "resize_":
            library.impl(name, _resize, "PrivateUse1")
        elif not (op.is_view or torch.Tag.inplace_view in op.tags or packet in ("set_", "is_set_to")):
            library.impl(name, partial(_run, op, {each.name: each for each in op._schema.arguments}), "PrivateUse1")
        elif has_kernel(full_name, "CPU"):  # it has to do with sizes and strides alone, on any device
            library.impl(name, partial(op.redispatch, _CPU_KERNEL), "PrivateUse1")
    # As between the CPU and CUDA, `Module.to` then keeps each parameter, and so those that are tied.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl("_has_compatible_shallow_copy_type", lambda tensor, other: True, key)


def _cloned(storage, clone):
    return _storage_over(clone(storage.host)) if storage.device.type == NAME else clone(storage)


def _loaded(host, location):
    return _storage_over(host) if location.startswith(NAME) else None


class _Module(_DummyBackendModule):
    """`torch.pretend`. Its random stream is the CPU's."""

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


def install():
    """From now on it is the machine's accelerator. No backward pass may have been made before."""
    module = _Module()
    _setup_privateuseone_for_python_backend(NAME, module)
    module.library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does
    _register_kernels(module.library)
    # These three would ask for an allocator, which Python cannot give.
    torch.accelerator.empty_cache = lambda: None
    torch.UntypedStorage.clone = partialmethod(_cloned, torch.UntypedStorage.clone)
    torch.serialization.register_package(0, lambda storage: None, _loaded)
