"""Compiles a kernel with NVRTC through cuda.core, launches it, and prints what it reads back."""

import ctypes
from pathlib import Path

import numpy as np
from cuda.core import (
    Device,
    LaunchConfig,
    LegacyPinnedMemoryResource,
    Program,
    ProgramOptions,
    launch,
)

SOURCE = """
extern "C" __global__ void square(int* values, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] *= values[i];
}
"""
COUNT = 1000


def main() -> None:
    device = Device()
    device.set_current()
    stream = device.create_stream()
    options = ProgramOptions(arch=f"sm_{device.arch}")
    kernel = Program(SOURCE, code_type="c++", options=options).compile("cubin").get_kernel("square")

    host = LegacyPinnedMemoryResource().allocate(4 * COUNT)
    values = np.ctypeslib.as_array((ctypes.c_int32 * COUNT).from_address(int(host.handle)))
    values[:] = np.arange(COUNT)
    buffer = device.allocate(4 * COUNT, stream=stream)
    buffer.copy_from(host, stream=stream)
    launch(stream, LaunchConfig(grid=4, block=256), kernel, buffer, np.int32(COUNT))
    buffer.copy_to(host, stream=stream)
    stream.sync()
    print(values.sum())

    maps = Path("/proc/self/maps").read_text().split()
    print(*sorted({path for path in maps if "libcuda.so" in path}))


if __name__ == "__main__":
    main()
