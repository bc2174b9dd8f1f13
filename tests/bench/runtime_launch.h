// The part of runtime_side.cc's program that nvcc compiles, once for each kind of fatbin.

#ifndef OUTBOARD_TESTS_BENCH_RUNTIME_LAUNCH_H_
#define OUTBOARD_TESTS_BENCH_RUNTIME_LAUNCH_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace outboard::bench {

// `kernel` is an index into ServiceKernelNames(). Each of those kernels takes two arguments.
cudaError_t LaunchServiceKernel(size_t kernel, unsigned blocks, unsigned threads,
                                cudaStream_t stream, uint64_t first, uint64_t second);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_RUNTIME_LAUNCH_H_
