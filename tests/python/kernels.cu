// Kernels of the Python package's tests, which compile them for the device.

extern "C" __global__ void scale(float* x, float factor, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] *= factor;
}

extern "C" __global__ void mix(unsigned* word, unsigned value) { *word = *word * 31 + value; }

__global__ void typed(double* out, int a, float b, unsigned char c, long long d, bool e) {
  out[0] = a;
  out[1] = b;
  out[2] = c;
  out[3] = static_cast<double>(d);
  out[4] = e ? 1 : 0;
}

template <typename T>
__global__ void set(T* out, T value) {
  *out = value;
}

struct Padded {
  char tag;
  double* out;
  short count;
  double step;
};

extern "C" __global__ void ramp(Padded how) {
  for (int i = 0; i < how.count; ++i) how.out[i] = how.tag + i * how.step;
}

extern "C" __global__ void reverse(int* x) {
  extern __shared__ int copy[];
  copy[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = copy[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void shape(unsigned* out) {
  const unsigned sizes[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
  for (int i = 0; i < 6; ++i) out[i] = sizes[i];
}

__device__ int table[4] = {1, 2, 3, 4};

extern "C" __global__ void greet() { printf("%d\n", table[0] + table[3]); }

extern "C" __global__ void trap() { __trap(); }

// Until the flag is set, or some twenty seconds have passed.
extern "C" __global__ void hold(const volatile int* flag) {
  for (int i = 0; i < 40000 && *flag == 0; ++i) __nanosleep(500000);
}
