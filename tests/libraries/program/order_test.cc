// Calls take their place among a program's other work, in streams and in graphs. NVIDIA's libraries
// pass these too.

#include "tests/libraries/program/blas.h"

namespace outboard::test {
namespace {

// On a GPU, a first call may load code, and so wait for a running kernel.
void WarmUp(const Blas& blas) {
  Must(blas.Mix(Upload({0}), 0));
  Must(cudaStreamSynchronize(blas.stream));
}

TEST(Order, HoldsAmongKernelsAndCopies) {
  const Kernels kernels;
  const Blas blas;
  WarmUp(blas);
  float *const x = Upload({-1}), *const y = Upload({-1});
  const PinnedGate gate;
  kernels.Hold(blas.stream, gate);
  kernels.Store(blas.stream, x, 1);
  Must(blas.Mix(x, 3));
  Must(cudaMemcpyAsync(y, x, sizeof(float), cudaMemcpyDeviceToDevice, blas.stream));
  Must(blas.Mix(y, 1));
  Must(cudaMemsetAsync(x, 0, sizeof(float), blas.stream));
  Must(blas.Mix(x, 7));
  EXPECT_EQ(cudaStreamQuery(blas.stream), cudaErrorNotReady);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  gate.Open();
  EXPECT_EQ(Download(x, blas.stream), Floats{7});
  EXPECT_EQ(Download(y, blas.stream), Floats{11});
}

TEST(Order, HoldsBetweenTheLegacyStreamAndABlockingOne) {
  const Kernels kernels;
  const Blas legacy(nullptr), blocking(NewStream(cudaStreamDefault));
  WarmUp(legacy);
  float* const x = Upload({0});
  const PinnedGate gate;
  kernels.Hold(blocking.stream, gate);
  for (const float value : {1.F, 2.F, 3.F}) {
    Must(blocking.Mix(x, value));
    Must(legacy.Mix(x, 0));
  }
  gate.Open();
  EXPECT_EQ(Download(x, blocking.stream), Floats{2 * (16 + 8 + 3)});
}

TEST(Order, HoldsInMoreStreamsThanTheDeviceHasQueues) {
  const Blas blas;
  constexpr size_t kStreams = 40;
  float* const x = Upload(Floats(4 * kStreams));
  std::vector<cudaStream_t> streams(kStreams);
  for (cudaStream_t& each : streams) each = NewStream();
  Floats expected(4 * kStreams);
  for (size_t step = 0; step < 8 * kStreams; ++step) {
    const size_t index = step % kStreams;
    Must(cublasSetStream(blas.handle, streams[index]));
    Must(blas.Mix(x + 4 * index, step));
    expected[4 * index] = 2 * expected[4 * index] + step;
  }
  Must(cudaDeviceSynchronize());
  EXPECT_EQ(Download(x, nullptr, expected.size()), expected);
}

TEST(Order, FollowsEvents) {
  const Kernels kernels;
  const Blas first, second;
  WarmUp(first);
  float* const x = Upload({0});
  cudaEvent_t event = nullptr;
  Must(cudaEventCreate(&event));
  const PinnedGate gate;
  kernels.Hold(first.stream, gate);
  Must(first.Mix(x, 5));
  Must(cudaEventRecord(event, first.stream));
  Must(cudaStreamWaitEvent(second.stream, event));
  Must(second.Mix(x, 1));
  gate.Open();
  EXPECT_EQ(Download(x, second.stream), Floats{11});
}

// Each thread's first call of CUDA is cublasCreate. All meet the same new shapes at once.
TEST(Order, HoldsInEachOfSeveralThreads) {
  const float* const ones = Upload(Floats(64, 1));
  InThreads(4, [&](int index) {
    cublasHandle_t first = nullptr;
    Must(cublasCreate(&first));
    Must(cublasDestroy(first));
    const Blas blas;
    float *const x = Upload({0}), *const d = Upload(Floats(64));
    for (int size = 3; size <= 8; ++size) {
      Must(blas.AddProduct(size, ones, ones, ones, d));
      Must(blas.Multiply(1, index + 1, d, blas.one, 1, x));
    }
    EXPECT_EQ(Download(x, blas.stream), Floats{(4 + 5 + 6 + 7 + 8 + 9.F) * (index + 1)});
  });
}

TEST(Graphs, RunCallsOnlyWhenLaunchedAndReadNewInputs) {
  const Kernels kernels;
  const Blas blas;
  WarmUp(blas);
  float *const x = Upload({0}), *const bias = Upload({0}), *const d = Upload({-1});
  // The product with a bias, and all of its descriptors, are first seen within the capture.
  cudaGraphExec_t graph = Capture(blas.stream, [&] {
    Must(blas.Mix(x, 1));
    kernels.Store(blas.stream, bias, 100);
    Must(blas.AddProduct(1, x, x, bias, d));
  });
  EXPECT_EQ(Download(d, blas.stream), Floats{-1});
  for (const float input : {1.F, 2.F, 3.F}) {
    kernels.Store(blas.stream, x, input);
    Must(cudaGraphLaunch(graph, blas.stream));
    EXPECT_EQ(Download(d, blas.stream), Floats{(2 * input + 1) * (2 * input + 1) + 100});
  }
}

TEST(Graphs, OutliveTheHandleAndRunInAnotherStream) {
  float* const x = Upload({0});
  cudaGraphExec_t graph = nullptr;
  {
    const Blas blas;
    graph = Capture(blas.stream, [&] { Must(blas.Mix(x, 1)); });
  }
  cudaStream_t other = NewStream();
  for (int i = 0; i < 10; ++i) Must(cudaGraphLaunch(graph, other));
  EXPECT_EQ(Download(x, other), Floats{1023});
}

TEST(Graphs, RunCallsInBranchesAndTakeOthersInAnUpdate) {
  const Blas left, right;
  float *const x = Upload({0}), *const y = Upload({0});
  const auto capture = [&](float value) {
    return CaptureBranches(left.stream, right.stream, [&] {
      for (int i = 0; i < 5; ++i) Must(left.Mix(x, value));
      Must(right.Mix(y, value));
    });
  };
  cudaGraph_t graph = capture(1);
  cudaGraphExec_t executable = nullptr;
  cudaGraphExecUpdateResultInfo outcome = {};
  Must(cudaGraphInstantiate(&executable, graph, 0));
  Must(cudaGraphLaunch(executable, left.stream));
  Must(cudaGraphExecUpdate(executable, capture(3), &outcome));
  Must(cudaGraphLaunch(executable, left.stream));
  EXPECT_EQ(Download(y, left.stream), Floats{5});
  EXPECT_EQ(Download(x, left.stream), Floats{31 * 32 + 31 * 3});
}

TEST(Graphs, HoldAResultOnTheDeviceButRefuseOneOnTheHost) {
  const Blas blas;
  float *const x = Upload({3}), on_host = -1;
  Must(cudaStreamBeginCapture(blas.stream, cudaStreamCaptureModeGlobal));
  EXPECT_NE(cublasSdot(blas.handle, 1, x, 1, x, 1, &on_host), CUBLAS_STATUS_SUCCESS);
  cudaGraph_t none = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(blas.stream, &none), cudaErrorStreamCaptureInvalidated);
  cudaGetLastError();
  EXPECT_EQ(on_host, -1);

  Must(cublasSetPointerMode(blas.handle, CUBLAS_POINTER_MODE_DEVICE));
  float* const result = Upload({0});
  Must(cudaGraphLaunch(
      Capture(blas.stream, [&] { Must(cublasSdot(blas.handle, 1, x, 1, x, 1, result)); }),
      blas.stream));
  EXPECT_EQ(Download(result, blas.stream), Floats{9});
}

}  // namespace
}  // namespace outboard::test
