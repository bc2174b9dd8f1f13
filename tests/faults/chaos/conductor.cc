#include "tests/faults/chaos/conductor.h"

#include <cuda.h>

#include <algorithm>
#include <map>
#include <memory>
#include <thread>

#include "tests/faults/chaos/client.h"
#include "tests/faults/chaos/dice.h"
#include "tests/faults/chaos/target.h"
#include "tests/support/process.h"
#include "tests/support/status.h"

namespace outboard::test::chaos {
namespace {

using Cause = Loss::Cause;

constexpr Loss kKill{.cause = Cause::kKilled, .signal = SIGKILL};
constexpr Loss kCancel{.cause = Cause::kCancelled};
constexpr Loss kAmbush{.cause = Cause::kCrash, .signal = kAmbushSignal};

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

// The eight seats have all combinations of the three.
Role RoleOf(int seat) {
  return {.session = {.transport = seat & 1 ? Transport::kGrpc : Transport::kRing,
                      .kernel_time_limit = seat & 2 ? kTimeLimit : 0s},
          .actors = seat & 4 ? kMostActors : 1};
}

// All that a fault decides about its loss.
std::string Describe(const Loss& loss) {
  constexpr const char* kCauses[] = {"none", "fault", "crash", "hang", "killed", "cancelled"};
  // Which of the two a trap gives depends on the GPU's generation.
  const int error = loss.cuda_error == CUDA_ERROR_ILLEGAL_INSTRUCTION ? CUDA_ERROR_LAUNCH_FAILED
                                                                      : loss.cuda_error;
  std::string text = kCauses[static_cast<int>(loss.cause)];
  if (error != 0) text += ", CUDA error " + std::to_string(error);
  if (loss.signal != 0) text += ", signal " + std::to_string(loss.signal);
  if (loss.past_time_limit) text += ", past the time limit";
  return text;
}

class Conductor {
 public:
  Conductor(const Venue& venue, int seat, uint64_t seed)
      : venue_(venue),
        server_(Must(Server::Connect(venue.socket, kPatience))),
        role_(RoleOf(seat)),
        seat_(venue.stage.seats[seat]),
        dice_(seed) {}

  void Run(uint64_t faults) {
    StartClient();
    Settle();
    std::vector<Fault> deck;
    for (uint64_t dealt = 0; dealt < faults; ++dealt) {
      if (deck.empty()) deck.assign(std::begin(kDeck), std::end(kDeck));
      std::swap(deck[dice_.Below(deck.size())], deck.back());
      Deal(deck.back());
      deck.pop_back();
    }
    // From here on it is a bystander, which must notice nothing.
    for (--venue_.stage.dealing; venue_.stage.dealing > 0; Settle()) {
      std::this_thread::sleep_for(500ms);
    }
    Settle();
    seat_.leave = true;
    EXPECT_EQ(client_->Wait(), 0) << "the client did not end cleanly";
  }

 private:
  void Deal(Fault fault) {
    const bool has_limit = role_.session.kernel_time_limit > 0s;
    const bool cancel_long_kernel = fault == kPastTimeLimit && !has_limit;
    if (cancel_long_kernel) fault = kCancelled;
    const testing::ScopedTrace trace(__FILE__, __LINE__, kFaultNames[fault]);

    std::this_thread::sleep_for(dice_.Within(kLongestPeace));
    const Target worker(venue_.server, HealthyWorker());
    if (cancel_long_kernel) Tell(Order::kRunAway);
    Hurry();
    Strike(fault, worker);
    seat_.hurry = false;
    Settle();
    ++venue_.stage.tally.faults[fault];
  }

  // Has the client work without rests, so that the fault finds work in flight.
  void Hurry() {
    seat_.hurry = true;
    std::this_thread::sleep_for(kShortestHurry + dice_.Within(kShortestHurry));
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
        seat_.hurry = false;
        // StrikeSpares continues a worker that it took for a spare, so once is not enough.
        Await(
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
        seat_.hurry = false;
        return Expect({.cause = Cause::kHang, .past_time_limit = true});
      case kCancelled:
        Tell(Order::kCancel);
        return Expect(kCancel);
      case kCancelledInRecovery:
        seat_.order = Order::kCancelRecovery;
        Kill(worker);
        AwaitObedience();
        may_be_cancelled_ = true;  // If it came just after the recovery.
        return;
      case kClientKilledInRecovery:
        Kill(worker);
        std::this_thread::sleep_for(std::chrono::microseconds(dice_.Size(30000)));
        return ReplaceClient();
      default:
        return ReplaceClient();
    }
  }

  void Kill(const Target& worker) {
    worker.Signal(SIGKILL);
    Expect(kKill);
  }

  // As soon as the server has one, which is about when the client writes its globals back.
  void KillSuccessor() {
    std::optional<SessionInfo> session;
    Await("a new worker", [&] {
      session = FindSession(client_->pid());
      return session && session->epoch > epoch_ && session->worker_pid != 0;
    });
    const Target successor(venue_.server, session->worker_pid);
    successor.Signal(SIGKILL);
    aims_[session->epoch] = Describe(kKill);
    Await("the end of the new worker", [&] { return !successor.Signal(0); });
  }

