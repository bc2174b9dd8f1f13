#include "tests/libraries/program/device.h"

#include <atomic>
#include <cstdio>

namespace outboard::test {

void* UploadBytes(const void* bytes, size_t size) {
  void* memory = nullptr;
  Must(cudaMalloc(&memory, size));
  Must(cudaMemcpy(memory, bytes, size, cudaMemcpyHostToDevice));
  Must(cudaStreamSynchronize(nullptr));
  return memory;
}

cudaStream_t NewStream(unsigned flags) {
  cudaStream_t stream = nullptr;
  Must(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

cudaGraphExec_t Capture(cudaStream_t stream, const std::function<void()>& body) {
  Must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  body();
  cudaGraph_t graph = nullptr;
  Must(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = nullptr;
  Must(cudaGraphInstantiate(&executable, graph, 0));
  Must(cudaGraphDestroy(graph));
  return executable;
}

cudaGraph_t CaptureBranches(cudaStream_t stream, cudaStream_t side,
                            const std::function<void()>& body) {
  cudaEvent_t event = nullptr;
  Must(cudaEventCreate(&event));
  Must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  Must(cudaEventRecord(event, stream));
  Must(cudaStreamWaitEvent(side, event));
  body();
  Must(cudaEventRecord(event, side));
  Must(cudaStreamWaitEvent(stream, event));
  cudaGraph_t graph = nullptr;
  Must(cudaStreamEndCapture(stream, &graph));
  Must(cudaEventDestroy(event));
  return graph;
}

void AwaitTheTest() {
  std::puts("waiting");
  std::fflush(stdout);
  std::getchar();
}

PinnedGate::PinnedGate() {
  Must(cudaMallocHost(reinterpret_cast<void**>(&gate_), sizeof *gate_));
  *gate_ = {};
}

unsigned PinnedGate::arrivals() const { return std::atomic_ref(gate_->arrivals); }

void PinnedGate::AwaitArrival() const {
  if (!Eventually([this] { return arrivals() != 0; })) Abandon("nothing comes to the gate");
}

void PinnedGate::Open() const { std::atomic_ref(gate_->is_open) = 1; }

Kernels::Kernels() {
  Must(cudaFree(nullptr));
  CUmodule module = nullptr;
  Must(cuModuleLoad(&module, ModulePath("basic").c_str()));
  Must(cuModuleGetFunction(&store_, module, "store"));
  Must(cuModuleGetFunction(&hold_, module, "hold"));
  Must(cuFuncLoad(store_));
}

void Kernels::Store(cudaStream_t stream, float* to, float value) const {
  void* arguments[] = {&to, &value};
  Must(cuLaunchKernel(store_, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
}

void Kernels::Hold(cudaStream_t stream, const PinnedGate& gate) const {
  float* flags = gate.as_input();
  int64_t at_least = 0, at_most = std::chrono::nanoseconds(kPatience).count();
  void* arguments[] = {&flags, &at_least, &at_most};
  Must(cuLaunchKernel(hold_, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
  gate.AwaitArrival();
}

}  // namespace outboard::test
