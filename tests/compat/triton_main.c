/* Runs the launchers that Triton has written for triton_kernels.py, and counts right results. The
 * inputs are small whole numbers, so that every sum is exact. */

#include <cuda.h>
#include <stdio.h>

/* The test names the launchers' own names with -D. */
CUresult ADD(CUstream stream, CUdeviceptr x, CUdeviceptr y, CUdeviceptr out, int32_t count);
CUresult MULTIPLY(CUstream stream, CUdeviceptr a, CUdeviceptr b, CUdeviceptr out, int32_t n);

enum { kSide = 256, kCount = kSide * kSide };

static float a[kCount], b[kCount], out[kCount];

static void Must(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  fprintf(stderr, "a call gave %d\n", result);
  exit(1);
}

int main(void) {
  CUcontext context;
  CUstream stream;
  CUdeviceptr on_device[3];
  Must(cuInit(0));
  Must(cuCtxCreate(&context, NULL, 0, 0));
  Must(cuStreamCreate(&stream, 0));
  for (int i = 0; i < 3; ++i) Must(cuMemAlloc(&on_device[i], sizeof a));
  for (int i = 0; i < kCount; ++i) a[i] = (float)(i % 7 - 3), b[i] = (float)(i % 11 - 5);
  Must(cuMemcpyHtoD(on_device[0], a, sizeof a));
  Must(cuMemcpyHtoD(on_device[1], b, sizeof b));

  int right = 0;
  Must(ADD(stream, on_device[0], on_device[1], on_device[2], kCount));
  Must(cuMemcpyDtoH(out, on_device[2], sizeof out));
  for (int i = 0; i < kCount; ++i) right += out[i] == a[i] + b[i];
  printf("%d right sums\n", right);

  right = 0;
  Must(MULTIPLY(stream, on_device[0], on_device[1], on_device[2], kSide));
  Must(cuMemcpyDtoH(out, on_device[2], sizeof out));
  for (int i = 0; i < kCount; ++i) {
    float expected = 0;
    for (int k = 0; k < kSide; ++k) expected += a[i / kSide * kSide + k] * b[k * kSide + i % kSide];
    right += out[i] == expected;
  }
  printf("%d right products\n", right);
  Must(cuCtxDestroy(context));
}
