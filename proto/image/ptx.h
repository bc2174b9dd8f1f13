// PTX as editors and shells save it.

#ifndef OUTBOARD_PROTO_IMAGE_PTX_H_
#define OUTBOARD_PROTO_IMAGE_PTX_H_

#include <string>
#include <string_view>

#include "proto/base/status.h"
#include "proto/image/symbols.h"

namespace outboard::image {

// The text as the driver takes it, line for line: ASCII with plain newlines. It accepts UTF-8,
// UTF-16 and UTF-32, a byte-order mark, any line ends, trailing NULs and anything in comments. It
// refuses what is not PTX at all, and leaves syntax errors to the driver.
absl::StatusOr<std::string> CleanPtx(std::string_view bytes);

// The architecture that its .target directive names, or "".
std::string PtxTarget(std::string_view ptx);

// Adds what it declares as .global, .const or .extern.
void AddPtxSymbols(std::string_view ptx, Symbols& symbols);

}  // namespace outboard::image

#endif  // OUTBOARD_PROTO_IMAGE_PTX_H_
