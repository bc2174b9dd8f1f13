#include "server/cpu_driver/fault.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "server/cpu_driver/context.h"

namespace outboard::cpu {
namespace {

constexpr int kFaultSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};

struct sigaction previous_actions[NSIG];

// With this model, reading it cannot allocate, as a signal handler requires.
[[gnu::tls_model("initial-exec")]] thread_local Context* acting_for = nullptr;

void HandleSignal(int signal, siginfo_t* info, void* /*registers*/) {
  const bool was_sent = info->si_code <= 0;
  if (acting_for == nullptr || was_sent) {
    // On return the faulting instruction runs again, and meets the old handler.
    sigaction(signal, &previous_actions[signal], nullptr);
    if (was_sent) raise(signal);
    return;
  }
  if (signal == SIGFPE) {
    dprintf(STDERR_FILENO, "a kernel divided an integer by zero, or its lowest value by -1\n");
    RaiseFault(CUDA_ERROR_LAUNCH_FAILED);
  }
  RaiseFault(signal == SIGILL ? CUDA_ERROR_ILLEGAL_INSTRUCTION : CUDA_ERROR_ILLEGAL_ADDRESS);
}

}  // namespace

void InstallFaultHandlers() {
  struct sigaction action = {};
  action.sa_sigaction = HandleSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  for (const int signal : kFaultSignals) sigaction(signal, &action, &previous_actions[signal]);
}

FaultStack::FaultStack() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int signal : kFaultSignals) sigdelset(&blocked, signal);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);

  // AddressSanitizer gives each thread one, and expects to find it there at the end.
  stack_t existing = {};
  if (sigaltstack(nullptr, &existing) == 0 && (existing.ss_flags & SS_DISABLE) == 0) return;
  const stack_t own = {.ss_sp = stack_, .ss_size = sizeof stack_};
  installed_ = sigaltstack(&own, nullptr) == 0;
}

FaultStack::~FaultStack() {
  const stack_t none = {.ss_flags = SS_DISABLE};
  if (installed_) sigaltstack(&none, nullptr);
}

DeviceCode::DeviceCode(Context& context) { acting_for = &context; }

DeviceCode::~DeviceCode() { acting_for = nullptr; }

void RaiseFault(CUresult error) {
  // What the kernel printed may explain the fault. Another thread may have faulted within printf.
  if (ftrylockfile(stdout) == 0) {
    fflush(stdout);
    funlockfile(stdout);
  }
  acting_for->Fail(error);
  for (;;) pause();
}

}  // namespace outboard::cpu
