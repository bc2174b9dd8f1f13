"""Maps a published buffer with this process's own driver."""

import mmap
import os
import warnings
import weakref
from typing import Any

import torch

from outboard._errors import Error, ResourceExhausted, Unavailable, Unsupported
from outboard._info import Published


def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise Unsupported(f"this needs `pip install 'outboard[torch]'`: {error}") from None
    return driver


def _checked(doing: str, answer: tuple[Any, ...]) -> Any:
    if answer[0] == 0:
        return answer[-1]
    full = answer[0] == _driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY
    error = (ResourceExhausted if full else Error)(f"cannot {doing}: {answer[0].name}")
    error.cuda_error = int(answer[0])
    raise error


def _local_index(uuid: str) -> int:
    """CUDA_VISIBLE_DEVICES and containers number the devices differently for each process."""
    for index in range(torch.cuda.device_count()):
        if str(torch.cuda.get_device_properties(index).uuid) == uuid.removeprefix("GPU-"):
            return index
    raise Unavailable(f"the weights are on {uuid}, which PyTorch does not see in this process")


def _unmap(process: int, index: int, address: Any, size: int) -> None:
    if os.getpid() != process:
        return
    try:
        torch.cuda.synchronize(index)  # Queued kernels may still read it.
    finally:
        _driver().cuMemUnmap(address, size)
        _driver().cuMemAddressFree(address, size)


class _DeviceMapping:
    """It lasts as long as any tensor of it."""

    def __init__(self, descriptor: int, info: Published, index: int, writable: bool) -> None:
        cu, size = _driver(), info.mapped_size
        kind = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        handle = _checked("import the buffer", cu.cuMemImportFromShareableHandle(descriptor, kind))
        try:
            address = _checked("reserve addresses", cu.cuMemAddressReserve(size, 0, 0, 0))
            weakref.finalize(self, _unmap, os.getpid(), index, address, size).atexit = False
            _checked("map the buffer", cu.cuMemMap(address, size, 0, handle, 0))
        finally:
            cu.cuMemRelease(handle)
        access, flags = cu.CUmemAccessDesc(), cu.CUmemAccess_flags
        access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.location.id = index
        access.flags = getattr(flags, f"CU_MEM_ACCESS_FLAGS_PROT_READ{'WRITE' * writable}")
        _checked("open the mapping", cu.cuMemSetAccess(address, size, [access], 1))
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (info.size,),
            "typestr": "|u1",
            "data": (int(address), False),  # PyTorch has no read-only tensors, and refuses True.
        }


def on_gpu(descriptor: int, info: Published, uuid: str, writable: bool) -> torch.Tensor:
    index = _local_index(uuid)
    with torch.cuda.device(index):
        torch.cuda.current_stream().query()  # Makes PyTorch's context current on this thread.
        mapping = _DeviceMapping(descriptor, info, index, writable)
        return torch.as_tensor(mapping, device=torch.device("cuda", index))


def on_cpu(descriptor: int, info: Published, writable: bool) -> torch.Tensor:
    """The CPU driver's memory is a file."""
    access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
    with warnings.catch_warnings(action="ignore"):  # That PyTorch has no read-only tensors.
        return torch.frombuffer(mmap.mmap(descriptor, info.size, access=access), dtype=torch.uint8)
