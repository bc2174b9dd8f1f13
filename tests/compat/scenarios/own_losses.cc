// What the drop-in does beside a session that has ended, of which no call has heard yet.
// test_drop_in.py ends one while these wait, and says what they must print.

#include "tests/compat/scenarios/scenario.h"

namespace outboard::scenario {
namespace {

constexpr size_t kFreedBlock = 16 << 20;

SCENARIO(OwnLostNeighbour) {
  const Setup lost;
  CUdeviceptr address = 0;
  for (const size_t size : {size_t{4}, size_t{4}, kFreedBlock}) MUST(cuMemAlloc(&address, size));
  CUcontext other = nullptr;
  MUST(cuCtxCreate(&other, nullptr, 0, 0));
  AwaitTheTest();
  for (const std::string& size : Arguments()) CALL(cuMemAlloc(&address, std::stoul(size)));
}

SCENARIO(OwnLostNeighboursGlobal) {
  const Setup lost;
  CUdeviceptr table = 0;
  MUST(cuModuleGetGlobal(&table, nullptr, lost.module, "table"));
  AwaitTheTest();
  CUcontext other = nullptr;
  CUmodule module = nullptr;
  MUST(cuCtxCreate(&other, nullptr, 0, 0));
  MUST(cuModuleLoad(&module, ModulePath().c_str()));
  MUST(cuModuleGetGlobal(&table, nullptr, module, "table"));
  MUST(cuDevicePrimaryCtxReset(0));
  SHOW(Download(table, 4));
}

SCENARIO(OwnLostKeptBlock) {
  const Setup lost;
  CUdeviceptr kept = 0, address = 0;
  MUST(cuMemAlloc(&kept, kFreedBlock));
  MUST(cuMemFree(kept));
  AwaitTheTest();
  CUcontext other = nullptr;
  MUST(cuCtxCreate(&other, nullptr, 0, 0));
  CUmodule module = nullptr;  // Its saved globals take the addresses that the lost one's had.
  MUST(cuModuleLoad(&module, ModulePath().c_str()));
  MUST(cuMemAlloc(&address, kFreedBlock));
  SHOW(address == kept);
  MUST(cuCtxSetCurrent(lost.context));
  CALL(cuMemAlloc(&address, kFreedBlock));
}

SCENARIO(OwnLostBeforeAnyContext) {
  MUST(cuInit(0));
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  MUST(cuLibraryLoadFromFile(&library, ModulePath().c_str(), nullptr, nullptr, 0, nullptr, nullptr,
                             0));
  MUST(cuLibraryGetKernel(&kernel, library, "mix"));
  AwaitTheTest();
  const Setup setup;
  const CUdeviceptr word = Upload({1});
  MUST(Launch(reinterpret_cast<CUfunction>(kernel), {}, nullptr, word, 2));
  SHOW(Download(word));
}

}  // namespace
}  // namespace outboard::scenario
