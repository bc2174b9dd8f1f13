// The parts of outboard._native, which _native.pyi describes. Text comes in as bytes with no NUL.

#ifndef OUTBOARD_CLIENT_PYTHON_NATIVE_BINDINGS_H_
#define OUTBOARD_CLIENT_PYTHON_NATIVE_BINDINGS_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/unique_ptr.h>

#include <memory>

#include "client/python/native/call.h"
#include "client/python/native/info.h"

namespace outboard::python {

void BindSessions(nb::module_& module);
void BindWork(nb::module_& module);
void BindLaunches(nb::module_& module);

// Calls `function(handle, arguments..., timeout, &answer)` without the GIL.
template <typename Answer, typename On, typename Function, typename... Arguments>
Answer Ask(const On& on, Function function, Arguments... arguments) {
  Answer answer = {};
  Block(&on, [&, held = on.Hold()](int64_t timeout) {
    return function(held.get(), arguments..., timeout, &answer);
  });
  return answer;
}

// The same for a function with no answer.
template <typename On, typename Function, typename... Arguments>
void Tell(const On& on, Function function, Arguments... arguments) {
  Block(&on, [&, held = on.Hold()](int64_t timeout) {
    return function(held.get(), arguments..., timeout);
  });
}

// A method that waits with `kFunction(handle, timeout)`.
template <typename On, auto kFunction>
void WaitWith(const On& on, int64_t timeout_ns) {
  Wait(on, timeout_ns, [held = on.Hold()](int64_t slice) { return kFunction(held.get(), slice); });
}

}  // namespace outboard::python

#endif  // OUTBOARD_CLIENT_PYTHON_NATIVE_BINDINGS_H_
