// Memory, streams and kernels for the tests of this program. Everything here ends the test if it
// fails.

#ifndef OUTBOARD_TESTS_LIBRARIES_PROGRAM_DEVICE_H_
#define OUTBOARD_TESTS_LIBRARIES_PROGRAM_DEVICE_H_

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <source_location>
#include <string>
#include <type_traits>
#include <vector>

#include "tests/libraries/stand_in/tricks.h"
#include "tests/support/environment.h"
#include "tests/support/status.h"

namespace outboard::test {

using Floats = std::vector<float>;

// For the statuses of the driver, the runtime and the libraries.
template <typename Status>
requires std::is_enum_v<Status>
void Must(Status status, std::source_location where = std::source_location::current()) {
  if (status != 0) Abandon("the call gave the status " + std::to_string(status), where);
}

// Memory and streams last as long as the context.
void* UploadBytes(const void* bytes, size_t size);
template <typename T = float>
T* Upload(const std::vector<T>& values) {
  return static_cast<T*>(UploadBytes(values.data(), values.size() * sizeof(T)));
}
template <typename T>
std::vector<T> Download(const T* from, cudaStream_t stream, size_t count = 1) {
  std::vector<T> values(count);
  Must(cudaMemcpyAsync(values.data(), from, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
  Must(cudaStreamSynchronize(stream));
  return values;
}

cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking);

// The graph of what `body` submits to the stream.
cudaGraphExec_t Capture(cudaStream_t stream, const std::function<void()>& body);
// The side stream forks from the first before the body, and joins it afterwards.
cudaGraph_t CaptureBranches(cudaStream_t stream, cudaStream_t side,
                            const std::function<void()>& body);

// Says that it waits, and does so until its input has a line.
void AwaitTheTest();

// A gate in pinned memory, for the stand-ins' tricks or for Kernels::Hold. It opens at its end.
class PinnedGate {
 public:
  PinnedGate();
  PinnedGate(const PinnedGate&) = delete;
  ~PinnedGate() { Open(); }

  float* as_input() const { return reinterpret_cast<float*>(gate_); }
  unsigned arrivals() const;
  void AwaitArrival() const;
  void Open() const;

 private:
  stand_in::Gate* gate_ = nullptr;
};

// Those of basic.cu, in the current context.
class Kernels {
 public:
  Kernels();

  void Store(cudaStream_t stream, float* to, float value) const;
  // Returns once the kernel runs. The gate's arrivals stay at 1 while it does.
  void Hold(cudaStream_t stream, const PinnedGate& gate) const;

 private:
  CUfunction store_ = nullptr, hold_ = nullptr;
};

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_LIBRARIES_PROGRAM_DEVICE_H_
