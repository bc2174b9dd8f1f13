/* Registers a module before main and launches its kernel, with the calls that nvcc generates. The
 * module is the file that MODULE names, so it can be one for the CPU driver. */

#include <cuda_runtime_api.h>
#include <fatbinary_section.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define LAUNCH __cudaLaunchKernel_ptsz
#else
#define LAUNCH __cudaLaunchKernel
#endif

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier,readability-identifier-naming) */
void** __cudaRegisterFatBinary(const void*);
void __cudaRegisterFatBinaryEnd(void**);
void __cudaUnregisterFatBinary(void**);
void __cudaRegisterFunction(void**, const char*, const char*, const char*, int, void*, void*, void*,
                            void*, int*);
cudaError_t __cudaGetKernel(cudaKernel_t*, const void*);
cudaError_t LAUNCH(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t);

/* The user's own function, which is named like one of the runtime's. */
__attribute__((noinline)) static int cudaCheck(cudaError_t error) {
  if (error != cudaSuccess) puts(cudaGetErrorName(error));
  return error == cudaSuccess;
}
/* NOLINTEND(clang-diagnostic-reserved-identifier,readability-identifier-naming) */

static unsigned long long g_image[1 << 20];
static const char kMix = 0;
static void** g_handle;

__attribute__((constructor)) static void Register(void) {
  static const __fatBinC_Wrapper_t wrapper = {FATBINC_MAGIC, FATBINC_VERSION, g_image, NULL};
  FILE* const file = fopen(getenv("MODULE"), "rb");
  if (file == NULL || fread(g_image, 1, sizeof g_image, file) == 0) abort();
  fclose(file);
  g_handle = __cudaRegisterFatBinary(&wrapper);
  __cudaRegisterFunction(g_handle, &kMix, "mix", "mix", -1, NULL, NULL, NULL, NULL, NULL);
  __cudaRegisterFatBinaryEnd(g_handle);
}

__attribute__((destructor)) static void Unregister(void) { __cudaUnregisterFatBinary(g_handle); }

/* Prints 33, or the name of the first error. */
/* NOLINTNEXTLINE(misc-use-internal-linkage) */
void Work(void) {
  unsigned *word = NULL, value = 1, added = 2;
  void* arguments[] = {(void*)&word, &added};
  const dim3 one = {1, 1, 1};
  cudaKernel_t kernel = NULL;
  if (cudaCheck(cudaMalloc((void**)&word, sizeof value)) &&
      cudaCheck(cudaMemcpy(word, &value, sizeof value, cudaMemcpyHostToDevice)) &&
      cudaCheck(__cudaGetKernel(&kernel, &kMix)) &&
      cudaCheck(LAUNCH(kernel, one, one, arguments, 0, NULL)) &&
      cudaCheck(cudaMemcpy(&value, word, sizeof value, cudaMemcpyDeviceToHost)) &&
      cudaCheck(cudaFree(word))) {
    printf("%u\n", value);
  }
}
