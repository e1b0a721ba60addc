"""Running CUDA code on a CPU, so that machines without a GPU test it too.

Tensors stay on the CPU, and their storages are tagged with a GPU's index. As on a real GPU, it is
an error to mix devices, to convert a GPU tensor to NumPy, to use a generator of another device, or
to synchronize with the host during graph capture. A captured graph runs nothing until it is
replayed, and a replay repeats the recorded operators without running the Python code around them.

This says nothing about kernels, streams, mixed precision, compilation or speed.
"""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from plantflow.runtime import gpu_check

CPU = torch.device("cpu")
_HOST_READS = {"tolist", "numpy", "__array__", "__format__", "__repr__"}
_CROSS_DEVICE_FUNCTIONS = {"copy_", "data", "_has_compatible_shallow_copy_type"}
_UNCAPTURABLE_TAGS = {torch.Tag.data_dependent_output, torch.Tag.nondeterministic_seeded}


class _ThreadState(threading.local):
    gpu_index = 0
    stream = None
    is_capturing = False


_thread = _ThreadState()


def _list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _get_device(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "simulated_device", tensor.device)


def _resolve_device(device):
    device = torch.device(device)
    is_current_gpu = device.type == "cuda" and device.index is None
    return torch.device("cuda", _thread.gpu_index) if is_current_gpu else device


def _tag_tensors(tree, device):
    for tensor in _list_tensors(tree) if device.type == "cuda" else ():
        tensor.untyped_storage().simulated_device = device
    return tree


def _reject_during_capture(operation):
    if _thread.is_capturing:
        raise RuntimeError(f"{operation} is not permitted when stream is capturing")


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.simulated_device = _resolve_device(device)

    @property
    def device(self):
        return self.simulated_device


class _DeviceMode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            name = function.__self__.__name__
        if name in ("device", "is_cuda", "is_cpu") and _list_tensors(args):
            device = _get_device(args[0])
            return device if name == "device" else device.type == name.removeprefix("is_")
        if name in ("to", "cpu"):
            return self._move_tensor(*args, **(kwargs if name == "to" else {"device": CPU}))
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name in _CROSS_DEVICE_FUNCTIONS:
            if len(set(map(_get_device, _list_tensors(args)))) > 1:
                _reject_during_capture("A copy between devices")
            return function(*args, **kwargs)

        device = self._get_common_device(name, args, kwargs)
        if kwargs.get("device") is not None:
            device = _resolve_device(kwargs["device"])
            kwargs["device"] = CPU if device.type == "cuda" else device
        if (generator := kwargs.get("generator")) and generator.device.type != device.type:
            raise RuntimeError(f"Expected a '{device.type}' device type for generator")
        if device.type == "cuda" and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {device} device type tensor to numpy")
        if device.type == "cuda" and name in (*_HOST_READS, "tensor", "as_tensor"):
            _reject_during_capture(name)
        return _tag_tensors(function(*args, **kwargs), device)

    def _get_common_device(self, name, args, kwargs):
        tensors = _list_tensors((args, kwargs))
        # A CPU scalar goes with any device, and CPU indices go with a GPU tensor.
        devices = {_get_device(t) for t in tensors if t.ndim or _get_device(t) != CPU}
        if name in ("__getitem__", "__setitem__") and _get_device(args[0]) != CPU:
            devices -= set(map(_get_device, _list_tensors(args[1]))) & {CPU}
            devices |= {_get_device(value) for value in _list_tensors(args[2:]) if value.ndim}
        if len(devices) > 1:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device: {devices}")
        return devices.pop() if devices else CPU

    def _move_tensor(self, tensor, *args, copy=False, **kwargs):
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        source = _get_device(tensor)
        target = _get_device(args[0]) if _list_tensors(args) else _resolve_device(device or source)
        if target != source:
            _reject_during_capture("A copy between devices")
        memory_format = memory_format or torch.preserve_format
        real_device = CPU if target.type == "cuda" else target
        copy = copy or target != source
        return _tag_tensors(
            tensor.to(real_device, dtype, copy=copy, memory_format=memory_format), target
        )


