// The C API's descriptions, as the records of outboard/_info.py.

#ifndef OUTBOARD_CLIENT_PYTHON_NATIVE_INFO_H_
#define OUTBOARD_CLIENT_PYTHON_NATIVE_INFO_H_

#include <nanobind/nanobind.h>

#include <memory>
#include <string_view>

#include "outboard/outboard.h"

namespace outboard::python {

// Bytes that are not UTF-8 become escapes.
nanobind::object Text(std::string_view text);

// None if there has been none.
nanobind::object LossOf(const outboard_session* session);

inline nanobind::object ToPython(const char& text) { return Text(&text); }
nanobind::object ToPython(const outboard_affected_module& info);
nanobind::object ToPython(const outboard_device_info& info);
nanobind::object ToPython(const outboard_kernel_info& info);
nanobind::object ToPython(const outboard_output& info);
nanobind::object ToPython(const outboard_published_info& info);
nanobind::object ToPython(const outboard_recovery& info);
nanobind::object ToPython(const outboard_server_info& info);
nanobind::object ToPython(const outboard_session_info& info);

// A list that ends with null.
template <typename Item>
nanobind::object ToPython(const Item* const& first) {
  nanobind::list list;
  for (const Item* const* next = &first; *next != nullptr; ++next) list.append(ToPython(**next));
  return list;
}

// Converts a description, and releases it.
template <typename Info>
nanobind::object Consume(const Info* info) {
  const std::unique_ptr<const void, void (*)(const void*)> owned(info, outboard_info_release);
  return ToPython(*info);
}

}  // namespace outboard::python

#endif  // OUTBOARD_CLIENT_PYTHON_NATIVE_INFO_H_
