// outboard-scenarios [NAME MODULE [ARGUMENT...]]: runs one scenario, or lists all.

#include <unistd.h>

#include <atomic>
#include <fstream>
#include <iterator>
#include <map>
#include <numeric>

#include "tests/compat/scenarios/scenario.h"

namespace outboard::scenario {
namespace {

std::map<std::string, void (*)()>& Scenarios() {
  static std::map<std::string, void (*)()> all;
  return all;
}

std::string g_module_path;
Names g_arguments;
bool g_of_device = false;

}  // namespace

Registration::Registration(const char* name, void (*body)()) { Scenarios()[name] = body; }

void Report(const std::string& what, const std::string& outcome) {
  std::printf("%s%s: %s\n", g_of_device ? kOfDevice : "", what.c_str(), outcome.c_str());
  std::fflush(stdout);
}

void Require(const char* what, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  Report(what, Text(result));
  _exit(1);
}

std::string Text(CUresult result) {
  const char* name = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS) return std::to_string(result);
  return result == CUDA_SUCCESS ? "ok" : name + std::size("CUDA_ERROR");
}

std::string Text(const std::string& text) { return '"' + text + '"'; }

std::string Text(const Words& words) {
  std::string text;
  for (const uint32_t word : words) text += (text.empty() ? "" : " ") + std::to_string(word);
  return text;
}

void AwaitTheTest() {
  Report("waiting", "");
  std::getchar();
}

bool GoOnWithGpu() { return g_of_device = !g_module_path.ends_with(".cpu.so"); }

const std::string& ModulePath() { return g_module_path; }
const Names& Arguments() { return g_arguments; }

const std::string& ModuleImage() {
  static std::ifstream file(g_module_path);
  static const std::string image(std::istreambuf_iterator<char>(file), {});
  return image;
}

Setup::Setup() {
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  MUST(cuModuleLoad(&module, ModulePath().c_str()));
}

CUfunction Setup::operator[](const char* name) const {
  CUfunction function = nullptr;
  MUST(cuModuleGetFunction(&function, module, name));
  return function;
}

CUdeviceptr Upload(const Words& words) {
  CUdeviceptr address = 0;
  MUST(cuMemAlloc(&address, words.size() * 4));
  MUST(cuMemcpyHtoD(address, words.data(), words.size() * 4));
  MUST(cuStreamSynchronize(nullptr));
  return address;
}

Words Download(CUdeviceptr from, size_t count) {
  Words words(count);
  MUST(cuMemcpyDtoH(words.data(), from, count * 4));
  return words;
}

Words Counting(size_t count) {
  Words words(count);
  std::iota(words.begin(), words.end(), 0);
  return words;
}

uint32_t Checksum(const Words& words) {
  uint32_t sum = 0;
  for (const uint32_t *word = words.data(), *end = word + words.size(); word != end; ++word)
    sum = sum * 31 + *word;
  return sum;
}

CUstream NewStream(unsigned flags) {
  CUstream stream = nullptr;
  MUST(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent NewEvent(unsigned flags) {
  CUevent event = nullptr;
  MUST(cuEventCreate(&event, flags));
  return event;
}

Gate::Gate(const Setup& setup) : hold_(setup["hold"]) {
  MUST(cuMemHostAlloc(&flag_, 4, CU_MEMHOSTALLOC_DEVICEMAP));
  for (const char* name : {"hold", "mix", "nothing"}) MUST(cuFuncLoad(setup[name]));
}

void Gate::Close(CUstream stream) {
  std::atomic_ref(*static_cast<uint32_t*>(flag_)) = 0;
  MUST(Launch(hold_, {}, stream, flag_));
}

void Gate::Open() { std::atomic_ref(*static_cast<uint32_t*>(flag_)) = 1; }

}  // namespace outboard::scenario

int main(int argc, char** argv) {
  using outboard::scenario::Scenarios;
  if (argc < 3) {
    for (const auto& [name, body] : Scenarios()) std::puts(name.c_str());
    return 0;
  }
  outboard::scenario::g_module_path = argv[2];
  outboard::scenario::g_arguments.assign(argv + 3, argv + argc);
  Scenarios().at(argv[1])();
}
