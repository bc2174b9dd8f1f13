#include "client/python/native/call.h"

#include <algorithm>

#include "client/python/native/info.h"

namespace outboard::python {
namespace {

nb::module_ Errors() { return nb::module_::import_("outboard._errors"); }

[[noreturn]] void Throw(const nb::object& error) {
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

// False if the slice has passed and there is time for another.
bool TrySlice(const AnyHandle& on, const Countdown& countdown, int64_t slice_ns, const Call& call) {
  const int64_t left = countdown.left();
  outboard_code code = OUTBOARD_OK;
  {
    const WithoutGil released;
    code = call(std::min(left, slice_ns));
  }
  if (code == OUTBOARD_OK) return true;
  on.Share();  // If the session was closed meanwhile, that is the cause.
  if (code != OUTBOARD_DEADLINE_EXCEEDED || left <= slice_ns) Check(code, on);
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  return false;
}

}  // namespace

const std::shared_ptr<void>& AnyHandle::Share() const {
  if (released()) Throw(Errors().attr("Closed")("this has been released, or its session closed"));
  return pointer_;
}

void Raise(outboard_code code, const Family* family) {
  const nb::object message = Text(outboard_last_error());
  const int32_t cuda_error = outboard_last_cuda_error();
  const auto session = family != nullptr ? family->session.lock() : nullptr;
  const nb::object loss = code == OUTBOARD_ABORTED ? LossOf(session.get()) : nb::none();
  Throw(Errors().attr("from_code")(static_cast<int>(code), message, cuda_error, loss));
}

void Block(const AnyHandle* on, const Call& call) {
  outboard_code code = OUTBOARD_OK;
  {
    const WithoutGil released;
    code = call(OUTBOARD_FOREVER);
  }
  if (code != OUTBOARD_OK) Raise(code, on != nullptr ? on->family().get() : nullptr);
}

void Wait(const AnyHandle& on, int64_t timeout_ns, const Call& call) {
  for (const Countdown countdown(timeout_ns); !TrySlice(on, countdown, kSliceNs, call);) {
  }
}

void Transfer(const AnyHandle& on, int64_t timeout_ns, const Call& call,
              const Call& await_earlier) {
  const Countdown countdown(timeout_ns);
  for (int64_t slice_ns = kSliceNs; !TrySlice(on, countdown, slice_ns, call); slice_ns *= 2) {
    Wait(on, countdown.left(), await_earlier);
  }
}

}  // namespace outboard::python
