#include "tests/faults/chaos/conductor.h"

#include <cuda.h>

#include <list>
#include <set>
#include <thread>

#include "tests/faults/chaos/dice.h"
#include "tests/faults/chaos/player.h"
#include "tests/faults/chaos/target.h"
#include "tests/support/environment.h"
#include "tests/support/status.h"

namespace outboard::test::chaos {
namespace {

using Cause = Loss::Cause;

// No kernel of the ordinary work comes near it, even if its worker is paused on a busy machine.
constexpr auto kTimeLimit = 3s;
constexpr auto kLongestPause = 200ms;
constexpr auto kLongestPeace = 200ms;
constexpr auto kShortestHurry = 10ms;

// Each conductor shuffles these and deals them all before it starts again. The watchdog takes
// seconds, so its faults are few.
constexpr Fault kDeck[] = {
    kWorkerKilled, kWorkerKilled,        kWorkerKilledTwice, kWorkerCrashed,
    kWorkerPaused, kWorkerStopped,       kWildPointer,       kWildPointer,
    kTrapped,      kAssertion,           kPastTimeLimit,     kCancelled,
    kWorkerKilled, kCancelledInRecovery, kClientKilled,      kClientKilledInRecovery,
};

// The eight seats have all combinations of the three. Two are drop-in clients: one in the group,
// and one with a worker of its own.
Role RoleOf(int seat, bool in_group) {
  Role role = {.session = {.transport = seat & 1 ? Transport::kGrpc : Transport::kRing,
                           .kernel_time_limit = seat & 2 ? kTimeLimit : 0s},
               .actors = seat & 4 ? kMostActors : 1,
               .drop_in = seat == 1 || seat == 6};
  if (in_group) {
    role.session.group = "chaos";
    role.session.priority = static_cast<Priority>(seat % 3);
  }
  return role;
}

class Conductor {
 public:
  Conductor(const Venue& venue, const Cast& cast, uint64_t seed)
      : venue_(venue), server_(Must(Server::Connect(venue.socket, kPatience))), dice_(seed) {
    for (const int seat : cast) {
      players_.emplace_back(venue, server_, seat, RoleOf(seat, cast.size() > 1));
    }
  }

  void Run(uint64_t faults) {
    for (Player& player : players_) player.Start(dice_.Roll());
    Settle();
    std::vector<Fault> deck;
    for (uint64_t dealt = 0; dealt < faults; ++dealt) {
      if (deck.empty()) deck.assign(std::begin(kDeck), std::end(kDeck));
      std::swap(deck[dice_.Below(deck.size())], deck.back());
      Deal(deck.back());
      deck.pop_back();
      ReplaceIsolated();
    }
    // From here on they are bystanders, which must notice nothing.
    for (--venue_.stage.dealing; venue_.stage.dealing > 0; Settle()) {
      std::this_thread::sleep_for(500ms);
    }
    Settle();
    for (Player& player : players_) player.Dismiss();
  }

 private:
  void Deal(Fault fault) {
    victim_ = &*std::next(players_.begin(), static_cast<int>(dice_.Below(players_.size())));
    const bool has_limit = victim_->role().session.kernel_time_limit > 0s;
    bool cancel_long_kernel = fault == kPastTimeLimit && !has_limit;
    if (cancel_long_kernel) fault = kCancelled;
    if (victim_->role().drop_in && (fault == kCancelled || fault == kCancelledInRecovery)) {
      fault = kWorkerKilled;
      cancel_long_kernel = false;
    }
    // In a context that NVIDIA's driver has restored, a failed assertion gives another error, and a
    // kernel that runs away stalls all other contexts. docs/sharing.md describes both.
    const bool must_not_move =
        OnGpu() && (fault == kAssertion || fault == kPastTimeLimit || cancel_long_kernel);
    if (must_not_move && moved_workers_.contains(victim_->HealthySession().worker_pid)) {
      fault = kTrapped;
      cancel_long_kernel = false;
    }
    const testing::ScopedTrace trace(__FILE__, __LINE__, kFaultNames[fault]);

    std::this_thread::sleep_for(dice_.Within(kLongestPeace));
    const Target worker(venue_.server, victim_->HealthySession().worker_pid);
    FindSharers(worker.pid());
    if (cancel_long_kernel) Tell(Order::kRunAway);
    // Without rests, so that the fault finds work in flight.
    SetHurry(true);
    std::this_thread::sleep_for(kShortestHurry + dice_.Within(kShortestHurry));
    // A kernel that runs away would only make the suspension wait in vain.
    std::jthread mover =
        cancel_long_kernel || must_not_move || dice_.OneIn(3) ? std::jthread() : MoveVictim();
    Strike(fault, worker);
    SetHurry(false);
    if (mover.joinable()) mover.join();
    Settle();
    ++venue_.stage.tally.faults[fault];
  }

  // Suspends the victim while it works, and leaves another round under way for the fault to meet.
  // The server refuses members of the group, and they must notice nothing.
  std::jthread MoveVictim() {
    const SessionInfo session = victim_->HealthySession();
    moved_workers_.insert(session.worker_pid);
    const auto move = [this, id = session.id](bool resumes) {
      absl::Status status = server_.SuspendSession(id, kPatience);
      venue_.stage.tally.suspended += status.ok();
      if (status.ok() && resumes) status = server_.ResumeSession(id, kPatience);
      return status;
    };
    const auto began = std::chrono::steady_clock::now();
    if (const absl::Status status = move(dice_.OneIn(2)); status.ok() != session.group.empty())
      Abandon("a suspension has ended with " + status.ToString());
    const auto took = std::chrono::steady_clock::now() - began;
    std::jthread mover([move, resumes = dice_.OneIn(2)] { move(resumes).IgnoreError(); });
    std::this_thread::sleep_for(took * dice_.Below(100) / 100);
    return mover;
  }

