// Built in every format that a module can have.

extern "C" __global__ void affine(unsigned* values) {
  values[threadIdx.x] = 3 * values[threadIdx.x] + 1;
}

// Keeps 64 values alive at once, and so takes more than 32 registers unless it is held to them.
extern "C" __global__ void hungry(volatile unsigned* values) {
  unsigned held[64];
  for (int i = 0; i < 64; ++i) held[i] = values[i];
  for (int i = 0; i < 64; ++i) values[i] = held[63 - i];
}

static __device__ unsigned calls;

extern "C" __global__ void count_calls(unsigned* out) {
  static unsigned local = 10;
  volatile __shared__ unsigned step;
  step = 1;
  out[0] = calls += step;
  out[1] = ++local;
}
