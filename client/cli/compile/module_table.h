// Writes the C++ that makes a source into a CPU module, when it is compiled behind that source.

#ifndef OUTBOARD_CLIENT_CLI_COMPILE_MODULE_TABLE_H_
#define OUTBOARD_CLIENT_CLI_COMPILE_MODULE_TABLE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cli/compile/survey.h"

namespace outboard::cli {

// `call_graph` is what g++ wrote for -fcallgraph-info, which alone knows the namespace of an
// extern "C" kernel.
absl::StatusOr<std::string> WriteModuleTable(const Survey& survey, absl::string_view call_graph);

}  // namespace outboard::cli

#endif  // OUTBOARD_CLIENT_CLI_COMPILE_MODULE_TABLE_H_
