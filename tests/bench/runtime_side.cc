// outboard-bench-services-BUILD WORKLOAD PLAN: the rows of services.h on the CUDA runtime,
// whoever's library has it. WORKLOAD is the start of each row's id.

#include <cuda_runtime_api.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/base/status.h"
#include "tests/bench/output.h"
#include "tests/bench/runtime_launch.h"
#include "tests/bench/services.h"

namespace outboard::bench {
namespace {

absl::Status ToStatus(cudaError_t error, const char* function) {
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(function, " gave ", cudaGetErrorName(error)));
}

#define CALL(function, ...) ToStatus(function(__VA_ARGS__), #function)

void* PointerTo(const Memory& memory) { return reinterpret_cast<void*>(memory.address()); }

class RuntimeMemory : public Memory {
 public:
  RuntimeMemory(void* pointer, size_t size, cudaError_t (*free)(void*))
      : Memory(reinterpret_cast<uint64_t>(pointer), size), free_(free) {}
  ~RuntimeMemory() override { free_(PointerTo(*this)); }

 private:
  cudaError_t (*free_)(void*);
};

class RuntimeQueue : public Queue {
 public:
  ~RuntimeQueue() override {
    if (event_ != nullptr) cudaEventDestroy(event_);
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  absl::Status Open(int priority) {
    RETURN_IF_ERROR(CALL(cudaStreamCreateWithPriority, &stream_, cudaStreamNonBlocking, priority));
    return CALL(cudaEventCreateWithFlags, &event_, cudaEventDisableTiming);
  }

  absl::Status LaunchWith(KernelId kernel, Shape shape,
                          std::span<const Argument> arguments) override {
    return CALL(LaunchServiceKernel, kernel, shape.blocks, shape.threads, stream_,
                arguments[0].value, arguments[1].value);
  }
  absl::Status Fill(const Memory& to, uint8_t byte) override {
    return CALL(cudaMemsetAsync, PointerTo(to), byte, to.size(), stream_);
  }
  absl::Status Copy(const Memory& to, const Memory& from) override {
    return CALL(cudaMemcpyAsync, PointerTo(to), PointerTo(from), from.size(), cudaMemcpyDefault,
                stream_);
  }
  absl::Status RecordEvent() override { return CALL(cudaEventRecord, event_, stream_); }
  absl::Status Wait() override { return CALL(cudaStreamSynchronize, stream_); }

  // Captures a fork into one more stream for each call, and the join. The graph lasts as long as
  // the process.
  absl::StatusOr<Replay> RecordBranches(const std::vector<Call>& calls) {
    std::vector<RuntimeQueue> branches(calls.size());
    for (RuntimeQueue& branch : branches) RETURN_IF_ERROR(branch.Open(0));
    RETURN_IF_ERROR(CALL(cudaStreamBeginCapture, stream_, cudaStreamCaptureModeGlobal));
    RETURN_IF_ERROR(RecordEvent());
    for (size_t i = 0; i < calls.size(); ++i) {
      RETURN_IF_ERROR(branches[i].Follow(*this));
      RETURN_IF_ERROR(branches[i].LaunchWith(calls[i].kernel, calls[i].shape, calls[i].arguments));
      RETURN_IF_ERROR(branches[i].RecordEvent());
    }
    for (const RuntimeQueue& branch : branches) RETURN_IF_ERROR(Follow(branch));
    cudaGraph_t graph = nullptr;
    RETURN_IF_ERROR(CALL(cudaStreamEndCapture, stream_, &graph));
    cudaGraphExec_t executable = nullptr;
    RETURN_IF_ERROR(CALL(cudaGraphInstantiate, &executable, graph, 0));
    return [this, executable] { return CALL(cudaGraphLaunch, executable, stream_); };
  }

 private:
  absl::Status Follow(const RuntimeQueue& other) {
    return CALL(cudaStreamWaitEvent, stream_, other.event_, 0);
  }

  cudaStream_t stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
};

class RuntimeDevice : public Device {
 public:
  absl::StatusOr<std::unique_ptr<Memory>> Allocate(size_t size) override {
    void* pointer = nullptr;
    RETURN_IF_ERROR(CALL(cudaMalloc, &pointer, size));
    return std::make_unique<RuntimeMemory>(pointer, size, cudaFree);
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(size_t size) override {
    void* pointer = nullptr;
    RETURN_IF_ERROR(CALL(cudaMallocHost, &pointer, size));
    return std::make_unique<RuntimeMemory>(pointer, size, cudaFreeHost);
  }

  absl::StatusOr<std::unique_ptr<Queue>> OpenQueue(int priority) override {
    auto queue = std::make_unique<RuntimeQueue>();
    RETURN_IF_ERROR(queue->Open(priority));
    return queue;
  }
};

absl::Status MeasureRows(const std::string& workload, const Scale& scale) {
  RuntimeDevice device;
  const Service service{device, 0, scale, [](Queue& queue, const std::vector<Call>& calls) {
                          return dynamic_cast<RuntimeQueue&>(queue).RecordBranches(calls);
                        }};
  // Opening a session takes a spare worker, and the device stalls while the server makes another.
  RETURN_IF_ERROR(CALL(cudaFree, nullptr));
  std::this_thread::sleep_for(5 * scale.settle);
  for (const ServiceRow& row : ServiceRows(scale)) {
    const std::string id = absl::StrCat(workload, "_", row.id);
    const absl::StatusOr<Samples> samples = row.measure(service);
    if (!samples.ok()) return WithContext(samples.status(), id);
    Announce(id, *samples);
    PrintSamples(id, *samples);
  }
  return absl::OkStatus();
}

#undef CALL

}  // namespace
}  // namespace outboard::bench

int main(int argc, char** argv) {
  namespace bench = outboard::bench;
  const std::optional<bench::Plan> plan = argc == 3 ? bench::Plan::FromWord(argv[2]) : std::nullopt;
  if (!plan) {
    std::fprintf(stderr, "usage: %s WORKLOAD PLAN\nThis is a part of `outboard bench`.\n", argv[0]);
    return 2;
  }
  return bench::PrintOutcome(bench::MeasureRows(argv[1], bench::ScaleOf(*plan)));
}
