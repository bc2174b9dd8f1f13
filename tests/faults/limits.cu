// Kernels that make the driver take device memory.

#include <stdlib.h>

extern "C" __global__ void deep(unsigned* word) {
  volatile unsigned local[1024];
  for (unsigned i = 0; i < 1024; ++i) local[i] = i;
  *word = local[*word % 1024] + 1;
}

extern "C" __global__ void try_malloc(unsigned* succeeded, unsigned long long size) {
  void* volatile memory = malloc(size);
  *succeeded = memory != nullptr;
  free(memory);
}
