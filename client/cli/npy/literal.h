// The part of Python's literals that the header of a .npy file is written in.

#ifndef OUTBOARD_CLIENT_CLI_NPY_LITERAL_H_
#define OUTBOARD_CLIENT_CLI_NPY_LITERAL_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace outboard::npy {

struct Literal {
  enum class Kind { kString, kNumber, kBoolean, kTuple, kList, kDictionary };

  Kind kind = Kind::kNumber;
  absl::string_view text;      // Of a string: a part of the input, with its escapes left in.
  uint64_t number = 0;         // Of a number or a boolean.
  std::vector<Literal> items;  // A dictionary's keys and values alternate.
};

// Parses all of `text`, which must outlive the result. Nesting is bounded, so callers may recurse.
absl::StatusOr<Literal> ParseLiteral(absl::string_view text);

}  // namespace outboard::npy

#endif  // OUTBOARD_CLIENT_CLI_NPY_LITERAL_H_
