// Ordinary CUDA C++, with no regard for the CPU driver. cuda_cpp_test.cc checks what it computes.

#include <cuda.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <math_constants.h>

#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <type_traits>

constexpr unsigned kWholeWarp = 0xffffffff;

__device__ __forceinline__ unsigned ThreadInBlock() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

__device__ __noinline__ unsigned ThreadInGrid() {
  const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  return block * blockDim.x * blockDim.y * blockDim.z + ThreadInBlock();
}

// Names

namespace outer::inner {
extern "C" __global__ void c_in_namespace(int* out) { *out = 1; }
__global__ void nested(int* out) { *out = 2; }
}  // namespace outer::inner

__global__ void overloaded(int* out, int value) { *out = value; }
__global__ void overloaded(int* out, float value) { *out = -static_cast<int>(value); }

enum class Sign { kPlus, kMinus };

template <typename T, int kFactor, Sign kSign>
__global__ std::enable_if_t<(kFactor > 0)> scaled(int* out) {
  *out = static_cast<int>(sizeof(T)) * (kSign == Sign::kPlus ? kFactor : -kFactor);
}
template __global__ void scaled<double, 3, Sign::kPlus>(int*);
template __global__ void scaled<short, 5, Sign::kMinus>(int*);

__device__ int Square(int x) { return x * x; }

template <int (*kFunction)(int), typename... Terms>
__global__ void applied(int* out, Terms... terms) {
  *out = (kFunction(terms) + ...);
}
template __global__ void applied<Square, int, short>(int*, int, short);

template <int kBits>
__global__ void halved(int& out, std::integral_constant<int, (kBits >> 1)>) {
  out = kBits >> 1;
}
template __global__ void halved<8>(int&, std::integral_constant<int, 4>);

// Parameters

struct Padded {
  char c;
  double d;
  short s;
};

struct __align__(16) Aligned {
  int value;
};

extern "C" __global__ void mixed(char a, Padded b, short c, float4 d, bool e, Aligned f, int2 g,
                                 uchar3 h, double* out) {
  const double values[] = {1.0 * a, 1.0 * b.c, b.d,           1.0 * b.s, 1.0 * c,
                           d.w,     1.0 * e,   1.0 * f.value, 1.0 * g.y, 1.0 * h.z};
  for (const double value : values) *out++ = value;
}

struct Largest {
  int words[(32764 - 8) / 4];
};

extern "C" __global__ void largest(int* out, Largest largest) {
  for (unsigned i = threadIdx.x; i < sizeof largest / 4; i += blockDim.x) out[i] = largest.words[i];
}

extern "C" __global__ void own_copy(int* out, int value) {
  value += threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = value;
}

template <typename... Types>
__device__ void Measure(unsigned* out) {
  ((*out++ = sizeof(Types), *out++ = alignof(Types)), ...);
}

extern "C" __global__ void vector_layouts(unsigned* out) {
  Measure<char1, char2, uchar3, char4, short2, ushort3, short4, int2, uint3, int4, float2, float3,
          float4, longlong2, double1, double2, double3, dim3>(out);
}

extern "C" __global__ void vectors(const float4* __restrict__ in, float2* __restrict__ out) {
  const float4 v = __ldg(in + threadIdx.x);
  const int3 weights = make_int3(1, 10, 100);
  out[threadIdx.x] = make_float2(v.x * weights.x + v.y * weights.y + v.z * weights.z, v.w);
}

// Indices and barriers

extern "C" __global__ void places(unsigned* out) {
  unsigned* const mine = out + 6 * ThreadInGrid();
  const uint3 before = threadIdx;
  __syncthreads();
  const dim3 block = blockIdx;
  const unsigned values[] = {before.x, threadIdx.y, threadIdx.z, block.x, block.y, block.z};
  for (int i = 0; i < 6; ++i) mine[i] = values[i];
}

template <int kThreads>
__global__ void __launch_bounds__(kThreads, 1) block_sums(const int* in, int* out) {
  __shared__ int partial[kThreads];
  partial[threadIdx.x] = in[ThreadInGrid()];
#pragma unroll
  for (int stride = kThreads / 2; stride > 0; stride /= 2) {
    __syncthreads();
    if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}
template __global__ void block_sums<64>(const int*, int*);
template __global__ void block_sums<1024>(const int*, int*);

__device__ int FromNeighbor(int value) {
  static __shared__ int slots[64];
  slots[threadIdx.x] = value;
  __syncthreads();
  return slots[(threadIdx.x + 1) % 64];
}

template <typename T>
__device__ T* DynamicArray() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}

