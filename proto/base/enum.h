// Enums that come from C.

#ifndef OUTBOARD_PROTO_BASE_ENUM_H_
#define OUTBOARD_PROTO_BASE_ENUM_H_

#include <cstring>

namespace outboard {

// C lets an enum hold any number, and C++ does not.
template <typename Enum>
int NumberOf(const Enum& value) {
  static_assert(sizeof value == sizeof(int));
  int number = 0;
  std::memcpy(&number, &value, sizeof number);
  return number;
}

}  // namespace outboard

#endif  // OUTBOARD_PROTO_BASE_ENUM_H_
