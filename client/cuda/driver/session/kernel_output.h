// Prints what a context's kernels have printed.
//
// NVIDIA's driver prints it when the program waits. Asking for it takes a turn of the worker's, so
// that is done only while a kernel that may print is not known to be done.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_SESSION_KERNEL_OUTPUT_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_SESSION_KERNEL_OUTPUT_H_

#include <cuda.h>

#include <atomic>
#include <cstdint>

#include "outboard/session.h"
#include "proto/base/mutex.h"

namespace outboard::cuda {

// Safe from many threads.
class KernelOutput {
 public:
  // Stands for a wait that is not for a stream.
  static constexpr uint64_t kNoStream = 0;

  // `error` is the context's sticky error.
  KernelOutput(const Session& session, const std::atomic<CUresult>& error)
      : session_(session), error_(error) {}

  // Call it after submitting a kernel that may print.
  void NotePrintingKernel(uint64_t stream);

  // Call one of these before a wait for a stream, or for the whole context. If it returns true,
  // call Flush after the wait.
  bool BeginWait(uint64_t stream);
  bool BeginWaitForAll() { return printing_stream_.exchange(kNoStream) != kNoStream; }

  void Flush();

 private:
  static constexpr uint64_t kSeveralStreams = UINT64_MAX;

  const Session& session_;
  const std::atomic<CUresult>& error_;
  std::atomic<uint64_t> printing_stream_ = kNoStream;
  Mutex mutex_;  // It keeps the output in order when several threads flush.
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_SESSION_KERNEL_OUTPUT_H_
