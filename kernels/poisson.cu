// Conjugate gradients for Poisson's equation on a square grid, for `outboard bench`.
//
// There is a thread for each point, in at most 64 blocks of 256. A dot product is left as one part
// for each block, which its readers add up in a fixed order, so every run gives the same bits.

using Word = unsigned long long;

static __device__ unsigned Point() { return blockIdx.x * blockDim.x + threadIdx.x; }

static __device__ double WarpSum(double value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

static __device__ double Total(const double* parts) {
  const unsigned lane = threadIdx.x % 32;
  const double low = lane < gridDim.x ? parts[lane] : 0;
  const double high = lane + 32 < gridDim.x ? parts[lane + 32] : 0;
  return WarpSum(low + high);
}

// q = A p, for the five-point stencil with zeros around the grid.
extern "C" __global__ void apply(double* q, const double* p, Word width) {
  const unsigned i = Point();
  const auto n = static_cast<unsigned>(width);
  const double left = i % n > 0 ? p[i - 1] : 0;
  const double right = i % n < n - 1 ? p[i + 1] : 0;
  const double up = i >= n ? p[i - n] : 0;
  const double down = i < n * n - n ? p[i + n] : 0;
  q[i] = 4 * p[i] - left - right - up - down;
}

extern "C" __global__ void dot(double* parts, const double* a, const double* b) {
  __shared__ double warps[8];
  const double sum = WarpSum(a[Point()] * b[Point()]);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  double part = 0;
  for (const double each : warps) part += each;
  parts[blockIdx.x] = part;
}

// x += alpha p and r -= alpha q, where alpha = (r . r) / (p . q).
extern "C" __global__ void advance(double* x, double* r, const double* p, const double* q,
                                   const double* rr, const double* pq) {
  const unsigned i = Point();
  const double xi = x[i], ri = r[i], pi = p[i], qi = q[i];
  const double alpha = Total(rr) / Total(pq);
  x[i] = xi + alpha * pi;
  r[i] = ri - alpha * qi;
}

// p = r + beta p, where beta is the new r . r over the old.
extern "C" __global__ void turn(double* p, const double* r, const double* rr,
                                const double* old_rr) {
  const unsigned i = Point();
  const double pi = p[i], ri = r[i];
  p[i] = ri + Total(rr) / Total(old_rr) * pi;
}