class _Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.backups = [], {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            call = args, kwargs or {}
            has_mask = any(t.dtype == torch.bool for t in _list_tensors(args[1:]))
            has_dynamic_shape = torch.Tag.dynamic_output_shape in operator.tags and (
                has_mask or operator is not torch.ops.aten.index.Tensor
            )
            is_attention = "attention" in operator.name()  # tagged as random for its dropout
            if has_dynamic_shape or (_UNCAPTURABLE_TAGS & set(operator.tags) and not is_attention):
                _reject_during_capture(operator)
            for storage in (tensor.untyped_storage() for tensor in _list_tensors(call)):
                if storage not in self.backups:
                    self.backups[storage] = storage.clone()
            output = operator(*args, **call[1])
            if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
                aliases = tree_map_only(torch.Tensor, torch.Tensor.detach, (call, output))
                self.calls.append((operator, *aliases))
            return output

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operator, (args, kwargs), output in self.calls:
                results = _list_tensors(operator(*args, **kwargs))
                for target, result in zip(_list_tensors(output), results, strict=True):
                    target.copy_(result)


@contextmanager
def _capture_graph(graph, stream, capture_error_mode):
    if stream is None:
        raise RuntimeError("CUDA graphs must be captured on a non-default stream")
    _thread.is_capturing = True
    try:
        with graph:
            yield
    finally:
        _thread.is_capturing = False
        with torch._C.DisableTorchFunction():
            while graph.backups:
                storage, backup = graph.backups.popitem()
                storage.copy_(backup)


@contextmanager
def simulate_cuda(monkeypatch, gpu_count=2):
    replacements = {
        "init": lambda: None,
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_bf16_supported": lambda **_: True,
        "is_current_stream_capturing": lambda: _thread.is_capturing,
        "device_count": lambda: gpu_count,
        "get_device_name": lambda index: "Simulated GPU",
        "get_device_properties": lambda index: SimpleNamespace(uuid=index),
        "set_device": lambda index: setattr(_thread, "gpu_index", index),
        "Stream": lambda index: object(),
        "set_stream": lambda stream: setattr(_thread, "stream", stream),
        "current_stream": lambda: _thread.stream,
        "synchronize": lambda: _reject_during_capture("synchronize"),
        "mem_get_info": lambda index: (2**33, 2**33),
        "memory_reserved": lambda index: 0,
        "memory_allocated": lambda index: 0,
        "max_memory_allocated": lambda device: 2**28,
        "reset_peak_memory_stats": lambda device: None,
        "CUDAGraph": _Graph,
        "graph": _capture_graph,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    stream = SimpleNamespace(is_capturing=lambda: _thread.is_capturing)
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda: stream)
    monkeypatch.setattr(torch, "Generator", _Generator)
    monkeypatch.setattr(gpu_check, "has_nvidia_card", lambda: True)

    group_tensors, run_thread = torch._C._group_tensors_by_device_and_dtype, threading.Thread.run
    export = torch.onnx.export

    def group_by_simulated_device(tensor_lists, with_indices):
        groups = group_tensors(tensor_lists, with_indices).items()
        return {(_get_device(group[0][0][0]), dtype): group for (_, dtype), group in groups}

    def export_without_simulation(module, *args, **kwargs):
        assert all(parameter.is_cpu for parameter in module.parameters())
        with _pop_mode_temporarily(), monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            return export(module, *args, **kwargs)

    def run_thread_in_mode(thread):
        with _DeviceMode():
            run_thread(thread)

    monkeypatch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group_by_simulated_device)
    monkeypatch.setattr(torch.onnx, "export", export_without_simulation)
    monkeypatch.setattr(threading.Thread, "run", run_thread_in_mode)
    with _DeviceMode():
        yield
