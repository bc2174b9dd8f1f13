// The kernels of the scenarios.

#undef NDEBUG
#include <assert.h>
#include <stdio.h>

__device__ unsigned table[4] = {1, 2, 3, 4};
__constant__ unsigned factor = 3;

extern "C" __global__ void nothing() {}

// No two orders of these give the same word.
extern "C" __global__ void mix(unsigned* word, unsigned value) { *word = *word * 31 + value; }

extern "C" __global__ void twist(unsigned value, unsigned* words) {
  const unsigned word = words[threadIdx.x] ^ value;
  words[threadIdx.x] = word << 7 | word >> 25;
}

extern "C" __global__ void count(unsigned* counter) { atomicAdd(counter, 1u); }

extern "C" __global__ void scale_table() { table[threadIdx.x] *= factor; }

extern "C" __global__ void find_table(unsigned** address) { *address = table; }

extern "C" __global__ void mixed(char letter, double real, short small, double* sum) {
  *sum = letter + real + small;
}

extern "C" __global__ void __launch_bounds__(128) bounded(unsigned* counter) {
  atomicAdd(counter, 1u);
}

extern "C" __global__ void share(unsigned* out, unsigned words) {
  extern __shared__ unsigned dynamic[];
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) dynamic[i] = i;
  __syncthreads();
  if (threadIdx.x == 0) *out = dynamic[words - 1];
}

// Runs until the flag is set, or for about five seconds.
extern "C" __global__ void hold(volatile unsigned* flag) {
  for (const long long start = clock64(); *flag == 0 && clock64() - start < 8000000000LL;) {
  }
}

// Waits, for at most about five seconds, until that many kernels have arrived. If they have, it
// counts itself in the second word.
extern "C" __global__ void meet(unsigned* words, unsigned kernels) {
  const unsigned wanted = (atomicAdd(words, 1u) / kernels + 1) * kernels;
  for (const long long start = clock64(); clock64() - start < 8000000000LL;) {
    if (atomicAdd(words, 0u) < wanted) continue;
    atomicAdd(words + 1, 1u);
    return;
  }
}

extern "C" __global__ void combine(unsigned* words, unsigned to, unsigned first, unsigned second) {
  words[to] = (words[to] * 31 + words[first]) * 31 + words[second] + to;
}

extern "C" __global__ void greet(int number) { printf("kernel %d\n", number); }

extern "C" __global__ void insist(int answer) { assert(answer == 42); }

__global__ void mangled(int) {}

#if __CUDA_ARCH__ >= 900

extern "C" __global__ void any_cluster(unsigned* out) {
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(out[blockIdx.x]));
}

extern "C" __global__ void __cluster_dims__(2, 1, 1) own_cluster(unsigned* out) {
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(out[blockIdx.x]));
}

// It needs so many registers that 1,024 threads do not fit.
extern "C" __global__ void hungry(volatile float* data) {
  float held[120];
#pragma unroll
  for (int i = 0; i < 120; ++i) held[i] = data[i];
#pragma unroll
  for (int i = 0; i < 120; ++i) data[i] = held[119 - i];
}

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

// Has the device's copy engine fetch the tile of 8 x 4 words at (x, y).
extern "C" __global__ void fetch_tile(const __grid_constant__ TensorMap map, int x, int y,
                                      unsigned* out) {
  __shared__ alignas(128) unsigned tile[32];
  __shared__ unsigned long long barrier;
  const unsigned to = __cvta_generic_to_shared(tile), done = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(done) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" ::"r"(done) : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&map), "r"(x), "r"(y), "r"(done)
      : "memory");
  unsigned arrived = 0;
  for (int i = 0; i < 1000000 && arrived == 0; ++i) {
    asm volatile(
        "{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
        : "=r"(arrived)
        : "r"(done)
        : "memory");
  }
  for (int i = 0; i < 32; ++i) out[i] = tile[i];
}

#endif
