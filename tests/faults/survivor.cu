// Globals, and kernels that show what has outlived a worker.

__device__ unsigned table[4] = {1, 2, 3, 4};
__constant__ unsigned factor = 10;
__device__ __align__(4) unsigned char canvas[65536] = {7, 8, 9};

extern "C" __global__ void multiply_table() { table[threadIdx.x] *= factor; }

extern "C" __global__ void smudge_canvas() {
  for (unsigned i = threadIdx.x; i < sizeof canvas; i += blockDim.x) canvas[i] ^= 0x5a;
}

struct Link {
  const Link* next;
  unsigned long long value;
};

extern "C" __global__ void add_up(const Link* link, unsigned long long* sum) {
  for (*sum = 0; link != nullptr; link = link->next) *sum += link->value;
}

// Keeps changing two words, for five seconds at a clock of 1 GHz.
extern "C" __global__ void scribble(volatile unsigned* one, volatile unsigned* other) {
  const long long start = clock64();
  for (unsigned count = 1; clock64() - start < 5'000'000'000; ++count) {
    *one = count;
    *other = count;
    __threadfence_system();
    __nanosleep(100'000);
  }
}

// Counts the words that hold the number of their piece, from 1.
extern "C" __global__ void count_numbered(const unsigned* words, unsigned long long count,
                                          unsigned long long piece, unsigned long long* right) {
  unsigned long long own = 0;
  for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
       i += gridDim.x * blockDim.x)
    own += words[i] == i / piece + 1;
  atomicAdd(right, own);
}
