#include "proto/base/host.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

namespace outboard {

int CoreCount() {
  cpu_set_t cores;
  // The call fails only on a machine with more cores than the set has room for.
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

uint64_t PageSize() { return sysconf(_SC_PAGESIZE); }

std::filesystem::path InstallRoot() {
  Dl_info info;
  link_map* self = nullptr;
  dladdr1(reinterpret_cast<void*>(&InstallRoot), &info, reinterpret_cast<void**>(&self),
          RTLD_DL_LINKMAP);
  // A program's own entry has no name.
  const char* file = self != nullptr && self->l_name[0] != '\0' ? self->l_name : "/proc/self/exe";
  std::error_code ignored;
  return std::filesystem::canonical(file, ignored).parent_path().parent_path();
}

}  // namespace outboard
