// CUDA C++ for g++. `outboard compile --target cpu` puts this before the user's source.

#ifndef OUTBOARD_KERNELS_CPU_LANGUAGE_H_
#define OUTBOARD_KERNELS_CPU_LANGUAGE_H_

// What nvcc gives a source without being asked.
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <new>

#include "kernels/cpu/atomics.h"
#include "kernels/cpu/intrinsics.h"
#include "kernels/cpu/math_functions.h"
#include "kernels/cpu/table.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/vector_types.h"
#include "kernels/cpu/warp.h"

// Code under `#if __CUDA_ARCH__ >= ...` must not vanish. Turing is the oldest that CUDA 13 knows.
#define __CUDA_ARCH__ 750
#define __OUTBOARD_CPU__ 1

// A source is compiled twice. The first object is only read, by client/cli/compile/survey.cc, and
// these attributes leave the marks that it looks for. They are the ones that g++ also honors on
// templates and on static functions.
#ifdef OUTBOARD_KERNEL_MARK
#define __global__ __attribute__((used, aligned(OUTBOARD_KERNEL_MARK)))
#define __device__ __attribute__((aligned(OUTBOARD_VARIABLE_MARK)))
#define __launch_bounds__(threads, ...) __attribute__((patchable_function_entry(threads, threads)))
#else
#define __global__
#define __device__
#define __launch_bounds__(...)
#endif

#define __constant__ __device__
#define __host__
// A host thread runs one block at a time, so what is the thread's is the block's.
#define __shared__ thread_local
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline
// Empty, because the standard library writes __attribute__((__noinline__)).
#define __noinline__
#define __grid_constant__
#define __maxnreg__(registers)
#define __builtin_assume(condition) static_cast<void>(0)

#define __managed__ _Pragma("GCC error \"the CPU driver has no managed memory\"")
#define __cluster_dims__(...) _Pragma("GCC error \"the CPU driver has no clusters\"")

#endif  // OUTBOARD_KERNELS_CPU_LANGUAGE_H_