// Writes dynamic shared memory under one name, and reads it backwards under another.
extern "C" __global__ void reverse(int* data, int count) {
  extern __shared__ int words[];
  data += blockIdx.x * count;
  for (int i = threadIdx.x; i < count; i += blockDim.x) words[i] = data[i];
  const int neighbor = FromNeighbor(threadIdx.x);
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    data[i] = DynamicArray<int>()[count - 1 - i] + neighbor;
  }
}

extern "C" __global__ void through_memory(int* __restrict__ data) {
  data[threadIdx.x] = threadIdx.x;
  __syncthreads();
  const int opposite = data[blockDim.x - 1 - threadIdx.x];
  __syncthreads();
  data[threadIdx.x] += 1000 * opposite;
}

extern "C" __global__ void block_votes(int* out) {
  const int t = threadIdx.x;
  const int votes[] = {__syncthreads_count(t % 3 == 0), __syncthreads_and(t != 70) != 0,
                       __syncthreads_and(t + 1) != 0, __syncthreads_or(t == 70) != 0,
                       __syncthreads_or(0) != 0};
  for (int i = 0; i < 5; ++i) out[5 * t + i] = votes[i];
}

extern "C" __global__ void early_return(int* out, unsigned first, unsigned end) {
  __shared__ int values[256];
  if (threadIdx.x < first || threadIdx.x >= end) return;
  values[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = values[first + end - 1 - threadIdx.x];
}

__device__ int Fibonacci(int n) { return n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2); }

extern "C" __global__ void recursion(int* out) { out[threadIdx.x] = Fibonacci(threadIdx.x); }

extern "C" __global__ void locals(int* out, int stride) {
  int array[1024];
  for (int i = 0; i < 1024; ++i) array[i * stride % 1024] = i + threadIdx.x;
  __syncthreads();
  const auto at = [&](int i) { return array[i * stride % 1024]; };
  out[threadIdx.x] = at(threadIdx.x);
}

// Warps

extern "C" __global__ void shuffles(double* out) {
  const int t = ThreadInBlock();
  const double values[] = {
      1.0 * __shfl_sync(kWholeWarp, t, 3), 1.0 * __shfl_sync(kWholeWarp, t, 11, 8),
      __shfl_up_sync(kWholeWarp, t + 0.5f, 2, 16), __shfl_down_sync(kWholeWarp, t + 0.25, 5),
      1.0 * (__shfl_xor_sync(kWholeWarp, 1LL * t << 32, 9) >> 32)};
  for (int i = 0; i < 5; ++i) out[5 * t + i] = values[i];
}

extern "C" __global__ void warp_votes(unsigned* out) {
  const unsigned t = threadIdx.x;
  out += 5 * t;
  const unsigned odd = __ballot_sync(kWholeWarp, t % 2);
  out[0] = odd;
  out[1] = __any_sync(kWholeWarp, t == 40) != 0;
  out[2] = __all_sync(kWholeWarp, t != 40) != 0;
  out[3] = __match_any_sync(kWholeWarp, t / 8);
  if (t % 2 == 1) {
    out[4] = __shfl_sync(odd, t, 31);
  } else {
    out[4] = __shfl_sync(~odd, t, 0);
  }
}

// The usual reduction: within each warp, then by the first warp while the others have returned.
extern "C" __global__ void warp_sums(const int* in, int* out) {
  __shared__ int sums[32];
  int sum = in[ThreadInGrid()];
  for (int step = warpSize / 2; step > 0; step /= 2) sum += __shfl_down_sync(kWholeWarp, sum, step);
  if (threadIdx.x % warpSize == 0) sums[threadIdx.x / warpSize] = sum;
  __syncthreads();
  if (threadIdx.x >= warpSize) return;
  if (threadIdx.x >= blockDim.x / warpSize) sums[threadIdx.x] = 0;
  for (int step = warpSize / 2; step > 0; step /= 2) {
    __syncwarp();
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
  }
  if (threadIdx.x == 0) atomicAdd(out, sums[0]);
}

// Atomics

struct Totals {
  unsigned long long wide_sum;
  double double_sum;
  float float_sum;
  float float_max;
  int sum, difference, low, high;
  unsigned any_bits, all_bits, parity, up, down, exchanged_sum, last;
};

