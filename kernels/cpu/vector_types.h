// CUDA's vector types, with its sizes, alignments and mangled names.

#ifndef OUTBOARD_KERNELS_CPU_VECTOR_TYPES_H_
#define OUTBOARD_KERNELS_CPU_VECTOR_TYPES_H_

// clang-format off
#define OUTBOARD_VECTOR4(name, T, alignment)                                          \
  struct alignas(alignment) name { T x, y, z, w; };                                   \
  constexpr name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }

#define OUTBOARD_VECTORS(name, T)                                                     \
  struct name##1 { T x; };                                                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                  \
  struct name##3 { T x, y, z; };                                                      \
  constexpr name##1 make_##name##1(T x) { return {x}; }                               \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                       \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }               \
  OUTBOARD_VECTOR4(name##4, T, sizeof(T) < 4 ? 4 * sizeof(T) : 16)

#define OUTBOARD_WIDE_VECTORS(name, T)                                                \
  OUTBOARD_VECTORS(name, T)                                                           \
  OUTBOARD_VECTOR4(name##4_16a, T, 16)                                                \
  OUTBOARD_VECTOR4(name##4_32a, T, 32)
// clang-format on

OUTBOARD_VECTORS(char, signed char)
OUTBOARD_VECTORS(uchar, unsigned char)
OUTBOARD_VECTORS(short, short)
OUTBOARD_VECTORS(ushort, unsigned short)
OUTBOARD_VECTORS(int, int)
OUTBOARD_VECTORS(uint, unsigned)
OUTBOARD_VECTORS(float, float)
OUTBOARD_WIDE_VECTORS(long, long)
OUTBOARD_WIDE_VECTORS(ulong, unsigned long)
OUTBOARD_WIDE_VECTORS(longlong, long long)
OUTBOARD_WIDE_VECTORS(ulonglong, unsigned long long)
OUTBOARD_WIDE_VECTORS(double, double)

#undef OUTBOARD_WIDE_VECTORS
#undef OUTBOARD_VECTORS
#undef OUTBOARD_VECTOR4

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
  unsigned x, y, z;
};

#endif  // OUTBOARD_KERNELS_CPU_VECTOR_TYPES_H_
