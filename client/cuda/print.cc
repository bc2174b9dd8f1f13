#include "client/cuda/print.h"

#include <pthread.h>

#include <csignal>

namespace outboard::cuda {

void Print(std::FILE* file, std::string_view text) {
  if (text.empty()) return;
  sigset_t pipe_signal, mask, pending;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &mask);
  sigpending(&pending);
  std::fwrite(text.data(), 1, text.size(), file);
  std::fflush(file);
  const timespec at_once = {};
  if (sigismember(&pending, SIGPIPE) == 0) sigtimedwait(&pipe_signal, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  pthread_setcancelstate(cancellation, nullptr);
}

}  // namespace outboard::cuda
