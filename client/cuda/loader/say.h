// How the loader module writes to stderr. The stdio of its own libc would allocate from the heap.

#ifndef OUTBOARD_CLIENT_CUDA_LOADER_SAY_H_
#define OUTBOARD_CLIENT_CUDA_LOADER_SAY_H_

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iterator>

namespace outboard::cuda::loader {

// Writes one line. The thread cannot be cancelled here, and a closed pipe raises no SIGPIPE.
template <typename... Texts>
void Say(Texts... texts) {
  const auto piece = [](const char* text) {
    return iovec{const_cast<char*>(text), std::strlen(text)};
  };
  const iovec line[] = {piece("outboard: "), piece(texts)..., piece("\n")};
  sigset_t pipe_signal, mask, pending;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &mask);
  sigpending(&pending);
  syscall(SYS_writev, STDERR_FILENO, line, std::size(line));
  const timespec at_once = {};
  if (sigismember(&pending, SIGPIPE) == 0)
    syscall(SYS_rt_sigtimedwait, &pipe_signal, nullptr, &at_once, _NSIG / 8);
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

}  // namespace outboard::cuda::loader

#endif  // OUTBOARD_CLIENT_CUDA_LOADER_SAY_H_
