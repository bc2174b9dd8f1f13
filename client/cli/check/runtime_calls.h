// Which functions of its static runtime a file uses. The file contains all of them, and imports
// none.

#ifndef OUTBOARD_CLIENT_CLI_CHECK_RUNTIME_CALLS_H_
#define OUTBOARD_CLIENT_CLI_CHECK_RUNTIME_CALLS_H_

#include <set>
#include <string>

#include "client/cuda/loader/elf_file.h"
#include "client/cuda/loader/static_runtime.h"

namespace outboard::cli {

// Searches the x86-64 code outside the runtime for instructions that call one of its functions,
// jump to one, or take the address of one. It does not see an address that is stored in data.
std::set<std::string> FindRuntimeCalls(const cuda::loader::ElfFile& file,
                                       const cuda::loader::StaticRuntime& runtime);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_CHECK_RUNTIME_CALLS_H_
