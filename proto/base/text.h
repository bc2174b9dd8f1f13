// Other people's text, made fit for a message.

#ifndef OUTBOARD_PROTO_BASE_TEXT_H_
#define OUTBOARD_PROTO_BASE_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace outboard {

// Valid UTF-8 with no control characters but newline and tab; all else becomes \xNN. Past `limit`
// bytes it ends with "...".
std::string Printable(std::string_view text, size_t limit = SIZE_MAX);

// The same on one line.
std::string OneLine(std::string_view text, size_t limit = SIZE_MAX);

// A name, on one line and in double quotes.
std::string Quote(std::string_view name);

// "12.4" for CUDA's 12040.
std::string CudaVersion(uint32_t version);

}  // namespace outboard

#endif  // OUTBOARD_PROTO_BASE_TEXT_H_
