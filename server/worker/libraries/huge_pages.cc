#include "server/worker/libraries/huge_pages.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <chrono>
#include <span>
#include <string_view>
#include <thread>

#include "proto/base/host.h"
#include "proto/base/thread_start.h"
#include "proto/os/shared_memory.h"

namespace outboard::worker {
namespace {

constexpr uint64_t kHugePageSize = 2 * kMiB;
// In less data, the unused parts of huge pages would waste more than the faults cost.
constexpr uint64_t kLeastZeroedData = 16 * kMiB;
// Relocating such a library takes several times as long.
constexpr auto kWatchInterval = std::chrono::microseconds(200);

// For dl_iterate_phdr. Returns 1 if the object is the file.
int AdviseIfNamed(dl_phdr_info* object, size_t /*size*/, void* file) {
  if (!std::string_view(object->dlpi_name).ends_with(*static_cast<std::string_view*>(file)))
    return 0;
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || segment.p_memsz < segment.p_filesz + kLeastZeroedData)
      continue;
    const uint64_t start = object->dlpi_addr + segment.p_vaddr;
    const uint64_t first = RoundUp(start + segment.p_filesz, kHugePageSize);
    madvise(ipc::ToPointer(first), start + segment.p_memsz - first, MADV_HUGEPAGE);
  }
  return 1;
}

}  // namespace

void* OpenWithHugePages(const std::string& file, int flags) {
  const auto watch = [name = std::string_view(file)](const std::stop_token& stop) mutable {
    while (!stop.stop_requested() && dl_iterate_phdr(AdviseIfNamed, &name) == 0)
      std::this_thread::sleep_for(kWatchInterval);
  };
  std::jthread watcher;
  TryThreadStart([&] { watcher = std::jthread(watch); }).IgnoreError();
  return dlopen(file.c_str(), flags);
}

}  // namespace outboard::worker
