// Eight threads, each on its own default stream, with plain launches and then with a graph.

#include <thread>

#include "check.cuh"

__global__ void Step(unsigned* word, unsigned value) { *word = *word * 31 + value; }

static bool Work(unsigned seed) {
  unsigned *word = Zeros<unsigned>(), expected = 0;
  const auto steps = [&](bool launch) {
    for (unsigned i = seed; i < seed + 1000; ++i) {
      if (launch) Step<<<1, 1>>>(word, i);
      expected = expected * 31 + i;
    }
  };
  steps(true);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeThreadLocal));
  steps(true);
  CHECK(cudaStreamEndCapture(nullptr, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphLaunch(executable, nullptr));
  CHECK(cudaGraphLaunch(executable, nullptr));
  steps(false);
  return Fetch(word) == expected;
}

int main() {
  bool right[8] = {};
  std::thread threads[8];
  for (unsigned i = 0; i < 8; ++i) threads[i] = std::thread([&, i] { right[i] = Work(i); });
  for (std::thread& thread : threads) thread.join();
  for (const bool each : right) std::printf("%d\n", each);
}