  void FindSharers(pid_t worker) {
    sharers_.clear();
    const bool victim_is_isolated = victim_->HealthySession().isolated;
    for (Player& player : players_) {
      const SessionInfo session = player.HealthySession();
      const bool should_share = &player == victim_ || (!victim_is_isolated && !session.isolated);
      if ((session.worker_pid == worker) != should_share)
        Abandon("a member is in the wrong worker");
      if (should_share) sharers_.push_back(&player);
    }
  }

  void SetHurry(bool hurry) {
    for (Player* player : sharers_) player->seat().hurry = hurry;
  }

  void Strike(Fault fault, const Target& worker) {
    switch (fault) {
      case kWorkerKilled:
        return Kill(worker);
      case kWorkerKilledTwice:
        Kill(worker);
        return KillSuccessor();
      case kWorkerCrashed:
        worker.Signal(SIGSEGV);
        return Expect({.cause = Cause::kCrash, .signal = SIGSEGV});
      case kWorkerPaused:
        worker.Stop();
        std::this_thread::sleep_for(dice_.Within(kLongestPause));
        worker.Signal(SIGCONT);
        return;
      case kWorkerStopped:
        worker.Stop();
        SetHurry(false);
        // StrikeSpares continues a worker that it took for a spare, so once is not enough.
        victim_->Await(
            "the watchdog", [&] { return !worker.Signal(SIGSTOP); }, 50ms);
        return Expect({.cause = Cause::kHang});
      case kWildPointer:
        Tell(Order::kWild);
        return Expect({.cause = Cause::kFault, .cuda_error = CUDA_ERROR_ILLEGAL_ADDRESS});
      case kTrapped:
        Tell(Order::kTrap);
        return Expect({.cause = Cause::kFault, .cuda_error = CUDA_ERROR_LAUNCH_FAILED});
      case kAssertion:
        Tell(Order::kAssert);
        return Expect({.cause = Cause::kFault, .cuda_error = CUDA_ERROR_ASSERT});
      case kPastTimeLimit:
        Tell(Order::kRunAway);
        SetHurry(false);
        return Expect({.cause = Cause::kHang, .past_time_limit = true});
      case kCancelled:
        Tell(Order::kCancel);
        return Expect(kCancel);
      case kCancelledInRecovery:
        victim_->seat().order = Order::kCancelRecovery;
        Kill(worker);
        AwaitObedience();
        // If it came just after the recovery.
        for (Player* player : sharers_) player->Allow(kCancel);
        return;
      case kClientKilledInRecovery:
        Kill(worker);
        std::this_thread::sleep_for(std::chrono::microseconds(dice_.Size(30000)));
        [[fallthrough]];
      default:
        victim_->Kill();
        victim_->Start(dice_.Roll());
    }
  }

  void Kill(const Target& worker) {
    worker.Signal(SIGKILL);
    Expect(kKill);
  }

  // As soon as the server has one, which is about when the client writes its globals back.
  void KillSuccessor() {
    std::optional<SessionInfo> session;
    victim_->Await("a new worker", [&] {
      session = victim_->FindSession();
      return session && session->epoch > victim_->epoch() && session->worker_pid != 0;
    });
    const Target successor(venue_.server, session->worker_pid);
    successor.Signal(SIGKILL);
    victim_->Aim(session->epoch, kKill);
    // If they have joined it already.
    for (Player* player : sharers_) {
      if (player != victim_) player->Allow(kKill);
    }
    victim_->Await("the end of the new worker", [&] { return !successor.Signal(0); });
  }

  void Tell(Order order) {
    if (order != Order::kCancel) victim_->Blame();
    victim_->seat().order = order;
    AwaitObedience();
  }

  void AwaitObedience() {
    victim_->Await("obedience", [&] { return victim_->seat().order == Order::kNone; });
  }

  void Expect(const Loss& loss) {
    for (Player* player : sharers_) {
      player->Aim(player->epoch(), loss);
      player->AwaitLoss();
    }
    venue_.stage.tally.shared_losses += sharers_.size() > 1;
  }

  // Or else the group would soon be empty. Some stay, to meet the next fault apart from it.
  void ReplaceIsolated() {
    bool replaced = false;
    for (Player& player : players_) {
      if (!player.HealthySession().isolated || dice_.OneIn(4)) continue;
      player.Dismiss();
      player.Start(dice_.Roll());
      ++venue_.stage.tally.isolated;
      replaced = true;
    }
    if (replaced) Settle();
  }

  void Settle() {
    for (Player& player : players_) player.StartRound();
    for (Player& player : players_) player.Settle();
  }

  const Venue& venue_;
  const Server server_;
  Dice dice_;
  std::list<Player> players_;
  std::set<pid_t> moved_workers_;

  // Of the fault that is being dealt: whom it is aimed at, and all who have that one's worker.
  Player* victim_ = nullptr;
  std::vector<Player*> sharers_;
};

}  // namespace

void Conduct(const Venue& venue, const Cast& cast, uint64_t faults, uint64_t seed) {
  Conductor(venue, cast, seed).Run(faults);
}

}  // namespace outboard::test::chaos
