"""The card as Python sees it: memory, copies and launches, through NVIDIA's bindings to the driver."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from stagewise.cuda.compiler import OLDEST_CARD, CardKernel
from stagewise.runtime.memory import Elsewhere, Struct
from stagewise.runtime.team import Team

SHARED_BYTES = 4096  # for each block, unless a launch asks for more
_RELAY_BYTES = 1 << 24
_MOST_COPIERS = 8


class NoCardError(RuntimeError):
    """There is no card that this process could use."""


class _Device(NamedTuple):
    api: Any
    context: Any
    n_processors: int
    most_shared_bytes: int
    process: int


def _checked(answer: tuple[Any, ...]) -> Any:
    status, *results = answer
    if status:
        kind = MemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else RuntimeError
        raise kind(f'device="cuda" failed: the driver reports {status.name}.')
    return results[0] if len(results) == 1 else results


@functools.cache
def _first_device() -> _Device:
    try:
        from cuda.bindings import driver as api
    except ImportError:
        raise NoCardError('device="cuda" needs the cuda extra. In a clone, run: pip install ".[cuda]"') from None
    try:
        [status] = api.cuInit(0)
    except (RuntimeError, OSError):
        raise NoCardError('device="cuda" needs an NVIDIA card, but no driver was found. Use device="cpu".') from None
    if status:
        raise NoCardError(
            f'device="cuda" needs an NVIDIA card, but the driver reports {status.name}. Use device="cpu".'
        )
    device = _checked(api.cuDeviceGet(0))

    def attribute(name: str) -> int:
        return _checked(
            api.cuDeviceGetAttribute(getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        )

    capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    if capability < OLDEST_CARD:
        message = 'device="cuda" needs a card of compute capability {}.{} or later, but this one has {}.{}.'
        raise NoCardError(message.format(*OLDEST_CARD, *capability))
    context = _checked(api.cuDevicePrimaryCtxRetain(device))  # the one that CuPy and PyTorch use
    sizes = attribute("MULTIPROCESSOR_COUNT"), attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    return _Device(api, context, *sizes, os.getpid())


@functools.cache
def _load(kernel: CardKernel) -> tuple[Any, int]:
    """The driver's handle, and the number of blocks that the card runs at once."""
    device = _first_device()
    api = device.api
    function = _checked(
        api.cuModuleGetFunction(_checked(api.cuModuleLoadData(kernel.ptx + b"\0")), kernel.name.encode())
    )
    limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _checked(api.cuFuncSetAttribute(function, limit, device.most_shared_bytes))
    n_blocks = _checked(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, kernel.block_threads, SHARED_BYTES))
    return function, n_blocks * device.n_processors


