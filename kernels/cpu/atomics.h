// CUDA's atomic functions, for the types that CUDA has them for.

#ifndef OUTBOARD_KERNELS_CPU_ATOMICS_H_
#define OUTBOARD_KERNELS_CPU_ATOMICS_H_

#include <type_traits>

namespace outboard::cpu {

template <typename T, typename... Types>
concept OneOf = (std::is_same_v<T, Types> || ...);

// Replaces a value by a function of it, and returns the old one.
template <typename T, typename Function>
T Update(T* address, Function function) {
  T old;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  T updated;
  do {
    updated = function(old);
  } while (!__atomic_compare_exchange(address, &old, &updated, /*weak=*/true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED));
  return old;
}

}  // namespace outboard::cpu

// As templates, they give way to a source's own overloads, such as an atomicMax for floats.
// clang-format off
#define OUTBOARD_SCOPED_ATOMIC(name, result, ...)                                              \
  template <outboard::cpu::OneOf<__VA_ARGS__> T>                                               \
  T name(T* address, std::type_identity_t<T> value) {                                          \
    return outboard::cpu::Update(address, [value]([[maybe_unused]] T old) { return result; }); \
  }

#define OUTBOARD_ATOMIC(name, ...)                                                             \
  OUTBOARD_SCOPED_ATOMIC(name, __VA_ARGS__)                                                    \
  OUTBOARD_SCOPED_ATOMIC(name##_block, __VA_ARGS__)                                            \
  OUTBOARD_SCOPED_ATOMIC(name##_system, __VA_ARGS__)

#define OUTBOARD_COMPARE_AND_SWAP(name)                                                        \
  template <outboard::cpu::OneOf<int, unsigned, unsigned long long, unsigned short> T>         \
  T name(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {        \
    return __sync_val_compare_and_swap(address, expected, value);                              \
  }

OUTBOARD_ATOMIC(atomicAdd, old + value, int, unsigned, unsigned long long, float, double)
OUTBOARD_ATOMIC(atomicSub, old - value, int, unsigned)
OUTBOARD_ATOMIC(atomicExch, value, int, unsigned, unsigned long long, float)
OUTBOARD_ATOMIC(atomicMin, value < old ? value : old, int, unsigned, long long, unsigned long long)
OUTBOARD_ATOMIC(atomicMax, value > old ? value : old, int, unsigned, long long, unsigned long long)
OUTBOARD_ATOMIC(atomicAnd, old & value, int, unsigned, long long, unsigned long long)
OUTBOARD_ATOMIC(atomicOr, old | value, int, unsigned, long long, unsigned long long)
OUTBOARD_ATOMIC(atomicXor, old ^ value, int, unsigned, long long, unsigned long long)
OUTBOARD_ATOMIC(atomicInc, old >= value ? 0 : old + 1, unsigned)
OUTBOARD_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1, unsigned)
OUTBOARD_COMPARE_AND_SWAP(atomicCAS)
OUTBOARD_COMPARE_AND_SWAP(atomicCAS_block)
OUTBOARD_COMPARE_AND_SWAP(atomicCAS_system)
// clang-format on

#undef OUTBOARD_COMPARE_AND_SWAP
#undef OUTBOARD_ATOMIC
#undef OUTBOARD_SCOPED_ATOMIC

#endif  // OUTBOARD_KERNELS_CPU_ATOMICS_H_
