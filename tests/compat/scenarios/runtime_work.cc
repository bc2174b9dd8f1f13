// The runtime's launches, streams, events and graphs.

#include "tests/compat/scenarios/runtime.h"

namespace outboard::scenario {
namespace {

SCENARIO(RuntimeLaunches) {
  void** module = RegisterModule();
  uint32_t* word = ToDevice({1});
  const Symbols& the = g_on_host;
  cudaFuncAttributes attributes = {};
  cudaKernel_t kernel = nullptr;
  const char* name = "";
  int blocks = 0;
  CALL(Run(the.mix, {}, nullptr, word, 2));
  CALL(Run(the.mix, {0, 1}, nullptr, word, 2));
  CALL(cudaGetLastError());
  CALL(Run(the.mix, {1, 0}, nullptr, word, 2));
  CALL(Run(the.mix, {1, 1025}, nullptr, word, 2));
  CALL(Run(the.mix, {1, 1, 1 << 20}, nullptr, word, 2));
  CALL(cudaLaunchKernel(nullptr, 1, 1, nullptr, 0, nullptr));
  CALL(cudaGetKernel(&kernel, &the.unregistered));
  CALL(cudaGetKernel(&kernel, &the.mix));
  CALL(Run(*reinterpret_cast<char*>(kernel), {}, nullptr, word, 3));
  SHOW(ToHost(word));

  CALL(cudaFuncGetName(&name, &the.mix));
  SHOW(std::string(name));
  CALL(cudaFuncGetAttributes(nullptr, &the.mix));
  CALL(cudaFuncGetAttributes(&attributes, &the.share));
  SHOW(attributes.maxDynamicSharedSizeBytes);
  CALL(Run(the.share, {1, 32, 65536}, nullptr, word, 16384));
  CALL(cudaFuncSetAttribute(&the.share, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20));
  CALL(cudaFuncSetAttribute(&the.share, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
  CALL(Run(the.share, {1, 32, 65536}, nullptr, word, 16384));
  SHOW(ToHost(word));
  CALL(cudaFuncSetCacheConfig(&the.share, cudaFuncCachePreferShared));
  CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, &the.mix, 256, 0));
  SHOW(blocks > 0);
  CALL(Run(the.greet, {}, nullptr, 5));
  CALL(cudaDeviceSynchronize());

  CALL(cudaDeviceReset());
  word = ToDevice({1});
  CALL(Run(the.mix, {}, nullptr, word, 4));
  SHOW(ToHost(word));
  CALL(cudaFuncGetAttributes(&attributes, &the.share));
  SHOW(attributes.maxDynamicSharedSizeBytes);
  UnregisterModule(module);
  CALL(cudaGetKernel(&kernel, &the.mix));
  RegisterModule();
  CALL(Run(the.mix, {}, nullptr, word, 5));
  SHOW(ToHost(word));

  if (!GoOnWithGpu()) return;
  CALL(Run(the.bounded, {1, 256}, nullptr, word));
  CALL(cudaFuncGetAttributes(&attributes, &the.bounded));
  SHOW(attributes.maxThreadsPerBlock);
  SHOW(attributes.numRegs);
  SHOW(attributes.ptxVersion);
  SHOW(attributes.binaryVersion);
  SHOW(attributes.constSizeBytes);
}

SCENARIO(RuntimeStreams) {
  RegisterModule();
  MUST(cudaFree(nullptr));
  const Setup setup;
  Gate gate(setup);
  cudaStream_t stream = nullptr, other = nullptr;
  cudaEvent_t start = nullptr, end = nullptr, plain = nullptr;
  unsigned flags = 9;
  float time = -1;
  uint32_t* word = ToDevice({1});
  MUST(Run(g_on_host.mix, {}, nullptr, word, 1));
  MUST(cudaDeviceSynchronize());
  CALL(cudaStreamCreateWithFlags(&stream, 4));
  CALL(cudaStreamCreate(&stream));
  CALL(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  CALL(cudaStreamGetFlags(other, &flags));
  SHOW(flags);
  CALL(cudaEventCreateWithFlags(&plain, 64));
  CALL(cudaEventCreateWithFlags(&plain, cudaEventDisableTiming));
  CALL(cudaEventCreate(&start));
  CALL(cudaEventCreate(&end));
  CALL(cudaEventElapsedTime(&time, start, end));
  CALL(cudaGetLastError());

  CALL(cudaEventRecord(start, stream));
  gate.Close(stream);
  CALL(Run(g_on_host.mix, {}, stream, word, 2));
  CALL(cudaEventRecord(end, stream));
  CALL(cudaStreamWaitEvent(other, end));
  CALL(Run(g_on_host.mix, {}, other, word, 3));
  CALL(cudaLaunchHostFunc(
      other, [](void* count) { ++*static_cast<unsigned*>(count); }, &flags));
  CALL(cudaEventRecord(plain, other));
  CALL(cudaStreamQuery(other));
  CALL(cudaEventQuery(end));
  CALL(cudaEventElapsedTime(&time, start, end));
  CALL(cudaGetLastError());
  gate.Open();
  CALL(cudaEventSynchronize(plain));
  SHOW(flags);
  SHOW(ToHost(word));
  CALL(cudaEventElapsedTime(&time, start, end));
  SHOW(time > 0);
  CALL(cudaEventElapsedTime(&time, start, plain));
  CALL(cudaStreamDestroy(nullptr));
  CALL(cudaStreamDestroy(stream));
  CALL(cudaEventDestroy(nullptr));
  CALL(cudaEventDestroy(end));
}

SCENARIO(RuntimeGraphs) {
  RegisterModule();
  uint32_t* word = ToDevice({1});
  cudaStream_t stream = cudaStreamPerThread;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  void* pointer = nullptr;
  CALL(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal));
  CALL(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CALL(Run(g_on_host.mix, {}, stream, word, 2));
  CALL(Run(g_on_host.greet, {}, stream, 6));
  CALL(cudaStreamIsCapturing(stream, &status));
  SHOW(status);
  CALL(cudaStreamEndCapture(stream, &graph));
  CALL(cudaGraphInstantiate(&executable, graph, 0));
  CALL(cudaGraphDestroy(graph));
  SHOW(ToHost(word));
  CALL(cudaGraphLaunch(executable, stream));
  CALL(cudaGraphLaunch(executable, nullptr));
  CALL(cudaGraphExecDestroy(executable));
  CALL(cudaDeviceSynchronize());
  SHOW(ToHost(word));

  CALL(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CALL(cudaMalloc(&pointer, 4));
  CALL(Run(g_on_host.mix, {}, stream, word, 2));
  CALL(cudaStreamEndCapture(stream, &graph));
  SHOW(graph == nullptr);
  CALL(cudaGraphLaunch(nullptr, stream));
  CALL(cudaGraphInstantiate(&executable, nullptr, 0));
}

}  // namespace
}  // namespace outboard::scenario
