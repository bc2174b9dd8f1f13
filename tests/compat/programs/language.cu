// Templates, lambdas, symbols, printf and cooperative groups.

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "check.cuh"

namespace groups = cooperative_groups;

__constant__ float weights[2];
__device__ int total = 5;

template <typename T, int kFactor>
__global__ void Multiply(T* out, T value) {
  *out = value * kFactor;
}

template <typename Function>
__global__ void ForEach(Function function) {
  function(threadIdx.x);
}

// Each block reads what another wrote before the barrier.
__global__ void Rotate(int* sums, int* out) {
  const groups::grid_group grid = groups::this_grid();
  const auto warp = groups::tiled_partition<32>(groups::this_thread_block());
  sums[blockIdx.x] =
      groups::reduce(warp, static_cast<int>(grid.thread_rank()), groups::plus<int>());
  grid.sync();
  if (threadIdx.x == 0) atomicAdd(out, sums[(blockIdx.x + 1) % gridDim.x]);
}

int main() {
  int* number = Zeros<int>();
  double* real = Zeros<double>();
  Multiply<int, 3><<<1, 1>>>(number, 14);
  Multiply<double, 2><<<1, 1>>>(real, 1.25);
  std::printf("templates %d %g\n", Fetch(number), Fetch(real));

  const float given[] = {2, 3};
  const int offset = 100;
  int sum = 0;
  CHECK(cudaMemcpyToSymbol(weights, given, sizeof given));
  ForEach<<<1, 2>>>([=] __device__(int i) { atomicAdd(&total, offset * weights[i]); });
  CHECK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
  std::printf("lambda %d\n", sum);

  ForEach<<<1, 1>>>([] __device__(int) { printf("printf %s %.1f\n", "text", weights[1]); });
  CHECK(cudaDeviceSynchronize());

  int *sums = Zeros<int>(8), *out = Zeros<int>();
  void* arguments[] = {&sums, &out};
  CHECK(cudaLaunchCooperativeKernel(Rotate, 8, 32, arguments));
  std::printf("groups %d\n", Fetch(out));

  Multiply<int, 3><<<1, 2000>>>(number, 1);
  std::printf("too large %d\n", cudaGetLastError() != cudaSuccess);
}
