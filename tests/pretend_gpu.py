"""Two pretend CUDA GPUs, so that the code for CUDA runs on any machine.

Every tensor really lives on the CPU. One that is "on a GPU" has a note on its storage, which its views share.
The pretend GPUs refuse what real ones refuse: mixing devices, NumPy on their tensors, and waiting for a result while a
CUDA graph is recorded. So they check placement and logic. They say nothing of real kernels, streams, NCCL or speed,
and autocast follows its rules for the CPU.
"""

import importlib
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

CPU = torch.device("cpu")
# Operators whose result, or its shape, the host has to wait for
WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2"}
# Operators that accept indices from the CPU, as their second argument
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class GpuError(RuntimeError):
    """A real GPU would have raised an error here."""


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        return tensors_in(list(value.values()))
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def device_of(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "pretend_device", CPU)


def put_on(device, value):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(value):
            tensor.untyped_storage().pretend_device = device
    return value


class Machine:
    """The state of the pretend GPUs."""

    def __init__(self):
        self.current = 0  # the GPU that a bare "cuda" means
        self.waits = []  # each occasion on which the host waited for a GPU
        self.graph = None  # the graph that is being recorded
        self.destination = None  # during a transfer, the device that it goes to
        self.backward_device = None  # during a backward pass, the loss's device
        self.capture_stream = None  # torch keeps one for all GPUs

    def new_stream(self):
        return mock.Mock(index=self.current)

    def resolve(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type == "cuda" and (device.index or 0) > 1:
            raise GpuError("invalid device ordinal")
        return torch.device("cuda", self.current) if device.type == "cuda" and device.index is None else device

    def wait(self, reason):
        if self.graph is not None:
            raise GpuError(f"{reason} waits for the GPU, which is not permitted while a graph is recorded")
        self.waits.append(reason)

    def set_device(self, device):
        self.current = self.resolve(device).index

    @contextmanager
    def setting(self, name, value):
        with mock.patch.object(self, name, value):
            yield

    @contextmanager
    def recording(self, graph, pool=None, stream=None):
        if stream is None:
            self.capture_stream = self.capture_stream or self.new_stream()
        if (stream or self.capture_stream).index != self.current:
            raise GpuError("the stream of the recording is of another GPU")
        with self.setting("graph", graph):
            yield
        graph.undo()


class Graph:
    """A CUDA graph: a list of operators, with the very tensors and Python numbers that they were recorded with."""

    def __init__(self):
        self.calls = []
        self.overwritten = []  # tensors that recording wrote to, each with its earlier values

    def record(self, operator, args, kwargs):
        names = [argument.name for argument in operator._schema.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        for argument in operator._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(tensor.data, tensor.clone()) for tensor in tensors_in(given.get(argument.name))]
        result = operator(*args, **kwargs)
        if not operator.is_view:
            self.calls.append((operator, args, kwargs, result))
        return result

    def undo(self):
        """Recording on a real GPU computes nothing, so the weights must be as before, and the results unusable."""
        with _disable_current_modes():
            for tensor, earlier in reversed(self.overwritten):
                tensor.copy_(earlier)
            for operator, _, _, result in self.calls:
                for tensor in tensors_in(result):
                    if tensor.is_floating_point() and not operator._schema.is_mutable:
                        tensor.data.fill_(torch.nan)
        self.overwritten.clear()

    @torch.no_grad()
    def replay(self):
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for operator, args, kwargs, result in self.calls:
                fresh = operator(*args, **kwargs)
                for recorded, values in zip(tensors_in(result), tensors_in(fresh), strict=True):
                    recorded.data.copy_(values)


class Operators(TorchDispatchMode):
    """Sees every operator, also those of the backward pass and the optimizer, and decides where it runs."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            device = self.machine.destination or self.choose_device(operator, args, kwargs)
            if device.type != "cuda":  # a graph does not record what the CPU does
                return operator(*args, **kwargs)
            if self.machine.graph is not None:
                return put_on(device, self.machine.graph.record(operator, args, kwargs))
            return put_on(device, operator(*args, **kwargs))

    def choose_device(self, operator, args, kwargs):
        name, operands = operator.overloadpacket.__name__, tensors_in([args, kwargs])
        if not operands:  # autograd makes its zeros in C++, which knows only the true device
            return self.machine.backward_device or CPU
        gpus = {device_of(tensor) for tensor in operands} - {CPU}
        if not gpus or operator.namespace != "aten":
            return CPU
        if name == "copy_":
            if device_of(args[0]) != device_of(args[1]):
                self.machine.wait("a copy between devices")
            return device_of(args[0])
        if self.machine.backward_device and "out" in kwargs:  # so does DistributedDataParallel with its buckets
            put_on(self.machine.backward_device, kwargs["out"])
        if name in WAITING:
            self.machine.wait(name)
        if name in INDEXING and device_of(args[0]) != CPU:
            if any(device_of(index) == CPU or index.dtype == torch.bool for index in tensors_in(args[1])):
                self.machine.wait("indexing with a mask or from the CPU")
            operands = tensors_in([args[0], args[2:]])
        # A single number on the CPU may be read by a GPU's operator, but not written to.
        written = tensors_in(args[0]) if operator._schema.is_mutable else []
        devices = gpus | {device_of(tensor) for tensor in [*written, *(t for t in operands if t.dim() > 0)]}
        if len(devices) > 1:
            raise GpuError(f"{name} expected all tensors to be on the same device, but found {devices}")
        return devices.pop()


class PythonCalls(TorchFunctionMode):
    """Sees the calls that Python code makes, and answers those that name a device or ask for one."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self.move(function, *args, **kwargs)
        if kwargs.get("device") is not None and function is not torch._C._nn._parse_to:
            return self.create(function, args, kwargs)
        if function is Tensor.pin_memory:
            if device_of(args[0]) != CPU:
                raise GpuError("only a tensor on the CPU can be pinned")
            return args[0].clone()
        if function in ASKING and (device := device_of(args[0])) != CPU:
            if function in (Tensor.numpy, Tensor.__array__):
                raise GpuError(f"cannot convert a tensor on {device} to NumPy")
            if function is Tensor.tolist:
                self.machine.wait("tolist")
                return args[0].tolist()
            if function is Tensor.backward:
                with self.machine.setting("backward_device", device):
                    return function(*args, **kwargs)
            return {"device": device, "is_cuda": True, "is_cpu": False}[function.__self__.__name__]
        return function(*args, **kwargs)

    def create(self, function, args, kwargs):
        device = self.machine.resolve(kwargs["device"])
        if device.type == "meta":
            return function(*args, **kwargs)
        if device.type == "cuda" and function in (torch.tensor, torch.as_tensor):
            self.machine.wait("making a tensor from Python's numbers")
        with self.machine.setting("destination", device):
            return put_on(device, function(*args, **kwargs | {"device": CPU}))

    def move(self, function, tensor, *args, copy=False, **kwargs):
        if function is not Tensor.to:
            args = args or (function.__name__,)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = device_of(args[0])
        device = self.machine.resolve(device or device_of(tensor))
        if device.type == "meta":
            return tensor.to(device, dtype)
        if device == device_of(tensor):
            return tensor.to(dtype or tensor.dtype, copy=copy)
        if not non_blocking or self.machine.graph is not None:
            self.machine.wait("a transfer")
        with self.machine.setting("destination", device):
            return tensor.to(dtype or tensor.dtype, copy=True)


# The calls whose answer differs for a tensor on a GPU
ASKING = {Tensor.device.__get__, Tensor.is_cuda.__get__, Tensor.is_cpu.__get__}
ASKING |= {Tensor.numpy, Tensor.__array__, Tensor.tolist, Tensor.backward}


def _stand_ins(machine):
    """What takes the place of each function that needs the CUDA driver."""
    autocast, join = torch.autocast.__init__, torch.distributed.init_process_group
    group = torch._C._group_tensors_by_device_and_dtype

    def group_by_pretend_device(*args):
        return {(device_of(found[0][0][0]), dtype): found for (_, dtype), found in group(*args).items()}

    return {
        "cuda.is_available": lambda: True,
        "cuda.device_count": lambda: 2,
        "cuda.get_device_name": lambda device=None: "pretend GPU",
        "cuda.get_device_capability": lambda device=None: (8, 0),
        "cuda.current_device": lambda: machine.current,
        "cuda.set_device": machine.set_device,
        "cuda.device": lambda device: machine.setting("current", machine.resolve(device).index),
        "cuda.synchronize": lambda device=None: machine.wait("synchronize"),
        "cuda.max_memory_reserved": lambda device=None: 0,
        # The GPUs draw from the CPU's generator.
        "cuda.manual_seed": torch.default_generator.manual_seed,
        "cuda.get_rng_state": lambda device=None: torch.get_rng_state(),
        "cuda.set_rng_state": lambda state, device=None: torch.set_rng_state(state),
        # Everything happens in order, so streams have nothing to do.
        "cuda.Stream": machine.new_stream,
        "cuda.current_stream": mock.Mock,
        "cuda.stream": nullcontext,
        "cuda.CUDAGraph": Graph,
        "cuda.graph": machine.recording,
        "cuda.graph_pool_handle": object,
        "cuda.is_current_stream_capturing": lambda: machine.graph is not None,
        # A build for CUDA would ask the real driver for this accelerator's stream.
        "accelerator.current_accelerator": lambda check_available=False: None,
        "autocast.__init__": lambda self, device_type, *args, **kwargs: autocast(self, "cpu", *args, **kwargs),
        "distributed.init_process_group": lambda backend: join("gloo"),
        "_C._group_tensors_by_device_and_dtype": group_by_pretend_device,
    }


@contextmanager
def pretend_gpu():
    """Inside this context, in this thread, PyTorch finds two CUDA GPUs."""
    importlib.import_module("torch._dynamo")  # optimizers import it late, and it must not meet the stand-ins
    machine = Machine()
    with ExitStack() as stack:
        for name, stand_in in _stand_ins(machine).items():
            stack.enter_context(mock.patch(f"torch.{name}", stand_in))
        stack.enter_context(PythonCalls(machine))
        stack.enter_context(Operators(machine))
        yield machine


def any_gpu(count=1):
    """A context with real GPUs where the machine has that many, and with pretend ones elsewhere."""
    return nullcontext() if torch.cuda.device_count() >= count else pretend_gpu()
