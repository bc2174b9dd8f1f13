#include "kernels/bench_services.cu"
#include "tests/bench/runtime_launch.h"

namespace outboard::bench {

cudaError_t LaunchServiceKernel(size_t kernel, unsigned blocks, unsigned threads,
                                cudaStream_t stream, uint64_t first, uint64_t second) {
  auto* const total = reinterpret_cast<unsigned*>(first);
  if (kernel == 0) {
    add_number<<<blocks, threads, 0, stream>>>(total, second);
  } else if (kernel == 1) {
    add_word<<<blocks, threads, 0, stream>>>(total, reinterpret_cast<unsigned*>(second));
  } else {
    occupy<<<blocks, threads, 0, stream>>>(total, static_cast<long long>(second));
  }
  return cudaGetLastError();
}

}  // namespace outboard::bench
