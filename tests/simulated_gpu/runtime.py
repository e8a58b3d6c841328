"""`torch.cuda` for the devices of device.cpp. Importing this installs it."""

import ctypes
import itertools
import os
import sys

import torch

from tests.simulated_gpu import LIBRARY

MEMORY_BYTES = 16 * 2**30
ops, cuda = torch.ops.simulated_gpu, torch.cuda
_library = ctypes.CDLL(os.environ[LIBRARY])
#: These count the kernels launched outside replays and inside, and the host's waits for a device.
_devices, kernels, replayed, syncs, _refuses_syncs, _bytes = (
    ctypes.c_long.in_dll(_library, f"sim_{name}")
    for name in ("devices", "kernels", "replayed", "syncs", "refuses_syncs", "bytes")
)
#: The memory pools that the allocator is filling for a capture.
open_pools = []
_numbers = itertools.count(1)


def nothing(*args, **kwargs):
    pass


def index_of(device):
    return cuda._get_device_index(device, optional=True)


class Stream:
    """Kernels run at once, so a stream only says where they were sent."""

    wait_stream = wait_event = nothing

    def __init__(self, device=None, number=None):
        self.device = torch.device("cuda", index_of(device))
        self.cuda_stream = next(_numbers) if number is None else number

    def synchronize(self):
        ops.wait_for_device("synchronize")


class StreamContext:
    def __init__(self, stream):
        self._stream = stream

    def __enter__(self):
        index = self._stream.device.index
        self._before, _current_streams[index] = _current_streams[index], self._stream

    def __exit__(self, *_):
        _current_streams[self._stream.device.index] = self._before


class CUDAGraph:
    """What torch's own `torch.cuda.graph` drives, with the same effects of a failed capture."""

    under_way = None

    def __init__(self):
        self._id = next(_numbers)

    def register_generator_state(self, generator):
        ops.register_generator(self._id, generator)

    def capture_begin(self, pool=None, **options):
        if not cuda.current_stream().cuda_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        self._pool = pool or (self._id, 0)
        open_pools.append(self._pool)
        ops.begin_capture(self._id)
        CUDAGraph.under_way = self._id

    def capture_end(self):
        CUDAGraph.under_way = None
        ops.end_capture()
        end_allocating_to_pool(cuda.current_device(), self._pool)

    def replay(self):
        ops.replay(self._id)

    def __del__(self, is_finalizing=sys.is_finalizing):
        if not is_finalizing():
            ops.free_graph(self._id)


def end_allocating_to_pool(device, pool):
    if pool not in open_pools:
        raise RuntimeError("endAllocatePool: not currently recording to mempool_id")
    open_pools.remove(pool)


def empty_cache():
    if open_pools:
        raise RuntimeError("captures_underway.empty() INTERNAL ASSERT FAILED")


def as_bytes(storage):
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def move_storage(storage, device="cuda", non_blocking=False):
    return as_bytes(storage).to(device).untyped_storage()


_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
_devices.value = len(list(itertools.takewhile(("0", "1").__contains__, _visible)))
ops.install()
vars(cuda).update(
    _initialized=True,
    _lazy_init=nothing,
    is_available=lambda: _devices.value > 0,
    device_count=lambda: _devices.value,
    current_device=lambda: _library.sim_exchange_device(-1),
    set_device=lambda device: _library.sim_exchange_device(index_of(device)),
    _exchange_device=_library.sim_exchange_device,
    _maybe_exchange_device=_library.sim_exchange_device,
    default_generators=tuple(map(ops.default_generator, range(_devices.value))),
    Stream=Stream,
    stream=StreamContext,
    current_stream=lambda device=None: _current_streams[index_of(device)],
    default_stream=lambda device=None: _default_streams[index_of(device)],
    synchronize=lambda device=None: ops.wait_for_device("synchronize"),
    set_sync_debug_mode=lambda mode: setattr(_refuses_syncs, "value", mode == "error"),
    CUDAGraph=CUDAGraph,
    is_current_stream_capturing=lambda: CUDAGraph.under_way is not None,
    empty_cache=empty_cache,
    memory_allocated=lambda device=None: _bytes.value,
    memory_reserved=lambda device=None: _bytes.value,
    mem_get_info=lambda device=None: (MEMORY_BYTES - _bytes.value, MEMORY_BYTES),
    get_device_name=lambda device=None: "simulated GPU",
    get_device_capability=lambda device=None: (9, 0),
)
_default_streams = [Stream(index, number=0) for index in range(_devices.value)]
_current_streams = list(_default_streams)
vars(cuda.random).update(
    _lazy_init=nothing, current_device=cuda.current_device, device_count=cuda.device_count
)
vars(torch._C).update(
    _cuda_endAllocateToPool=end_allocating_to_pool,
    _cuda_releasePool=nothing,
    _cuda_clearCublasWorkspaces=nothing,
    _host_emptyCache=nothing,
)
# A CPU build's storages know of no CUDA allocator.
torch.UntypedStorage.cuda = torch.UntypedStorage.to = move_storage
torch.UntypedStorage.clone = lambda self: as_bytes(self).clone().untyped_storage()
# Only CUDA has the `foreach` kernels, so optimisers must not choose them.
for _name in ("torch.utils._foreach_utils", "torch.optim.optimizer"):
    sys.modules[_name]._get_foreach_kernels_supported_devices = list
