// Libraries that refuse, fail, crash and hang. These use the stand-ins' tricks. test_behaviour.py
// checks what each prints.

#include <unistd.h>

#include <cstdlib>
#include <semaphore>
#include <thread>

#include "tests/libraries/program/blas.h"

namespace outboard::test {
namespace {

using stand_in::kFail;

TEST(Refusals, OfANullOrMisalignedPointerComeAlsoAfterARightCall) {
  const Blas blas;
  float* const x = Upload({1, 0});
  Must(blas.Mix(x, 1));
  auto* const misaligned = reinterpret_cast<float*>(reinterpret_cast<char*>(x) + 2);
  EXPECT_EQ(blas.Mix(misaligned, 1), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(blas.Mix(nullptr, 1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(cublasSgemm(blas.handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, nullptr, x, 1, x, 1,
                        nullptr, x, 1),
            CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Download(x, blas.stream), Floats{3});
}

TEST(Refusals, OfAFirstCallAreNotRemembered) {
  const Blas blas;
  float* const x = Upload(Floats(36));
  EXPECT_EQ(blas.Multiply(6, kFail, x, x, 0, x), CUBLAS_STATUS_EXECUTION_FAILED);
  EXPECT_EQ(blas.Multiply(6, stand_in::kAllocate, x, x, 1 << 20, x), CUBLAS_STATUS_ALLOC_FAILED);
  EXPECT_EQ(blas.Multiply(6, 1, x, x, 0, x), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
}

// Each test ends its context. After a reset, calls work again.
class Failures : public testing::Test {
 protected:
  void TearDown() override {
    Must(cudaDeviceReset());
    const Blas again;
    Must(again.Mix(again.one, 1));
    EXPECT_EQ(Download(again.one, again.stream), Floats{3});
  }

  // Makes a call that is only queued. A callback holds the stream until the call has returned, as
  // the worker could otherwise be lost before that.
  void Repeat(float* target, float factor) {
    Must(blas.Mix(x, 0));
    Must(cudaStreamSynchronize(blas.stream));
    Must(cudaLaunchHostFunc(blas.stream, Acquire, &released));
    const cublasStatus_t queued = blas.Mix(target, factor);
    released.release();
    Must(queued);
  }
  void Repeat(float trick) { Repeat(x, trick); }

  static void Acquire(void* semaphore) {
    static_cast<std::binary_semaphore*>(semaphore)->acquire();
  }

  std::binary_semaphore released{0};
  const Blas blas;
  float* const x = Upload(Floats(4));
};

TEST_F(Failures, AtARepeatReachTheStreamsWait) {
  Repeat(kFail);
  EXPECT_NE(cudaStreamSynchronize(blas.stream), cudaSuccess);
}

TEST_F(Failures, AtARepeatReachAnEventsWait) {
  cudaEvent_t event = nullptr;
  Must(cudaEventCreate(&event));
  Repeat(kFail);
  const cudaError_t recorded = cudaEventRecord(event, blas.stream);
  EXPECT_NE(recorded != cudaSuccess ? recorded : cudaEventSynchronize(event), cudaSuccess);
}

TEST_F(Failures, AtARepeatReachACopyOfTheResult) {
  Repeat(kFail);
  float result = 0;
  EXPECT_NE(cudaMemcpyAsync(&result, x, sizeof result, cudaMemcpyDeviceToHost, blas.stream),
            cudaSuccess);
}

TEST_F(Failures, AtARepeatReachAResultOnTheHost) {
  Repeat(kFail);
  float result = 0;
  EXPECT_EQ(cublasSdot(blas.handle, 1, x, 1, x, 1, &result), CUBLAS_STATUS_EXECUTION_FAILED);
}

TEST_F(Failures, AtARepeatOutliveTheirStream) {
  Repeat(kFail);
  std::this_thread::sleep_for(kMoment);
  cudaStreamDestroy(blas.stream);
  EXPECT_NE(cudaDeviceSynchronize(), cudaSuccess);
}

// The stream waits in the worker for its callback, so the call has not been made at the stream's
// end.
TEST_F(Failures, AtARepeatMayComeAfterTheirStreamsEnd) {
  Must(blas.Mix(x, 0));
  Must(cudaLaunchHostFunc(blas.stream, Acquire, &released));
  EXPECT_EQ(blas.Mix(x, kFail), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(cudaStreamDestroy(blas.stream), cudaSuccess);
  released.release();
  EXPECT_NE(cudaDeviceSynchronize(), cudaSuccess);
}

TEST_F(Failures, AtARepeatOutliveABlockingStream) {
  const Blas blocking(NewStream(cudaStreamDefault));
  Must(blocking.Mix(x, 0));
  Must(blocking.Mix(x, kFail));
  std::this_thread::sleep_for(kMoment);
  cudaStreamDestroy(blocking.stream);
  EXPECT_NE(cudaDeviceSynchronize(), cudaSuccess);
}

// No library sees a first call within a capture, so the launch is what fails.
TEST_F(Failures, InAGraphReachTheStreamsWait) {
  cudaGraphExec_t graph = Capture(blas.stream, [&] { Must(blas.Multiply(-1, 1, x, x, 0, x)); });
  const cudaError_t launched = cudaGraphLaunch(graph, blas.stream);
  EXPECT_NE(launched != cudaSuccess ? launched : cudaStreamSynchronize(blas.stream), cudaSuccess);
}

TEST_F(Failures, InAGraphsBranchReachTheStreamsWait) {
  const Blas side;
  float* const y = Upload({0});
  cudaGraph_t graph = CaptureBranches(blas.stream, side.stream, [&] {
    Must(blas.Mix(y, 1));
    Must(side.Multiply(-1, 1, x, x, 0, x));
  });
  cudaGraphExec_t executable = nullptr;
  Must(cudaGraphInstantiate(&executable, graph, 0));
  const cudaError_t launched = cudaGraphLaunch(executable, blas.stream);
  EXPECT_NE(launched != cudaSuccess ? launched : cudaStreamSynchronize(blas.stream), cudaSuccess);
}

TEST_F(Failures, OfAPointerToTheProgramsOwnMemoryAreAFault) {
  alignas(256) float on_host = 1;
  Repeat(&on_host, 1);
  EXPECT_EQ(cudaStreamSynchronize(blas.stream), cudaErrorIllegalAddress);
}

TEST_F(Failures, ByACrashInAFirstCall) {
  EXPECT_EQ(blas.Mix(x, stand_in::kCrash), CUBLAS_STATUS_EXECUTION_FAILED);
  EXPECT_NE(cudaDeviceSynchronize(), cudaSuccess);
}

TEST_F(Failures, ByACrashInARepeat) {
  Repeat(stand_in::kCrash);
  EXPECT_NE(cudaStreamSynchronize(blas.stream), cudaSuccess);
  EXPECT_EQ(blas.Mix(x, 1), CUBLAS_STATUS_EXECUTION_FAILED);
}

TEST_F(Failures, ByAHangInAFirstCall) {
  EXPECT_EQ(blas.Mix(x, stand_in::kHang), CUBLAS_STATUS_EXECUTION_FAILED);
}

TEST_F(Failures, ByAHangInARepeat) {
  Repeat(stand_in::kHang);
  EXPECT_NE(cudaStreamSynchronize(blas.stream), cudaSuccess);
}

// The tests below run under a time limit.

TEST_F(Failures, ByEndlessWorkOfAFirstCall) {
  Must(blas.Mix(x, stand_in::kHangOnDevice));
  EXPECT_EQ(cudaStreamSynchronize(blas.stream), cudaErrorLaunchTimeout);
}

TEST_F(Failures, ByEndlessWorkOfARepeat) {
  Repeat(stand_in::kHangOnDevice);
  EXPECT_EQ(cudaStreamSynchronize(blas.stream), cudaErrorLaunchTimeout);
}

// After a reset, the program knows the call but the new worker does not. So the call is only
// queued, and has the worker load the library.
TEST(TimeLimit, SparesSlowLoadingAndASlowFirstCall) {
  const std::chrono::milliseconds limit(std::stoi(std::getenv("OUTBOARD_TIME_LIMIT_MS")));
  const std::string load_gate = std::getenv("STAND_IN_LOAD_GATE");
  Must(Blas().Mix(Upload({0}), 0));
  Must(cudaDeviceReset());

  const Kernels kernels;
  const Blas blas;
  float *const x = Upload({0}), *const y = Upload({0});
  const PinnedGate gate;
  WriteFile(load_gate, "");
  Must(blas.Wait(stand_in::kWaitInCall, gate));
  Must(blas.Mix(x, 1));
  ASSERT_TRUE(Eventually([&] { return !ReadFile(load_gate).empty(); }));
  kernels.Store(nullptr, y, 2);
  EXPECT_EQ(Download(y, nullptr), Floats{2});
  std::this_thread::sleep_for(limit * 3 / 2);
  unlink(load_gate.c_str());
  gate.AwaitArrival();
  std::this_thread::sleep_for(limit * 3 / 2);
  gate.Open();
  EXPECT_EQ(Download(x, blas.stream), Floats{1});
}

}  // namespace
}  // namespace outboard::test
