// The runtime's allocations, copies, fills and symbols.

#include "tests/compat/scenarios/runtime.h"

namespace outboard::scenario {
namespace {

void ShowAttributes(const void* pointer) {
  cudaPointerAttributes all = {};
  CALL(cudaPointerGetAttributes(&all, pointer));
  SHOW(Words{all.type, all.devicePointer == pointer, all.hostPointer == pointer});
  SHOW(all.device);
}

SCENARIO(RuntimeAllocation) {
  void *pointer = &pointer, *host = nullptr, *mapped = nullptr;
  size_t pitch = 1, total = 0;
  unsigned flags = 0;
  CALL(cudaMalloc(&pointer, 0));
  SHOW(pointer == nullptr);
  CALL(cudaMalloc(&pointer, size_t{1} << 44));
  CALL(cudaMalloc(&pointer, 1000));
  ShowAttributes(pointer);
  ShowAttributes(&pitch);
  ShowAttributes(nullptr);
  CALL(cudaFree(static_cast<char*>(pointer) + 256));
  CALL(cudaFreeHost(pointer));
  CALL(cudaFree(pointer));
  CALL(cudaFree(pointer));
  CALL(cudaMallocPitch(&pointer, &pitch, 0, 4));
  SHOW(pointer == nullptr && pitch == 0);
  CALL(cudaMallocPitch(&pointer, &pitch, 600, 4));
  SHOW(pitch);
  CALL(cudaMemGetInfo(&pitch, &total));
  SHOW(0 < pitch && pitch <= total);

  CALL(cudaMallocHost(&host, 0));
  CALL(cudaHostAlloc(&host, 64, 64));
  CALL(cudaHostAlloc(&host, 64, cudaHostAllocMapped));
  ShowAttributes(host);
  CALL(cudaHostGetDevicePointer(&mapped, host, 0));
  SHOW(mapped == host);
  CALL(cudaHostGetDevicePointer(&mapped, &pitch, 0));
  CALL(cudaHostGetFlags(&flags, host));
  SHOW(flags);
  CALL(cudaFreeHost(host));
  CALL(cudaFreeHost(nullptr));

  Words words(4096);
  CALL(cudaHostRegister(words.data(), 4096, 0));
  CALL(cudaHostRegister(words.data(), 4096, 0));
  CALL(cudaHostUnregister(words.data()));
  CALL(cudaHostUnregister(words.data()));

  CALL(cudaMallocAsync(&pointer, 0, nullptr));
  CALL(cudaMallocAsync(&pointer, 64, nullptr));
  CALL(cudaMemsetAsync(pointer, 1, 64, nullptr));
  SHOW(ToHost(pointer));
  CALL(cudaFreeAsync(pointer, nullptr));
  CALL(cudaFreeAsync(nullptr, nullptr));
}

SCENARIO(RuntimeCopies) {
  uint32_t *from = ToDevice(Counting(24)), *to = ToDevice(Words(24));
  Words host(24), other(24);
  CALL(cudaMemcpy(to, from, 16, cudaMemcpyDeviceToDevice));
  CALL(cudaMemcpy(to + 4, from + 20, 8, cudaMemcpyDefault));
  CALL(cudaMemcpy(host.data(), to, 32, cudaMemcpyDefault));
  CALL(cudaMemcpy(other.data(), host.data(), 32, cudaMemcpyHostToHost));
  SHOW(other);
  CALL(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
  CALL(cudaMemcpy(nullptr, host.data(), 4, cudaMemcpyHostToDevice));
  CALL(cudaMemcpy(to, nullptr, 4, cudaMemcpyHostToDevice));
  CALL(cudaMemcpy(to, from, 4, static_cast<cudaMemcpyKind>(7)));
  CALL(cudaMemcpy(to, host.data(), 97, cudaMemcpyHostToDevice));
  CALL(cudaMemcpy(host.data(), to, 4, cudaMemcpyHostToDevice));
  CALL(cudaMemcpy(to, host.data(), 4, cudaMemcpyDeviceToHost));
  CALL(cudaMemcpy(to, from + 9, 4, cudaMemcpyHostToDevice));
  CALL(cudaMemcpy(to + 1, from + 8, 4, cudaMemcpyDeviceToHost));
  SHOW(ToHost(to, 2));
  CALL(cudaMemcpyPeer(to, 0, from, 0, 8));
  CALL(cudaMemcpyPeer(to, 0, from, 99, 8));

  CALL(cudaMemset(to, 0x100, 96));
  CALL(cudaMemset(to, 1, 97));
  CALL(cudaMemset(nullptr, 1, 0));
  CALL(cudaMemset(host.data(), 1, 4));
  CALL(cudaMemcpy2D(to, 12, from, 16, 8, 3, cudaMemcpyDeviceToDevice));
  CALL(cudaMemcpy2D(to, 4, from, 16, 8, 3, cudaMemcpyDeviceToDevice));
  CALL(cudaMemcpy2D(to, 4, from, 16, 8, 1, cudaMemcpyDeviceToDevice));
  CALL(cudaMemset2D(to + 12, 8, 1, 1, 3));
  CALL(cudaMemset2D(to, 4, 1, 8, 3));
  SHOW(ToHost(to, 18));

  cudaMemcpy3DParms box = {.srcPos = {4, 1, 0},
                           .srcPtr = {from, 16, 16, 3},
                           .dstPtr = {host.data(), 8, 8, 2},
                           .extent = {8, 2, 2},
                           .kind = cudaMemcpyDeviceToHost};
  CALL(cudaMemcpy3D(&box));
  SHOW(Words(host.begin(), host.begin() + 8));
  CALL(cudaMemcpy3D(nullptr));
  CALL(cudaMemset3D({from, 16, 16, 3}, 0, {4, 2, 2}));
  SHOW(ToHost(from, 24));
}

SCENARIO(RuntimeSymbols) {
  RegisterModule();
  const uint32_t ten = 10;
  const void *table = &g_on_host.table, *factor = &g_on_host.factor;
  void* address = nullptr;
  size_t size = 0;
  Words words(4);
  CALL(cudaGetSymbolSize(&size, table));
  SHOW(size);
  CALL(cudaMemcpyToSymbol(factor, &ten, 4));
  CALL(cudaMemcpyToSymbolAsync(table, &ten, 4, 8, cudaMemcpyHostToDevice));
  CALL(Run(g_on_host.scale_table, {1, 4}, nullptr));
  CALL(cudaMemcpyFromSymbol(words.data(), table, 16));
  SHOW(words);
  CALL(cudaGetSymbolAddress(&address, table));
  SHOW(ToHost(address, 2));
  CALL(cudaMemcpyToSymbol(table, &ten, 4, 13));
  CALL(cudaMemcpyToSymbol(table, &ten, 4, 0, cudaMemcpyDeviceToHost));
  CALL(cudaMemcpyToSymbol(&g_on_host.unregistered, &ten, 4));
  CALL(cudaMemcpyToSymbol(&g_on_host.unregistered, &ten, 0));
  CALL(cudaGetSymbolAddress(&address, nullptr));
  CALL(cudaGetSymbolAddress(&address, &g_on_host.unregistered));
  CALL(cudaDeviceReset());
  CALL(cudaMemcpyFromSymbol(words.data(), table, 16));
  SHOW(words);
}

}  // namespace
}  // namespace outboard::scenario
