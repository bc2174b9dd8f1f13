// A scenario calls CUDA, rightly and wrongly, and prints what comes of each call. It asserts
// nothing: test_differential.py compares what it prints under NVIDIA's libraries and under ours.

#ifndef OUTBOARD_TESTS_COMPAT_SCENARIOS_SCENARIO_H_
#define OUTBOARD_TESTS_COMPAT_SCENARIOS_SCENARIO_H_

#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace outboard::scenario {

using Words = std::vector<uint32_t>;
using Names = std::vector<std::string>;

// Lines that depend on the device start with this. They are compared only on one GPU.
inline constexpr char kOfDevice[] = "[device] ";

struct Registration {
  Registration(const char* name, void (*body)());
};

#define SCENARIO(name)                                         \
  void Scenario##name();                                       \
  const Registration kRegistered##name(#name, Scenario##name); \
  void Scenario##name()

// These print their source text, and a result or a value.
#define CALL(...) Report(#__VA_ARGS__, Text(__VA_ARGS__))
#define SHOW(...) Report(#__VA_ARGS__, Text(__VA_ARGS__))
// For what sets a scenario up. It prints only a failure, and ends the process.
#define MUST(...) Require(#__VA_ARGS__, __VA_ARGS__)
// For the launch of a kernel that faults. A caller that is held up may hear of that at the launch
// already, and will again at its next call.
#define DOOMED(...) static_cast<void>(__VA_ARGS__)

void Report(const std::string& what, const std::string& outcome);
void Require(const char* what, CUresult result);

std::string Text(CUresult result);
std::string Text(const std::string& text);
std::string Text(const Words& words);
template <typename Number>
requires std::is_arithmetic_v<Number> || std::is_enum_v<Number> std::string Text(Number number) {
  return std::to_string(+number);
}

// Says that it waits, and does so until its input has a line.
void AwaitTheTest();

// Whether the device is a GPU. If so, all later lines count as depending on it.
bool GoOnWithGpu();

const std::string& ModulePath();  // Of scenarios.cu, for the device.
const std::string& ModuleImage();
const Names& Arguments();

// A context that is current, with scenarios.cu loaded.
struct Setup {
  Setup();
  CUfunction operator[](const char* name) const;

  CUcontext context = nullptr;
  CUmodule module = nullptr;
};

CUdeviceptr Upload(const Words& words);
Words Download(CUdeviceptr from, size_t count = 1);
Words Counting(size_t count);
uint32_t Checksum(const Words& words);
CUstream NewStream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent NewEvent(unsigned flags = CU_EVENT_DEFAULT);

inline CUdeviceptr AddressOf(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline void* PointerTo(uint64_t address) { return reinterpret_cast<void*>(address); }

struct Shape {
  unsigned grid = 1, block = 1, shared_bytes = 0;
};

template <typename... Values>
CUresult Launch(CUfunction function, Shape shape, CUstream stream, Values... values) {
  void* list[] = {&values..., nullptr};
  return cuLaunchKernel(function, shape.grid, 1, 1, shape.block, 1, 1, shape.shared_bytes, stream,
                        list, nullptr);
}

// Holds a stream with a running kernel until it is opened.
class Gate {
 public:
  // It also loads the kernels that may be launched meanwhile, as a load would wait.
  explicit Gate(const Setup& setup);

  void Close(CUstream stream);
  void Open();

 private:
  CUfunction hold_;
  void* flag_ = nullptr;
};

}  // namespace outboard::scenario

#endif  // OUTBOARD_TESTS_COMPAT_SCENARIOS_SCENARIO_H_