// CUDA has none for floats, so sources bring their own.
__device__ void atomicMax(float* address, float value) {
  int* const bits = reinterpret_cast<int*>(address);
  for (int seen = 0; __int_as_float(seen) < value;) {
    const int old = atomicCAS(bits, seen, __float_as_int(value));
    if (old == seen) break;
    seen = old;
  }
}

extern "C" __global__ void atomics(Totals* totals) {
  const int t = ThreadInGrid();
  atomicAdd(&totals->wide_sum, 1ULL << 33);
  atomicAdd(&totals->double_sum, 0.25);
  atomicAdd(&totals->float_sum, 1);
  atomicMax(&totals->float_max, t * 0.5f);
  atomicAdd(&totals->sum, t);
  atomicSub(&totals->difference, 2);
  atomicMin(&totals->low, 5 - t);
  atomicMax(&totals->high, t - 5);
  atomicOr(&totals->any_bits, 1u << t % 20);
  atomicAnd(&totals->all_bits, ~(1u << t % 20));
  atomicXor(&totals->parity, t + 1);
  atomicInc(&totals->up, 999);
  atomicDec(&totals->down, 999);
  atomicAdd(&totals->exchanged_sum, atomicExch(&totals->last, t));
}

// The block that finishes last adds up what all of them found.
__device__ unsigned finished_blocks;

extern "C" __global__ void last_block_sums(volatile unsigned* counts, unsigned* total) {
  __shared__ unsigned count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  atomicAdd_block(&count, blockIdx.x);
  __syncthreads();
  if (threadIdx.x != 0) return;
  counts[blockIdx.x] = count;
  __threadfence();
  if (atomicInc(&finished_blocks, gridDim.x - 1) != gridDim.x - 1) return;
  for (unsigned i = 0; i < gridDim.x; ++i) *total += counts[i];
}

// The first thread waits for the last.
extern "C" __global__ void hand_over(volatile int* flag, long long* elapsed) {
  const long long start = clock64();
  if (threadIdx.x == blockDim.x - 1) *flag = 42;
  if (threadIdx.x != 0) return;
  for (int tries = 0; *flag == 0 && tries < 100'000; ++tries) __nanosleep(10'000);
  flag[1] = *flag;
  *elapsed = clock64() - start;
}

// Globals

__constant__ float weights[3] = {1, 2, 3};
static __device__ int offset = 7;
namespace outer {
__device__ float result;
}
int on_the_host = 1;

extern "C" __global__ void weigh() {
  outer::result = weights[0] + 10 * weights[1] + 100 * weights[2] + offset;
}

// Math. The operands are parameters, so that no compiler can work the results out.

extern "C" __global__ void real_math(float x, float y, double* out) {
  float sine, cosine;
  sincosf(x, &sine, &cosine);
  const double values[] = {sqrtf(y),
                           rsqrtf(y),
                           rsqrt(1.0 * y),
                           expf(x),
                           __expf(x),
                           logf(y),
                           __logf(y),
                           powf(y, x),
                           sine,
                           cosine,
                           __sinf(x),
                           tanhf(x),
                           erff(x),
                           fmaf(x, y, 1),
                           min(x, y),
                           max(x, 1.0 * y),
                           abs(-x),
                           floorf(-x),
                           sinpif(x),
                           cospi(1.0 * y),
                           __saturatef(y),
                           __fdividef(x, y),
                           std::exp(x),
                           normcdff(x),
                           CUDART_PI_F,
                           fminf(CUDART_NAN_F, x),
                           isinf(x * CUDART_INF_F) ? 1.0 : 0.0};
  for (const double value : values) *out++ = value;
}

extern "C" __global__ void integer_math(unsigned x, int y, float z, unsigned* out) {
  const long long values[] = {__popc(x),
                              __clz(x),
                              __clz(x >> 31),
                              __ffs(x),
                              __brev(x),
                              __umulhi(x, x),
                              __mulhi(y, x),
                              __mul24(y, 3),
                              __byte_perm(x, y, 0x4012),
                              __funnelshift_l(x, y, 8),
                              __sad(y, 3, 1),
                              min(x, y),
                              min(y, 0),
                              __float_as_uint(z),
                              __float2int_rn(z),
                              __float2int_ru(z),
                              __float2int_rd(-z),
                              __float2int_rz(z * 1e20f),
                              __float2uint_rz(-z)};
  for (const long long value : values) *out++ = static_cast<unsigned>(value);
}

extern "C" __global__ void talk(int* out, int value) {
  assert(value == 3);
  if (value != 3) __trap();
  printf("block %u of kernel %s got %d\n", blockIdx.x, "talk", value);
  *out = value;
}
