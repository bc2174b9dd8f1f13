// Kernels that report what their launch gave them.

struct Padded {
  char tag;
  double weight;
  short count;
};

extern "C" __global__ void nothing() {}

extern "C" __global__ void mixed(char letter, Padded padded, short small, float4 vector, float real,
                                 double* out) {
  out[0] = letter;
  out[1] = padded.tag;
  out[2] = padded.weight;
  out[3] = padded.count;
  out[4] = small;
  out[5] = vector.x;
  out[6] = vector.y;
  out[7] = vector.z;
  out[8] = vector.w;
  out[9] = real;
}

template <int kSize>
struct Blob {
  unsigned char bytes[kSize];
};

extern "C" __global__ void large(unsigned char* out, Blob<8000> blob) {
  for (int i = 0; i < 8000; ++i) out[i] = blob.bytes[i];
}

// With the pointer, the most that a kernel can take.
extern "C" __global__ void largest(unsigned char* out, Blob<32756> blob) {
  for (int i = 0; i < 32756; ++i) out[i] = blob.bytes[i];
}

extern "C" __global__ void remember(const void* pointer, unsigned long long* out) {
  *out = reinterpret_cast<unsigned long long>(pointer);
}

// Each thread adds its six indices, as decimal digits after a 1, to a word of its own.
extern "C" __global__ void places(unsigned* out) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] +=
      1000000 + blockIdx.z * 100000 + blockIdx.y * 10000 + blockIdx.x * 1000 + threadIdx.z * 100 +
      threadIdx.y * 10 + threadIdx.x;
}

// Fills 4 KiB of static and `words` of dynamic shared memory, and reads both from other threads.
extern "C" __global__ void share(unsigned* out, unsigned words) {
  __shared__ unsigned fixed[1024];
  extern __shared__ unsigned dynamic[];
  for (unsigned i = threadIdx.x; i < 1024; i += blockDim.x) fixed[i] = i << 20;
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) dynamic[i] = i;
  __syncthreads();
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) {
    out[i] = dynamic[words - 1 - i] + fixed[(i + 1) % 1024];
  }
}

// Each block waits, though not for ever, until all have come, and notes how many it saw.
extern "C" __global__ void rendezvous(unsigned* arrived, unsigned* seen) {
  unsigned count = atomicAdd(arrived, 1u) + 1;
  for (int i = 0; i < (1 << 22) && count < gridDim.x; ++i) count = atomicAdd(arrived, 0u);
  seen[blockIdx.x] = count;
}

#if __CUDA_ARCH__ >= 900

// 100 times the size of the block's cluster, plus its rank there.
static __device__ unsigned PlaceInCluster() {
  unsigned size, rank;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return 100 * size + rank;
}

extern "C" __global__ void any_cluster(unsigned* out) { out[blockIdx.x] = PlaceInCluster(); }

extern "C" __global__ void __cluster_dims__(2, 1, 1) own_cluster(unsigned* out) {
  out[blockIdx.x] = PlaceInCluster();
}

#endif
