// What CUDA's math library adds to the C library's.

#ifndef OUTBOARD_KERNELS_CPU_MATH_FUNCTIONS_H_
#define OUTBOARD_KERNELS_CPU_MATH_FUNCTIONS_H_

#include <math.h>

// Mixed operands convert as they do in arithmetic.
#define OUTBOARD_MIN_MAX(A, B, Result)                                                            \
  inline Result min(A a, B b) { return static_cast<Result>(a) < static_cast<Result>(b) ? a : b; } \
  inline Result max(A a, B b) { return static_cast<Result>(a) > static_cast<Result>(b) ? a : b; }

#define OUTBOARD_INTEGER_MIN_MAX(T)           \
  OUTBOARD_MIN_MAX(T, T, T)                   \
  OUTBOARD_MIN_MAX(unsigned T, T, unsigned T) \
  OUTBOARD_MIN_MAX(T, unsigned T, unsigned T) \
  OUTBOARD_MIN_MAX(unsigned T, unsigned T, unsigned T)

OUTBOARD_INTEGER_MIN_MAX(int)
OUTBOARD_INTEGER_MIN_MAX(long)
OUTBOARD_INTEGER_MIN_MAX(long long)

#undef OUTBOARD_INTEGER_MIN_MAX
#undef OUTBOARD_MIN_MAX

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(a, b); }
inline double max(float a, double b) { return fmax(a, b); }
inline double min(double a, float b) { return fmin(a, b); }
inline double max(double a, float b) { return fmax(a, b); }
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

// The argument is reduced before it meets pi, so that whole and half turns come out exact.
inline double sinpi(double x) noexcept {
  const double turn = remainder(x, 2.0);
  return sin(M_PI * (fabs(turn) > 0.5 ? copysign(1.0, turn) - turn : turn));
}
inline double cospi(double x) noexcept { return sin(M_PI * (0.5 - fabs(remainder(x, 2.0)))); }
inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline double rcbrt(double x) noexcept { return 1 / cbrt(x); }
inline double normcdf(double x) noexcept { return erfc(-x * M_SQRT1_2) / 2; }
inline double rhypot(double x, double y) noexcept { return 1 / hypot(x, y); }
inline double norm3d(double x, double y, double z) noexcept { return hypot(hypot(x, y), z); }
inline double rnorm3d(double x, double y, double z) noexcept { return 1 / norm3d(x, y, z); }

// Single precision, under both of its names.
#define OUTBOARD_SINGLE(name)                                        \
  inline float name##f(float x) noexcept { return name(double{x}); } \
  inline float name(float x) noexcept { return name##f(x); }

OUTBOARD_SINGLE(sinpi)
OUTBOARD_SINGLE(cospi)
OUTBOARD_SINGLE(rsqrt)
OUTBOARD_SINGLE(rcbrt)
OUTBOARD_SINGLE(normcdf)

#undef OUTBOARD_SINGLE

inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline float rnorm3df(float x, float y, float z) { return rnorm3d(x, y, z); }
inline float fdividef(float x, float y) { return x / y; }
inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }

inline void sincospi(double x, double* sine, double* cosine) {
  *sine = sinpi(x);
  *cosine = cospi(x);
}

inline void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpif(x);
  *cosine = cospif(x);
}

// The fast forms are the accurate ones here. The C library declares these names but keeps them to
// itself, so the definitions must match its declarations.
extern "C" {
inline float __expf(float x) noexcept { return expf(x); }
inline float __exp10f(float x) noexcept { return exp10f(x); }
inline float __logf(float x) noexcept { return logf(x); }
inline float __log2f(float x) noexcept { return log2f(x); }
inline float __log10f(float x) noexcept { return log10f(x); }
inline float __sinf(float x) noexcept { return sinf(x); }
inline float __cosf(float x) noexcept { return cosf(x); }
inline float __tanf(float x) noexcept { return tanf(x); }
inline float __tanhf(float x) noexcept { return tanhf(x); }
inline float __powf(float x, float y) noexcept { return powf(x, y); }
inline void __sincosf(float x, float* sine, float* cosine) noexcept { sincosf(x, sine, cosine); }
}

inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dsub_rn(double x, double y) { return x - y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline double __ddiv_rn(double x, double y) { return x / y; }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }

#endif  // OUTBOARD_KERNELS_CPU_MATH_FUNCTIONS_H_
