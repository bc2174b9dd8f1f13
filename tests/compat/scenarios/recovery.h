// What the scenarios of own_recovery_*.cc share. Those are programs that go on after a loss. They
// check their own results, and end at the first wrong one. test_recovery.py runs them, and kills
// the worker whenever one waits for the test.
//
// The first argument is "itself" under `exec --recover`, and else "asked". The second is the kind
// of loss.

#ifndef OUTBOARD_TESTS_COMPAT_SCENARIOS_RECOVERY_H_
#define OUTBOARD_TESTS_COMPAT_SCENARIOS_RECOVERY_H_

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "tests/compat/scenarios/scenario.h"

namespace outboard::scenario::recovery {

#define INSIST(actual, ...) Insist(__LINE__, #actual, Text(actual), Text(__VA_ARGS__))

inline void Insist(int line, const char* what, const std::string& actual,
                   const std::string& expected) {
  if (actual == expected) return;
  Report("line " + std::to_string(line) + ", " + what, actual + ", not " + expected);
  _exit(1);
}

inline constexpr CUdeviceptr kNowhere = 16;

// This program also runs on NVIDIA's driver, so it cannot be linked to the function.
inline CUresult AskForRecovery() {
  return static_cast<CUresult>(
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "outboard_cuda_recover"))());
}

inline bool RecoversItself() { return Arguments().at(0) == "itself"; }

inline CUresult ErrorOfTheLoss() {
  const std::string& kind = Arguments().at(1);
  return kind == "fault"      ? CUDA_ERROR_ILLEGAL_ADDRESS
         : kind == "assert"   ? CUDA_ERROR_ASSERT
         : kind == "limit"    ? CUDA_ERROR_LAUNCH_TIMEOUT
         : kind == "unmapped" ? CUDA_ERROR_INVALID_VALUE
                              : CUDA_ERROR_UNKNOWN;
}

// A thread that runs what it is given, one piece at a time.
class Helper {
 public:
  explicit Helper(CUcontext context, const char* name = "helper") {
    Do([&] {
      pthread_setname_np(pthread_self(), name);
      return cuCtxSetCurrent(context);
    });
  }
  Helper(const Helper&) = delete;
  ~Helper() {
    Do([&] { return is_ending_ = true, CUDA_SUCCESS; });
    thread_.join();
  }

  CUresult Do(const std::function<CUresult()>& work) {
    std::unique_lock lock(mutex_);
    work_ = work;
    changed_.notify_all();
    changed_.wait(lock, [&] { return work_ == nullptr; });
    return result_;
  }

 private:
  void Serve() {
    std::unique_lock lock(mutex_);
    while (!is_ending_) {
      changed_.wait(lock, [&] { return work_ != nullptr; });
      result_ = std::exchange(work_, nullptr)();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::function<CUresult()> work_;
  CUresult result_ = CUDA_SUCCESS;
  bool is_ending_ = false;
  std::thread thread_{[this] { Serve(); }};
};

// Holds a stream, and then has it lose the worker. Work that is queued in between never runs.
struct Trap : Setup {
  void Set(CUstream stream) {
    const std::string& kind = Arguments().at(1);
    gate.Close(stream);
    if (kind == "fault") MUST(Launch(mix, {}, stream, kNowhere, 1));
    if (kind == "assert") MUST(Launch(insist, {}, stream, 41));
    if (kind != "unmapped") return;
    // The copy fails in this process, so the error stands while the worker lives.
    void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(cuMemHostRegister(page, 4096, 0));
    MUST(cuMemcpyHtoDAsync(scratch, page, 4, stream));
    mprotect(page, 4096, PROT_NONE);
  }

  void Spring() {
    const std::string& kind = Arguments().at(1);
    if (kind == "kill") AwaitTheTest();
    if (kind != "kill" && kind != "limit") gate.Open();
  }

  // The calling thread hears of the loss, and the context works again.
  static void Hear() {
    INSIST(cuCtxSynchronize(), ErrorOfTheLoss());
    if (RecoversItself()) return;
    INSIST(cuCtxSynchronize(), ErrorOfTheLoss());
    MUST(AskForRecovery());
  }

  void Lose(CUstream stream = nullptr) {
    Set(stream);
    Spring();
    Hear();
  }

  CUresult Count(CUstream stream = nullptr) const { return Launch(count, {}, stream, scratch); }

  Gate gate{*this};
  CUfunction mix = (*this)["mix"], insist = (*this)["insist"], count = (*this)["count"];
  CUdeviceptr scratch = Upload({0});
};

inline CUgraphExec CaptureGraph(CUstream stream, const std::function<void()>& work) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  work();
  MUST(cuStreamEndCapture(stream, &graph));
  MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
  MUST(cuGraphDestroy(graph));
  return executable;
}

}  // namespace outboard::scenario::recovery

#endif  // OUTBOARD_TESTS_COMPAT_SCENARIOS_RECOVERY_H_
