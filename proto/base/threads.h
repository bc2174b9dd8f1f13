// Threads in other people's processes.

#ifndef OUTBOARD_PROTO_BASE_THREADS_H_
#define OUTBOARD_PROTO_BASE_THREADS_H_

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace outboard {

// pthread_cancel would unwind through our locks and sockets, and end the process. It takes effect
// after the call instead.
class Uncancellable {
 public:
  Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~Uncancellable() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

// The program's signals are for its own threads. Faults still go to the thread that causes them, as
// a program may page memory in that way.
template <typename Body>
std::thread StartQuietThread(Body body) {
  sigset_t all, before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &before);  // The new thread inherits it.
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  return std::thread(std::move(body));
}

}  // namespace outboard

#endif  // OUTBOARD_PROTO_BASE_THREADS_H_
