// Fifty different small kernels for `outboard bench`, each for one thread. No two commute, so the
// state ends up right only if every launch ran, in order, with its own argument.

using Word = unsigned long long;

#define STEP(tens, ones)                                                \
  extern "C" __global__ void step_##tens##ones(Word* state, Word add) { \
    *state = *state * (2 * (10 * tens + ones) + 3) + add;               \
  }

// clang-format off
#define TEN_STEPS(tens)                                                 \
  STEP(tens, 0) STEP(tens, 1) STEP(tens, 2) STEP(tens, 3) STEP(tens, 4) \
  STEP(tens, 5) STEP(tens, 6) STEP(tens, 7) STEP(tens, 8) STEP(tens, 9)

TEN_STEPS(0) TEN_STEPS(1) TEN_STEPS(2) TEN_STEPS(3) TEN_STEPS(4)
