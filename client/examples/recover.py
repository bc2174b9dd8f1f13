"""Compiles two kernels, and goes on with the same array after one of them has faulted."""

import numpy as np

import outboard

SOURCE = """
__global__ void scale(float* x, float factor, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] *= factor;
}

__global__ void crash() { __trap(); }
"""

with outboard.connect() as gpu:
    module = gpu.compile(SOURCE)
    x = gpu.to_device(np.arange(1024, dtype="f4"))
    module["scale"][4, 256](x, 2, x.size)
    gpu.synchronize()
    try:
        module["crash"][1, 1]()
        gpu.synchronize()
    except outboard.WorkerLost as lost:
        print("lost the worker:", lost.loss and lost.loss.cause.name)
        gpu.recover()
    module["scale"][4, 256](x, 3, x.size)
    print(x[:4].numpy())
