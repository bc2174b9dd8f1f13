// The chaos test's work. chaos/model.cc does the same arithmetic on the host.

constexpr unsigned kStateWords = 1024;

struct State {
  unsigned words[kStateWords];
};

// No word is zero, so that a recovery which loses an initial value shows.
constexpr State InitialState() {
  State initial = {};
  for (unsigned i = 0; i < kStateWords; ++i) initial.words[i] = (i + 1) * 2654435761u;
  return initial;
}
constexpr State kInitialState = InitialState();

__device__ State state = kInitialState;

namespace {

// The result shows a step that is left out, done twice, or done out of order.
__device__ void Stir(unsigned* to, const unsigned* from, unsigned count, unsigned salt) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    to[i] = to[i] * 31 + (from[i] ^ salt);
  }
}

}  // namespace

extern "C" __global__ void stir(unsigned* to, const unsigned* from, unsigned count, unsigned salt) {
  Stir(to, from, count, salt);
}

// It reaches the global by name, and so shows whether a Span still stands for the real one.
extern "C" __global__ void stir_state(unsigned first, const unsigned* from, unsigned count,
                                      unsigned salt) {
  Stir(state.words + first, from, count, salt);
}
