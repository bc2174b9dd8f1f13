#include "client/cli/compile/module_table.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "client/cli/status_macros.h"

namespace outboard::cli {
namespace {

constexpr size_t kNowhere = absl::string_view::npos;

// Empty unless `symbol` is mangled.
std::string Demangle(const std::string& symbol) {
  if (!absl::StartsWith(symbol, "_Z")) return "";
  struct Free {
    void operator()(char* text) const { std::free(text); }
  };
  const std::unique_ptr<char, Free> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr));
  return text != nullptr ? text.get() : "";
}

// The last `wanted` that lies in no parentheses or template arguments.
size_t FindLastOutside(absl::string_view text, char wanted) {
  int parentheses = 0;
  int angles = 0;
  for (size_t i = text.size(); i-- > 0;) {
    const char c = text[i];
    parentheses += (c == ')') - (c == '(');
    if (parentheses == 0) angles += (c == '>') - (c == '<');
    if (c == wanted && parentheses == 0 && angles == 0) return i;
  }
  return kNowhere;
}

struct Signature {
  std::string name;        // "ns::scale<float>"
  std::string parameters;  // "(float*, int)"
};

// Splits "void ns::scale<float>(float*, int)", with or without its return type.
Signature Split(absl::string_view text) {
  const absl::string_view head = text.substr(0, FindLastOutside(text, '('));
  const size_t space = FindLastOutside(head, ' ');
  return {std::string(space == kNowhere ? head : head.substr(space + 1)),
          std::string(text.substr(head.size()))};
}

// The demangler writes a function that is a template's argument as "&(add(int, int))".
std::string SpellFunctionArguments(std::string text) {
  for (size_t start = 0; (start = text.find("&(", start)) != kNowhere; ++start) {
    size_t end = start + 2;
    for (int depth = 1; depth > 0 && end < text.size(); ++end) {
      depth += (text[end] == '(') - (text[end] == ')');
    }
    const Signature function = Split(absl::string_view(text).substr(start + 2, end - start - 3));
    if (!function.parameters.empty()) text.replace(start + 1, end - start - 1, function.name);
  }
  return text;
}

// A declaration as g++ or the demangler prints it, in words that C++ can read.
Signature Spell(absl::string_view declaration) {
  return Split(SpellFunctionArguments(absl::StrReplaceAll(
      declaration, {{"(anonymous namespace)::", ""}, {"{anonymous}::", ""}, {"[abi:cxx11]", ""}})));
}

// An expression for the address of a kernel.
absl::StatusOr<std::string> AddressOf(const std::string& symbol, absl::string_view call_graph) {
  const std::string demangled = Demangle(symbol);
  if (absl::StrContains(demangled, "{lambda") || absl::StrContains(demangled, "{unnamed")) {
    return absl::InvalidArgumentError(
        absl::StrCat("the CPU driver cannot run ", demangled,
                     ", which involves a type with no name; use a named struct instead"));
  }
  if (!demangled.empty()) {
    const Signature kernel = Spell(demangled);
    // The parameters only choose among overloads, and the demangler writes these two as no C++.
    if (absl::StrContains(kernel.parameters, ")>>(") ||
        absl::StrContains(kernel.parameters, "{parm#")) {
      return absl::StrCat("&::", kernel.name);
    }
    return absl::StrCat("static_cast<void (*)", kernel.parameters, ">(&::", kernel.name, ")");
  }
  // node: { title: "add" label: "void ns::add(int*)\nadd.cu:2:17" }
  const std::string node = absl::StrCat("title: \"", symbol, "\" label: \"");
  const size_t start = call_graph.find(node);
  if (start == kNowhere) return absl::StrCat("&::", symbol);
  const absl::string_view label = call_graph.substr(start + node.size());
  return absl::StrCat("&::", Spell(label.substr(0, label.find("\\n"))).name);
}

// g++ puts an L into the symbol of what is static or const, as in _ZL5table. nvcc does not.
std::string KernelSymbolOnGpu(absl::string_view symbol) {
  return absl::ConsumePrefix(&symbol, "_ZL") ? absl::StrCat("_Z", symbol) : std::string(symbol);
}

std::string VariableSymbolOnGpu(const std::string& symbol) {
  return absl::StartsWith(symbol, "_ZL") ? Demangle(symbol) : symbol;
}

constexpr absl::string_view kSharedCheck = R"(
static_assert($0 <= outboard::cpu::kDefaultSharedBytes,
              "kernel $1 has $0 bytes of static shared memory, and the limit is 49152");)";

constexpr absl::string_view kDynamicShared = R"(
alignas(1024) thread_local char outboard_dynamic_shared[outboard::cpu::kMaxSharedBytes];)";

// Names in the table are looked up from the global namespace, as the demangler writes them.
constexpr absl::string_view kTable = R"(
#line 1 "<the module's table of kernels>"$0
constexpr outboard::cpu::Kernel outboard_kernels[] = {$1
  {}};
const outboard::cpu::Global outboard_globals[] = {$2
  {}};
extern "C" [[gnu::visibility("default")]] const outboard::cpu::Module outboard_cpu_module = {
  outboard_kernels, outboard_globals};
)";

}  // namespace

absl::StatusOr<std::string> WriteModuleTable(const Survey& survey, absl::string_view call_graph) {
  std::string declarations;
  std::string kernels;
  std::string globals;
  for (const Survey::Kernel& kernel : survey.kernels) {
    ASSIGN_OR_RETURN(const std::string address, AddressOf(kernel.symbol, call_graph));
    absl::SubstituteAndAppend(&declarations, kSharedCheck, kernel.static_shared_bytes,
                              kernel.symbol);
    absl::SubstituteAndAppend(&kernels, "\n  outboard::cpu::Describe<$0>(\"$1\", $2, $3),", address,
                              KernelSymbolOnGpu(kernel.symbol), kernel.static_shared_bytes,
                              kernel.launch_bound);
  }
  // By symbol, which also reaches variables that C++ cannot name from here.
  for (size_t i = 0; i < survey.variables.size(); ++i) {
    const Survey::Variable& variable = survey.variables[i];
    absl::SubstituteAndAppend(&declarations, "\n$0extern char outboard_global_$1[] asm(\"$2\");",
                              variable.is_inline ? "[[gnu::weak]] " : "", i, variable.symbol);
    absl::SubstituteAndAppend(&globals, "\n  {\"$0\", outboard_global_$1, $2},",
                              VariableSymbolOnGpu(variable.symbol), i, variable.size);
  }
  // As on a GPU, all extern __shared__ arrays start at one address.
  if (!survey.dynamic_shared.empty()) absl::StrAppend(&declarations, kDynamicShared);
  for (const std::string& symbol : survey.dynamic_shared) {
    absl::SubstituteAndAppend(&declarations, "\nasm(\".set $0, outboard_dynamic_shared\");",
                              symbol);
  }
  return absl::Substitute(kTable, declarations, kernels, globals);
}

}  // namespace outboard::cli
