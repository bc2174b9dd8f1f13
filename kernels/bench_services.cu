// The kernels of the rows for services in `outboard bench`. Every parameter takes 64 bits. This
// module must have no globals, because keeping those adds to each wait.

// These two kernels are for one thread.
extern "C" __global__ void add_number(unsigned* total, unsigned long long number) {
  *total += static_cast<unsigned>(number);
}

extern "C" __global__ void add_word(unsigned* total, const unsigned* word) { *total += *word; }

// Each block keeps its place on the device for that many cycles, and then counts itself.
extern "C" __global__ void occupy(unsigned* blocks, long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
  if (threadIdx.x == 0) atomicAdd(blocks, 1U);
}
