// How a session lost its worker, and what a recovery could not bring back.

#ifndef OUTBOARD_LOSS_H_
#define OUTBOARD_LOSS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "outboard/outboard.h"

namespace outboard {

struct Loss {
  enum class Cause {
    kNone = OUTBOARD_LOSS_NONE,
    kFault = OUTBOARD_LOSS_FAULT,  // An error that ends a context, such as an illegal address.
    kCrash = OUTBOARD_LOSS_CRASH,
    kHang = OUTBOARD_LOSS_HANG,
    kKilled = OUTBOARD_LOSS_KILLED,
    kCancelled = OUTBOARD_LOSS_CANCELLED,
  };
  Cause cause = Cause::kNone;
  int32_t cuda_error = 0;        // For a fault: a CUresult.
  int32_t signal = 0;            // For a crash or a kill.
  bool past_time_limit = false;  // For a hang: a kernel ran past the session's limit.
  bool had_work = false;         // Some work was not known to be done: see Stream::DoneBeforeLoss.
  bool recovered = false;        // The session has a new worker since.
  uint32_t epoch = 0;            // The one that it ended.
  // For a fault or a time limit: the kernel that caused it, or the few that may have, demangled.
  std::vector<std::string> kernels{};
};

struct Recovery {
  struct AffectedModule {
    uint64_t id = 0;  // Module::id().
    std::string name;
    std::string reason;  // Why it was dropped, or what state it has lost; or empty.
  };
  uint32_t epoch = 0;  // The session's from now on. Threads that race to recover get the same.
  // The modules in which a global has been looked up, as their globals may have moved. Also those
  // that have lost state, which have a reason.
  std::vector<AffectedModule> reset_modules;
  // Those that could not be loaded again. Their kernels and globals are gone.
  std::vector<AffectedModule> dropped_modules;
};

namespace internal {

inline Loss FromC(const outboard_loss& c) {
  return {static_cast<Loss::Cause>(c.cause),
          c.cuda_error,
          c.signal,
          c.past_time_limit,
          c.had_work,
          c.recovered,
          c.epoch};
}

inline Recovery FromC(const outboard_recovery& c) {
  const auto list = [](const outboard_affected_module* const* next) {
    std::vector<Recovery::AffectedModule> modules;
    for (; *next != nullptr; ++next)
      modules.push_back({(*next)->id, (*next)->name, (*next)->reason});
    return modules;
  };
  return {c.epoch, list(c.reset_modules), list(c.dropped_modules)};
}

}  // namespace internal
}  // namespace outboard

#endif  // OUTBOARD_LOSS_H_
