// The kernels of cpu_driver_test.cc.

__device__ int counter;

extern "C" __global__ void count(int* out) { *out = ++counter; }

// Holds its stream until the gate is opened.
extern "C" __global__ void hold(volatile int* gate) {
  while (*gate == 0) __nanosleep(100'000);
}

extern "C" __global__ void __launch_bounds__(256) bounded(int* out) {
  __shared__ int words[256];
  words[threadIdx.x] = 1;
  __syncthreads();
  *out = words[0];
}

__device__ int Descend(volatile int* depth) {
  volatile int frame[64] = {*depth};
  return frame[0] < 0 ? 0 : Descend(depth) + frame[1];
}

// The last thread of the last block fails, after a barrier has given each thread a stack.
extern "C" __global__ void fail(int* zero, int how) {
  __syncthreads();
  if (blockIdx.x + 1 < gridDim.x) return;
  if (how == 5 && threadIdx.x == 0) __syncthreads();
  if (how == 5) __syncwarp();
  if (threadIdx.x + 1 < blockDim.x) return;
  if (how == 0) *reinterpret_cast<int*>(static_cast<size_t>(*zero)) = 1;
  if (how == 1) __trap();
  if (how == 2) assert(*zero == 1);
  if (how == 3) *zero = Descend(zero);
  if (how == 4) *zero = how / *zero;
}
