// Letting other Python threads run.

#ifndef OUTBOARD_CLIENT_PYTHON_NATIVE_GIL_H_
#define OUTBOARD_CLIENT_PYTHON_NATIVE_GIL_H_

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace outboard::python {

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;

  // At exit, Python ends a daemon thread that wants the GIL back by unwinding its stack. Through a
  // destructor that would abort the process, so such a thread sleeps until the end instead.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* const state_;
};

}  // namespace outboard::python

#endif  // OUTBOARD_CLIENT_PYTHON_NATIVE_GIL_H_
