// When the solver of kernels/poisson.cu stops, and how its solution is checked.

#ifndef OUTBOARD_TESTS_BENCH_POISSON_H_
#define OUTBOARD_TESTS_BENCH_POISSON_H_

#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace outboard::bench {

inline constexpr int kIterationsPerRead = 20;
inline constexpr int kMostIterations = 1000;
inline constexpr uint32_t kSolverThreads = 256;

// The tolerance is for the residual's norm over the source's.
inline bool IsSmall(double squares, size_t points, double tolerance = 1e-8) {
  return std::sqrt(squares / static_cast<double>(points)) <= tolerance;
}

// Works the residual out again on the host, and gives 0 if it is too large.
inline uint32_t ChecksumIfSolved(const std::vector<double>& x, size_t width) {
  const auto at = [&](size_t row, size_t column) {
    return row < width && column < width ? x[row * width + column] : 0;
  };
  double squares = 0;
  uint64_t hash = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const size_t row = i / width, column = i % width;
    const double residual = 1 - 4 * x[i] + at(row - 1, column) + at(row + 1, column) +
                            at(row, column - 1) + at(row, column + 1);
    squares += residual * residual;
    hash = (hash ^ std::bit_cast<uint64_t>(x[i])) * 0x100000001b3;
  }
  return IsSmall(squares, x.size(), 2e-8) ? static_cast<uint32_t>(hash >> 32) | 1 : 0;
}

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_POISSON_H_
