// With ALLOCATE set, it uses the device before and after main(), and otherwise never.

#include "check.cuh"

__device__ int variable;
__global__ void Unused() { ++variable; }

static struct Holder {
  Holder() {
    if (std::getenv("ALLOCATE") == nullptr) return;
    std::printf("before: %s\n", cudaGetErrorName(cudaMalloc(&byte, 1)));
    CHECK(cudaMemset(byte, 7, 1));
  }
  ~Holder() {
    if (byte == nullptr) return;
    const int value = Fetch(byte);
    std::printf("after: %d, %s\n", value, cudaGetErrorName(cudaFree(byte)));
  }
  unsigned char* byte = nullptr;
} holder;

int main() { std::puts("main"); }
