// outboard-bench-nvcc WIDTH KEYS SAMPLES: an ordinary CUDA program, which knows nothing of
// Outboard. It prints its results as side.h says.

#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "kernels/poisson.cu"
#include "tests/bench/poisson.h"

namespace outboard::bench {
namespace {

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

template <typename Work>
double Milliseconds(Work work) {
  Check(cudaDeviceSynchronize());
  const auto start = std::chrono::steady_clock::now();
  work();
  Check(cudaGetLastError());
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

template <typename Take>
void Sample(const char* id, size_t count, Take take) {
  for (int i = 0; i < 3; ++i) take();
  std::vector<double> samples;
  while (samples.size() < count) samples.push_back(take());
  std::fputs(id, stdout);
  for (const double sample : samples) std::printf(" %.17g", sample);
  std::putchar('\n');
}

template <typename T>
T* Allocate(size_t count) {
  T* pointer = nullptr;
  Check(cudaMalloc(&pointer, count * sizeof(T)));
  return pointer;
}

void Copy(void* to, const void* from, size_t count) {
  Check(cudaMemcpy(to, from, count * sizeof(double), cudaMemcpyDefault));
}

void Solve(size_t width, size_t samples) {
  const size_t points = width * width;
  const unsigned blocks = points / kSolverThreads, threads = kSolverThreads;
  double *x = Allocate<double>(points), *r = Allocate<double>(points);
  double *p = Allocate<double>(points), *q = Allocate<double>(points);
  double *pq = Allocate<double>(blocks), *rr = Allocate<double>(blocks);
  double* old_rr = Allocate<double>(blocks);
  const std::vector<double> source(points, 1);
  std::vector<double> parts(blocks), solution(points);
  uint32_t checksum = 0;

  Sample("nvcc_solver", samples, [&] {
    Check(cudaMemset(x, 0, points * sizeof(double)));
    Copy(r, source.data(), points);
    Copy(p, source.data(), points);
    const double time = Milliseconds([&] {
      dot<<<blocks, threads>>>(rr, r, r);
      for (int done = 1; done <= kMostIterations; ++done) {
        std::swap(rr, old_rr);
        apply<<<blocks, threads>>>(q, p, width);
        dot<<<blocks, threads>>>(pq, p, q);
        advance<<<blocks, threads>>>(x, r, p, q, old_rr, pq);
        dot<<<blocks, threads>>>(rr, r, r);
        turn<<<blocks, threads>>>(p, r, rr, old_rr);
        if (done % kIterationsPerRead != 0) continue;
        Copy(parts.data(), rr, blocks);
        if (IsSmall(std::reduce(parts.begin(), parts.end()), points)) break;
      }
    });
    Copy(solution.data(), x, points);
    checksum = ChecksumIfSolved(solution, width);
    if (checksum == 0) throw std::runtime_error("wrong result: the solution leaves a residual");
    return time;
  });
  std::printf("nvcc_solver_result %u\n", checksum);
}

// The multiplier is odd, so no two keys are the same.
constexpr unsigned kMultiplier = 2654435761, kInverse = 244002641;
static_assert(kMultiplier * kInverse == 1);

__global__ void Scatter(unsigned* keys, unsigned count) {
  if (Point() < count) keys[Point()] = Point() * kMultiplier;
}

__global__ void FindWrongKey(const unsigned* keys, unsigned count, unsigned* wrong) {
  const unsigned i = Point();
  if (i < count && (keys[i] * kInverse >= count || (i > 0 && keys[i - 1] >= keys[i]))) *wrong = 1;
}

void Sort(unsigned count, size_t samples) {
  const unsigned blocks = (count + 255) / 256;
  unsigned *keys = Allocate<unsigned>(count), *flag = Allocate<unsigned>(1), wrong = 0;
  Check(cudaMemset(flag, 0, sizeof *flag));
  Sample("nvcc_sort", samples, [&] {
    Scatter<<<blocks, 256>>>(keys, count);
    const double time = Milliseconds([&] { thrust::sort(thrust::device, keys, keys + count); });
    FindWrongKey<<<blocks, 256>>>(keys, count, flag);
    Check(cudaMemcpy(&wrong, flag, sizeof wrong, cudaMemcpyDefault));
    if (wrong != 0) throw std::runtime_error("wrong result: the keys are not sorted");
    return time;
  });
}

}  // namespace
}  // namespace outboard::bench

int main(int argc, char** argv) {
  if (argc < 4) {
    std::fprintf(stderr, "usage: %s WIDTH KEYS SAMPLES\nThis is a part of `outboard bench`.\n",
                 argv[0]);
    return 2;
  }
  const auto number = [&](int i) { return std::strtoul(argv[i], nullptr, 10); };
  try {
    outboard::bench::Solve(number(1), number(3));
    outboard::bench::Sort(number(2), number(3));
  } catch (const std::exception& failure) {
    std::printf("failed: %s", failure.what());
    return 2;
  }
}
