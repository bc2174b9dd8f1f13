// The kernels of `outboard demo` and of the examples. The same source builds for GPUs and for the
// CPU driver.

// c = a + b, with a thread for each value.
extern "C" __global__ void vector_add(const float* a, const float* b, float* c, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) c[i] = a[i] + b[i];
}

// Adds all values to *sum. Any grid will do. The block's size must be a power of two, with a float
// of dynamic shared memory for each thread.
extern "C" __global__ void reduce_sum(const float* values, float* sum, unsigned count) {
  extern __shared__ float partial[];

  float own = 0;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    own += values[i];
  }
  partial[threadIdx.x] = own;

  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) atomicAdd(sum, partial[0]);
}

constexpr unsigned kTile = 16;

// c = a b, where a is rows x inner and b is inner x columns, all in C order. Each block of
// kTile x kTile threads makes one tile of c.
extern "C" __global__ void matrix_product(const float* a, const float* b, float* c, unsigned rows,
                                          unsigned inner, unsigned columns) {
  __shared__ float a_tile[kTile][kTile];
  __shared__ float b_tile[kTile][kTile];

  const unsigned x = threadIdx.x;
  const unsigned y = threadIdx.y;
  const size_t row = blockIdx.y * kTile + y;
  const size_t column = blockIdx.x * kTile + x;

  float sum = 0;
  for (size_t start = 0; start < inner; start += kTile) {
    a_tile[y][x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0;
    b_tile[y][x] = start + y < inner && column < columns ? b[(start + y) * columns + column] : 0;
    __syncthreads();
    for (unsigned k = 0; k < kTile; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  if (row < rows && column < columns) c[row * columns + column] = sum;
}
