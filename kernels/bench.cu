// The kernels of `outboard bench`. Every parameter takes 64 bits. This module must have no globals,
// because keeping those adds to each wait.

using Word = unsigned long long;

// Gives each thread one run of neighbouring words. That is quick enough on a GPU, for kernels that
// are never timed, and it keeps the CPU driver in its caches.
struct Share {
  Word begin;
  Word end;
};

static __device__ Share ShareOf(Word count) {
  const Word threads = static_cast<Word>(gridDim.x) * blockDim.x;
  const Word thread = static_cast<Word>(blockIdx.x) * blockDim.x + threadIdx.x;
  return {count * thread / threads, count * (thread + 1) / threads};
}

// The timed kernel, for one thread. The counter ends up right only if every launch ran, alone.
extern "C" __global__ void increment(unsigned* counter) { *counter += 1; }

// Writes the sequence first, first + step, first + 2 * step, ...
extern "C" __global__ void write_sequence(Word* words, Word count, Word first, Word step) {
  const Share share = ShareOf(count);
  for (Word i = share.begin; i < share.end; ++i) words[i] = first + i * step;
}

// Adds the number of words that hold that sequence's value to the counter.
extern "C" __global__ void count_sequence(const Word* words, Word count, Word first, Word step,
                                          unsigned* counter) {
  const Share share = ShareOf(count);
  unsigned right = 0;
  for (Word i = share.begin; i < share.end; ++i) right += words[i] == first + i * step;
  atomicAdd(counter, right);
}

// A small kernel of a known length, for one thread.
extern "C" __global__ void dwell(unsigned* counter, long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
  ++*counter;
}
