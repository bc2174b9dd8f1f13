// Streams, events, callbacks, and what waits for what.

#include <atomic>
#include <chrono>
#include <thread>

#include "tests/compat/scenarios/scenario.h"

// Defined for programs that are built with CUDA_API_PER_THREAD_DEFAULT_STREAM.
extern "C" CUresult cuStreamQuery_ptsz(CUstream stream);

namespace outboard::scenario {
namespace {

// Whether an event that is recorded there now stays undone for a while.
bool IsHeldUp(CUstream stream, bool expected) {
  CUevent event = NewEvent();
  MUST(cuEventRecord(event, stream));
  const auto end =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(expected ? 50 : 2000);
  while (cuEventQuery(event) != CUDA_SUCCESS) {
    if (std::chrono::steady_clock::now() > end) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

SCENARIO(Streams) {
  const Setup setup;
  CUstream stream = nullptr;
  CUcontext context = nullptr;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  unsigned flags = 9;
  unsigned long long ids[3] = {};
  CALL(cuStreamCreate(&stream, 4));
  CALL(cuStreamCreate(nullptr, 0));
  CALL(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, -100));
  int priority = 9, least = 9, greatest = 9;
  CALL(cuCtxGetStreamPriorityRange(&least, &greatest));
  CALL(cuStreamGetPriority(stream, &priority));
  SHOW(least);
  SHOW(greatest < 0 && priority == greatest);
  CALL(cuStreamGetFlags(stream, &flags));
  SHOW(flags);
  CALL(cuStreamGetFlags(CU_STREAM_PER_THREAD, &flags));
  SHOW(flags);
  CALL(cuStreamGetCtx(nullptr, &context));
  SHOW(context == setup.context);
  CALL(cuStreamIsCapturing(stream, &capture));
  SHOW(capture);
  CALL(cuStreamGetId(nullptr, &ids[0]));
  CALL(cuStreamGetId(CU_STREAM_LEGACY, &ids[1]));
  CALL(cuStreamGetId(stream, &ids[2]));
  SHOW(ids[0] == ids[1] && ids[1] != ids[2]);
  CALL(cuStreamQuery(stream));
  CALL(cuStreamDestroy(nullptr));
  CALL(cuStreamDestroy(CU_STREAM_PER_THREAD));
  CALL(cuStreamDestroy(stream));
}

SCENARIO(DefaultStreams) {
  const Setup setup;
  Gate gate(setup);
  CUstream blocking = NewStream(0), other = NewStream(0), apart = NewStream();
  const CUdeviceptr word = Upload({1});

  gate.Close(blocking);
  CALL(cuStreamQuery(nullptr));
  CALL(cuStreamQuery_ptsz(nullptr));
  gate.Open();
  CALL(cuCtxSynchronize());

  gate.Close(blocking);
  SHOW(IsHeldUp(other, false));
  SHOW(IsHeldUp(CU_STREAM_PER_THREAD, false));
  SHOW(IsHeldUp(nullptr, true));
  SHOW(IsHeldUp(other, true));
  SHOW(IsHeldUp(apart, false));
  gate.Open();
  CALL(cuCtxSynchronize());

  gate.Close(nullptr);
  CALL(cuStreamQuery(blocking));
  SHOW(IsHeldUp(blocking, true));
  SHOW(IsHeldUp(CU_STREAM_PER_THREAD, true));
  SHOW(IsHeldUp(apart, false));
  gate.Open();
  CALL(cuCtxSynchronize());

  gate.Close(CU_STREAM_PER_THREAD);
  CALL(cuStreamQuery_ptsz(nullptr));
  std::thread([&] {
    MUST(cuCtxSetCurrent(setup.context));
    CALL(cuStreamQuery_ptsz(nullptr));
  }).join();
  gate.Open();
  CALL(cuCtxSynchronize());

  // A stream's work still counts once it is destroyed.
  gate.Close(other);
  CALL(Launch(setup["mix"], {}, other, word, 1));
  CALL(cuStreamDestroy(other));
  CALL(Launch(setup["mix"], {}, nullptr, word, 2));
  CALL(Launch(setup["mix"], {}, blocking, word, 3));
  SHOW(IsHeldUp(blocking, true));
  gate.Open();
  for (uint32_t i = 0; i < 300; ++i)
    MUST(Launch(setup["mix"], {},
                i % 2 == 0   ? nullptr
                : i % 3 == 0 ? blocking
                             : CU_STREAM_PER_THREAD,
                word, i));
  SHOW(Download(word));
}

SCENARIO(Events) {
  const Setup setup;
  Gate gate(setup);
  CUstream first = NewStream(), second = NewStream();
  CUevent start = NewEvent(), end = NewEvent(CU_EVENT_BLOCKING_SYNC),
          plain = NewEvent(CU_EVENT_DISABLE_TIMING), event = nullptr;
  float milliseconds = -1;
  CALL(cuEventCreate(&event, 64));
  CALL(cuEventCreate(&event, CU_EVENT_INTERPROCESS));
  CALL(cuEventRecord(nullptr, first));
  CALL(cuEventRecordWithFlags(start, first, 8));
  CALL(cuEventRecordWithFlags(start, first, CU_EVENT_RECORD_EXTERNAL));
  CALL(cuStreamWaitEvent(second, plain, 8));
  CALL(cuStreamWaitEvent(second, plain, CU_EVENT_WAIT_EXTERNAL));
  CALL(cuEventDestroy(nullptr));
  CALL(cuEventQuery(end));
  CALL(cuEventSynchronize(end));
  CALL(cuStreamWaitEvent(second, end, 0));
  CALL(cuEventElapsedTime(&milliseconds, start, end));

  CALL(cuEventRecord(start, first));
  CALL(cuEventSynchronize(start));
  gate.Close(first);
  CALL(cuEventRecord(end, first));
  CALL(cuEventRecord(plain, first));
  CALL(cuEventQuery(end));
  CALL(cuEventElapsedTime(&milliseconds, start, end));
  CALL(cuStreamWaitEvent(second, plain, 0));
  CALL(cuEventRecord(plain, nullptr));  // The wait keeps to the record before it.
  SHOW(IsHeldUp(second, true));
  gate.Open();
  CALL(cuEventSynchronize(end));
  CALL(cuEventElapsedTime(&milliseconds, start, plain));
  CALL(cuEventElapsedTime(&milliseconds, start, end));
  SHOW(milliseconds >= 40 && milliseconds < 60'000);
  CALL(cuEventDestroy(end));
}

SCENARIO(Callbacks) {
  const Setup setup;
  Gate gate(setup);
  CUstream stream = NewStream(), other = NewStream();
  void* pinned = nullptr;
  MUST(cuMemAllocHost(&pinned, 4));
  auto* word = static_cast<uint32_t*>(pinned);
  const auto triple = [](void* data) { *static_cast<uint32_t*>(data) *= 3; };
  *word = 1;
  CALL(cuLaunchHostFunc(stream, nullptr, nullptr));
  gate.Close(stream);
  for (uint32_t i = 0; i < 20; ++i) {
    MUST(cuLaunchHostFunc(stream, triple, word));
    MUST(Launch(setup["mix"], {}, stream, word, i));
  }
  SHOW(IsHeldUp(stream, true));
  SHOW(*word);
  // One stream's callback does not wait for another stream.
  CALL(cuLaunchHostFunc(
      other, [](void* held) { static_cast<Gate*>(held)->Open(); }, &gate));
  const auto began = std::chrono::steady_clock::now();
  CALL(cuStreamSynchronize(stream));
  SHOW(std::chrono::steady_clock::now() - began < std::chrono::seconds(3));
  SHOW(*word);

  const auto note = [](CUstream where, CUresult status, void* expected) {
    SHOW(where == expected && status == CUDA_SUCCESS);
  };
  CALL(cuStreamAddCallback(stream, note, stream, 1));
  MUST(cuStreamAddCallback(stream, note, stream, 0));
  CALL(cuStreamSynchronize(stream));
  MUST(cuLaunchHostFunc(other, triple, word));
  MUST(cuStreamDestroy(other));
  CALL(cuCtxSynchronize());
  SHOW(*word);
}

SCENARIO(AsyncCopies) {
  const Setup setup;
  Gate gate(setup);
  CUstream stream = NewStream();
  const CUdeviceptr word = Upload({0});

  // Ordinary memory is read before the call returns, and written by then too.
  Words ordinary = {5};
  gate.Close(stream);
  CALL(cuMemcpyHtoDAsync(word, ordinary.data(), 4, stream));
  ordinary[0] = 6;
  gate.Open();
  CALL(Launch(setup["mix"], {}, stream, word, 1));
  CALL(cuMemcpyDtoHAsync(ordinary.data(), word, 4, stream));
  SHOW(ordinary);

  // Registered memory is used in the stream's order.
  Words registered(2048);
  MUST(cuMemHostRegister(registered.data(), 8192, 0));
  gate.Close(stream);
  CALL(cuMemcpyHtoDAsync(word, registered.data(), 4, stream));
  CALL(Launch(setup["mix"], {}, stream, word, 1));
  CALL(cuMemcpyDtoHAsync(registered.data() + 1, word, 4, stream));
  CALL(cuMemcpyHtoDAsync(word, registered.data() + 1, 4, stream));
  CALL(Launch(setup["mix"], {}, stream, word, 2));
  CALL(cuMemcpyDtoHAsync(registered.data() + 2, word, 4, stream));
  CALL(cuStreamQuery(stream));
  registered[0] = 7;
  gate.Open();
  CALL(cuStreamSynchronize(stream));
  SHOW(Words(registered.begin(), registered.begin() + 3));
  CALL(cuMemHostUnregister(registered.data()));
}

}  // namespace
}  // namespace outboard::scenario