  void Tell(Order order) {
    seat_.order = order;
    AwaitObedience();
  }

  void AwaitObedience() {
    Await("the client to do as it is told", [&] { return seat_.order == Order::kNone; });
  }

  void Expect(const Loss& loss) {
    aims_[epoch_] = Describe(loss);
    Await("the report of the loss", [&] { return seat_.lost_epoch >= epoch_; });
  }

  void StartClient() {
    std::destroy_at(&seat_);
    std::construct_at(&seat_);
    epoch_ = 1;
    aims_.clear();
    client_.emplace([this, seed = dice_.Roll()] {
      RunClient(venue_.socket, role_, seed, seat_, venue_.stage.tally);
    });
  }

  void ReplaceClient() {
    const pid_t old = client_->pid();
    client_->Signal(SIGKILL);
    if (const int end = client_->Wait(); end != -SIGKILL) Abandon(Ended(end));
    CheckLosses(seat_.lost_epoch + 1);
    StartClient();
    Await("the end of a dead client's session", [&] { return !FindSession(old); });
  }

  // Has all actors compare all of their memory, and accounts for each epoch that has ended.
  void Settle() {
    const uint32_t round = ++seat_.round;
    const std::span actors(seat_.actors.data(), role_.actors);
    Await("the client to compare its memory", [&] {
      return std::ranges::all_of(actors, [&](auto& actor) { return actor.round == round; });
    });
    uint32_t epoch = 0;
    for (const Seat::Report& actor : actors) epoch = std::max(epoch, actor.epoch.load());
    CheckLosses(epoch);
    if (!aims_.empty()) Abandon("the client has worked in an epoch after it was lost");
  }

  void CheckLosses(uint32_t until) {
    for (const uint32_t first = epoch_; epoch_ < until; ++epoch_) {
      const auto aim = aims_.extract(epoch_);
      const Loss& loss = seat_.loss(epoch_);
      const std::string seen = loss.epoch == epoch_ ? Describe(loss) : "not reported";
      // Recover keeps to itself an epoch that ends before it returns. It still needs a cause.
      const bool absorbed = loss.epoch != epoch_ && epoch_ != first;
      const auto fits = [&](const std::string& cause) { return absorbed || seen == cause; };
      if (aim && fits(aim.mapped())) continue;
      if (fits(Describe(kCancel)) && std::exchange(may_be_cancelled_, false)) continue;
      if (fits(Describe(kAmbush)) && venue_.stage.ambushes-- > 0) continue;
      Abandon("the loss of epoch " + std::to_string(epoch_) + " is \"" + seen + "\", but " +
              (aim ? "must be \"" + aim.mapped() + "\"" : "no fault was aimed at it"));
    }
    may_be_cancelled_ = false;
  }

  pid_t HealthyWorker() {
    const std::optional<SessionInfo> session = FindSession(client_->pid());
    if (session && session->epoch == epoch_ && session->worker_pid != 0) return session->worker_pid;
    Settle();  // It names the loss, or says that the client has died.
    Abandon("the server and the client disagree about the session");
  }

  std::optional<SessionInfo> FindSession(pid_t client) const {
    for (SessionInfo& session : Must(server_.ListSessions(kPatience))) {
      if (session.pid == client) return session;
    }
    return std::nullopt;
  }

  void Await(const std::string& what, const std::function<bool()>& condition,
             Clock::duration interval = 3ms) {
    for (const Clock::time_point end = Clock::now() + kPatience; !condition();) {
      if (const std::optional<int> result = client_->Poll()) Abandon(Ended(*result));
      if (Clock::now() > end) {
        std::string text = "waited in vain for " + what + "; the client's threads are";
        for (int i = 0; i < role_.actors; ++i) {
          text.append(i == 0 ? " " : ", ").append(seat_.actors[i].doing);
        }
        Abandon(text);
      }
      std::this_thread::sleep_for(interval);
    }
  }

  static std::string Ended(int result) {
    return result < 0 ? "the client has died of signal " + std::to_string(-result)
                      : "the client has exited with " + std::to_string(result);
  }

  const Venue& venue_;
  const Server server_;
  const Role role_;
  Seat& seat_;
  Dice dice_;

  std::optional<Process> client_;
  uint32_t epoch_ = 1;                    // All before it are accounted for.
  std::map<uint32_t, std::string> aims_;  // How later epochs must end.
  bool may_be_cancelled_ = false;
};

}  // namespace

void Conduct(const Venue& venue, int seat, uint64_t faults, uint64_t seed) {
  const Role role = RoleOf(seat);
  SCOPED_TRACE(testing::Message() << "client " << seat << ", with " << role.actors << " threads on "
                                  << (seat & 1 ? "gRPC" : "the ring"));
  Conductor(venue, seat, seed).Run(faults);
}

}  // namespace outboard::test::chaos