class Card:
    """One queue of work on the first visible card, which owns what it allocates. Use it as a context manager.

    Work runs in the order in which it was queued. Only `wait`, `download` and `release` wait for it.
    """

    def __init__(self, team: Team) -> None:
        self._api, self._context, self.n_processors, self.most_shared_bytes, process = _first_device()
        if process != os.getpid():
            raise NoCardError('device="cuda" cannot work in a fork of a process that used the card. Use "spawn".')
        self._owned: dict[int, Callable[[], Any]] = {}
        self._relays: list[np.ndarray] = []
        self._team = team

    def __enter__(self) -> Self:
        _checked(self._api.cuCtxPushCurrent(self._context))
        self._stream = _checked(self._api.cuStreamCreate(self._api.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        return self

    def __exit__(self, *exception: object) -> None:
        self._api.cuStreamSynchronize(self._stream)
        for release in self._owned.values():
            release()
        self._api.cuStreamDestroy(self._stream)
        self._api.cuCtxPopCurrent()

    def _own(self, handle: Any, release: Callable[[Any], Any]) -> int:
        self._owned[int(handle)] = functools.partial(release, handle)
        return int(handle)

    @property
    def free_bytes(self) -> int:
        return _checked(self._api.cuMemGetInfo())[0]

    def empty(self, length: int, dtype: Any) -> Elsewhere:
        n_bytes = int(length) * np.dtype(dtype).itemsize
        try:
            address = self._own(_checked(self._api.cuMemAlloc(max(n_bytes, 1))), self._api.cuMemFree)
        except MemoryError:
            raise MemoryError(
                f'device="cuda" has too little memory: it needs at least another {n_bytes >> 20:,} MiB, and '
                f'{self.free_bytes >> 20:,} MiB are free on the card. Use fewer rows or columns, or device="cpu".'
            ) from None
        return Elsewhere(address, np.dtype(dtype), n_bytes)

    def release(self, buffer: Elsewhere) -> None:
        self.wait()
        self._owned.pop(buffer.address)()

    def pinned(self, length: int, dtype: Any) -> np.ndarray:
        """Zeros in host memory that kernels can write to and that copies need not wait for. They go with the card."""
        n_bytes = max(length * np.dtype(dtype).itemsize, 1)
        address = self._own(_checked(self._api.cuMemAllocHost(n_bytes)), self._api.cuMemFreeHost)
        ctypes.memset(address, 0, n_bytes)
        return np.frombuffer((ctypes.c_char * n_bytes).from_address(address), dtype, length)  # type: ignore[call-overload]

    def clear(self, buffer: Elsewhere) -> None:
        _checked(self._api.cuMemsetD8Async(buffer.address, 0, buffer.nbytes, self._stream))

    def write(self, array: np.ndarray, address: int) -> None:
        """Copy an array to the card in C order. Unless it is pinned, it may change as soon as this returns."""
        if array.nbytes > 2 * _RELAY_BYTES >= 2 * array[:1].nbytes:
            self._relay(array, address)
        else:
            self.send(np.ascontiguousarray(array), address)

    def send(self, array: np.ndarray, address: int) -> None:
        """`write` for a contiguous array, as one copy."""
        if array.nbytes:
            _checked(self._api.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self._stream))

    def _relay(self, array: np.ndarray, address: int) -> None:
        """The team fills one pinned buffer while the other travels. The driver would do it on one thread."""
        self._relays = self._relays or [self.pinned(_RELAY_BYTES, np.uint8) for _ in range(2)]
        row_bytes, n_parts = array[:1].nbytes, min(self._team.size, _MOST_COPIERS)
        for turn, start in enumerate(range(0, len(array), _RELAY_BYTES // row_bytes)):
            source = array[start : start + _RELAY_BYTES // row_bytes]
            relay = np.ndarray(source.shape, source.dtype, self._relays[turn % 2])
            parts = zip(np.array_split(relay, n_parts), np.array_split(source, n_parts), strict=True)
            self._team.map(lambda pair: np.copyto(*pair), parts)
            self.wait()
            self.send(relay, address + start * row_bytes)
        self.wait()

    def upload(self, array: np.ndarray) -> Elsewhere:
        buffer = self.empty(array.size, array.dtype)
        self.write(array, buffer.address)
        return buffer

    def download(self, address: int, array: np.ndarray) -> np.ndarray:
        """Fill a contiguous array from the card, and return it."""
        if array.nbytes:
            _checked(self._api.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self._stream))
        self.wait()
        return array

    def mirror(self, struct: Struct) -> Elsewhere:
        """Copy a struct to the card, with the arrays that it was given for its spans."""
        twin = type(struct)()
        ctypes.memmove(twin.address, struct.address, struct.dtype.itemsize)
        arrays = {name: own for name in struct.kinds if isinstance(own := vars(struct).get(name), np.ndarray)}
        twin.assign(**{name: self.upload(array) for name, array in arrays.items()})
        return self.upload(np.array([twin.record], struct.dtype))

    def launch(
        self, kernel: CardKernel, job: Struct, n_blocks: int | None = None, shared_bytes: int = SHARED_BYTES
    ) -> None:
        """Queue a kernel with the job's present fields; by default, in as many blocks as the card runs at once."""
        (function, n_at_once), arguments = _load(kernel), ctypes.c_void_p(job.address)
        shape = n_blocks or n_at_once, 1, 1, kernel.block_threads, 1, 1, shared_bytes
        _checked(self._api.cuLaunchKernel(function, *shape, self._stream, ctypes.addressof(arguments), 0))

    def record(self, kernels: list[CardKernel], queue: Callable[[], None]) -> Callable[[], None]:
        """Return a function that queues the same copies and launches of `kernels` as `queue`, for the price of one."""
        api = self._api
        for kernel in kernels:
            _load(kernel)
        _checked(api.cuStreamBeginCapture(self._stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        try:
            queue()
        finally:
            captured = api.cuStreamEndCapture(self._stream)
        graph = _checked(captured)
        self._own(graph, api.cuGraphDestroy)
        replay = _checked(api.cuGraphInstantiate(graph, 0))
        self._own(replay, api.cuGraphExecDestroy)
        return lambda: _checked(api.cuGraphLaunch(replay, self._stream))

    def wait(self, stream: int | None = None) -> None:
        """Until this queue, or another library's, is empty."""
        _checked(self._api.cuStreamSynchronize(self._stream if stream is None else stream))
