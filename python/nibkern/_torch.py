"""PyTorch's tensors, streams and allocator. PyTorch is never imported here, only found.

Tensors are read through their attributes. __dlpack__ is slower, and it refuses parameters and
tensors that are not on the current GPU.
"""

from typing import Any

from ._abi import NBK_DEVICE_CPU, NBK_DEVICE_CUDA, NBK_DEVICE_PINNED, nbk_view
from ._errors import Error, Status
from ._formats import Dtype
from ._layout import byte_bounds, check_rank, make_view, overwrite_view, reinterpret
from ._producer import Loan, Producer
from ._streams import LEGACY_DEFAULT, NO_WAIT

# fmt: off
DTYPES: dict[str, Dtype] = {
    "float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16",
    "float8_e4m3fn": "f8_e4m3", "float8_e5m2": "f8_e5m2", "float8_e8m0fnu": "f8_e8m0",
    "float8_e4m3fnuz": "f8_e4m3fnuz", "float8_e5m2fnuz": "f8_e5m2fnuz",
    "float4_e2m1fn_x2": "f4_e2m1",
    "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
    "bool": "u8", "uint8": "u8", "uint16": "u16", "uint32": "u32", "uint64": "u64",
}
# fmt: on
_CPU = NBK_DEVICE_CPU, 0


class Torch(Producer):
    has_allocator = True

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._dtypes = {getattr(torch, k): v for k, v in DTYPES.items() if hasattr(torch, k)}
        self._increment_version = torch.autograd.graph.increment_version
        self._forward_ad = torch.autograd.forward_ad
        # The public way builds a Stream object, which takes longer than the rest of a call.
        self._raw_stream = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda gpu: torch.cuda.current_stream(gpu).cuda_stream,
        )

    def gpu_of(self, tensor: Any) -> int | None:
        gpu: int | None = tensor.get_device() if tensor.is_cuda else None
        return gpu

    def current_stream(self, gpu: int) -> int:
        stream: int = self._raw_stream(gpu)
        return stream

    def borrow(self, name: str, tensor: Any, waiter: int | None) -> Loan:
        dtype = self._dtypes.get(tensor.dtype)
        if dtype is None:
            message = f"{name} is {tensor.dtype}, which is not a format of nibkern"
            raise Error(Status.UNSUPPORTED, message)
        if tensor.is_cuda:
            kind, index = NBK_DEVICE_CUDA, tensor.get_device()
        elif tensor.is_cpu:
            kind, index = NBK_DEVICE_CPU, 0
        else:
            raise Error(Status.UNSUPPORTED, f"{name} is on {tensor.device}, not on a CPU or CUDA")
        try:
            data, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
            # This raises for a tensor that only stands for values, whose own address may be 0.
            storage = tensor.untyped_storage()
            offset = data - storage.data_ptr()
        except (RuntimeError, ValueError) as error:
            message = f"{name} is not a strided tensor with memory of its own: {error}"
            raise Error(Status.UNSUPPORTED, message) from error
        if size := tensor.nbytes:
            if not tensor.is_contiguous():
                size = byte_bounds(shape, strides, tensor.itemsize)[1]
            if offset + size > storage.nbytes():
                sizes = f"{offset + size} bytes of its storage, which has {storage.nbytes()}"
                raise Error(Status.INVALID, f"{name} needs {sizes}")
        if tensor.is_neg():
            raise Error(Status.UNSUPPORTED, f"{name} is lazily negated; call its resolve_neg()")
        if kind == NBK_DEVICE_CPU and tensor.is_pinned():
            kind = NBK_DEVICE_PINNED
        check_rank(name, len(strides))
        view = make_view(data, dtype, kind, index, shape, strides)
        if dtype == "f4_e2m1":
            view = reinterpret(name, view, dtype, old_bits=8)
        if waiter is not None and waiter != NO_WAIT:
            self._stream(waiter, index).wait_stream(self._torch.cuda.current_stream(index))
        # Module.to() gives a parameter other storage, while a captured graph may still use this.
        return Loan(self, tensor, view, storage, False)

    def describe(self, view: nbk_view, tensor: Any) -> None:
        """Overwrites a view, with none of `borrow`'s checks. The format must be of whole bytes."""
        kind, index = (NBK_DEVICE_CUDA, tensor.get_device()) if tensor.is_cuda else _CPU
        dtype = self._dtypes[tensor.dtype]
        overwrite_view(view, tensor.data_ptr(), dtype, kind, index, tensor.shape, tensor.stride())

    def state_of(self, tensor: Any) -> object:
        size = tensor.untyped_storage().nbytes()
        return tensor.data_ptr(), size, tensor.shape, tensor.stride(), tensor.dtype

    def check_writable(self, name: str, loan: Loan) -> None:
        if loan.tensor.requires_grad and self._torch.is_grad_enabled():
            reason = "it requires a gradient, which nibkern cannot give; use torch.no_grad()"
            raise Error(Status.INVALID, f"{name} is written, but {reason}")
        forward = self._forward_ad
        if forward._current_level >= 0 and forward.unpack_dual(loan.tensor).tangent is not None:
            raise Error(Status.INVALID, f"{name} is written, but nibkern cannot give its tangent")

    def mark_written(self, tensor: Any) -> None:
        # A backward pass that saved the old values then raises. Inference tensors have no counter.
        if not tensor.is_inference():
            self._increment_version(tensor)

    def allocate(self, size: int, gpu: int, stream: int) -> tuple[int, object]:
        torch = self._torch
        if stream == self._raw_stream(gpu):
            memory = torch.empty(size, dtype=torch.uint8, device=gpu)
        else:
            # The allocator reuses a block only on the stream that was current when it was made.
            with torch.cuda.stream(self._stream(stream, gpu)):
                memory = torch.empty(size, dtype=torch.uint8, device=gpu)
        return memory.data_ptr(), memory

    def _stream(self, handle: int, gpu: int) -> Any:
        if handle <= LEGACY_DEFAULT:
            return self._torch.cuda.default_stream(gpu)
        return self._torch.cuda.ExternalStream(handle, gpu)
