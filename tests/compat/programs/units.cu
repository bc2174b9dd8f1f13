// A program of two translation units, of which other_unit.cu is the second. With an argument, it
// loads that one as a library instead, twice.

#include <dlfcn.h>

#include "units.cuh"

extern "C" [[gnu::weak]] int RunOtherUnit();

static __global__ void Own(int* out) { *out += 1; }

#ifdef __CUDACC_RDC__
extern __device__ int Triple(int value);
extern __device__ int shared_variable;
__global__ void Across(int* out) { *out = Triple(shared_variable); }
#endif

int main(int argc, char** argv) {
  int* number = Zeros<int>();
  for (int round = 0; round < 2; ++round) {
    void* library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : nullptr;
    const auto run =
        argc > 1 ? reinterpret_cast<int (*)()>(dlsym(library, "RunOtherUnit")) : RunOtherUnit;
    std::printf("other %d\n", run());
    if (library != nullptr) dlclose(library);
    Own<<<1, 1>>>(number);
    Add<<<1, 1>>>(number, 10);
    std::printf("own %d\n", Fetch(number));
  }
#ifdef __CUDACC_RDC__
  Across<<<1, 1>>>(number);
  std::printf("across %d\n", Fetch(number));
#endif
}
