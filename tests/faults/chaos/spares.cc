// A session may take a spare at any moment, and must then not be blamed for the loss. So a spare is
// stopped first: if the server still lists it after that, no session has it, and none can finish
// taking it.

#include <algorithm>
#include <set>
#include <thread>

#include "outboard/server.h"
#include "tests/faults/chaos/conductor.h"
#include "tests/faults/chaos/dice.h"
#include "tests/faults/chaos/target.h"
#include "tests/support/environment.h"
#include "tests/support/status.h"

namespace outboard::test::chaos {
namespace {

constexpr Fault kTurns[] = {kSpareKilledInRecovery, kSpareKilled,           kSpareKilledInRecovery,
                            kSparePaused,           kSpareKilledInRecovery, kSpareStopped,
                            kSpareKilledInRecovery, kSpareKilledInRecovery, kSparePaused,
                            kSpareKilledInRecovery, kSpareKilled,           kSpareKilledInRecovery};

// Far below the watchdog's limit.
constexpr auto kLongestStop = 500ms;

class Striker {
 public:
  Striker(const Venue& venue, uint64_t seed)
      : venue_(venue), server_(Must(Server::Connect(venue.socket, kPatience))), dice_(seed) {}

  void Run() {
    for (size_t turn = 0; venue_.stage.dealing > 1;) {
      std::this_thread::sleep_for(10ms);
      const std::vector<int32_t> spares = Spares();
      if (spares.empty()) continue;
      const Target spare(venue_.server, spares[dice_.Below(spares.size())]);
      if (!spare.Stop() || !IsSpare(spare)) {
        spare.Signal(SIGCONT);
        continue;
      }
      ++venue_.stage.tally.faults[Strike(kTurns[turn++ % std::size(kTurns)], spare)];
      std::this_thread::sleep_for(dice_.Within(OnGpu() ? 2000ms : 500ms));
    }
    for (const Target& spare : stopped_) {
      EXPECT_TRUE(Eventually([&] { return !spare.Signal(0); })) << "a stopped spare stays";
    }
    --venue_.stage.dealing;
  }

 private:
  // Returns what it came to.
  Fault Strike(Fault fault, const Target& spare) {
    switch (fault) {
      case kSpareKilledInRecovery:
        if (Eventually([&] { return !IsSpare(spare); }, kLongestStop)) return Ambush(spare);
        [[fallthrough]];
      case kSpareKilled:
        spare.Signal(SIGKILL);
        return kSpareKilled;
      case kSpareStopped:
        stopped_.emplace_back(venue_.server, spare.pid());
        return kSpareStopped;
      default:
        std::this_thread::sleep_for(dice_.Within(kLongestStop));
        spare.Signal(SIGCONT);
        return kSparePaused;
    }
  }

  // Lets a worker that has been taken get some way with mapping memory and loading modules.
  Fault Ambush(const Target& worker) {
    worker.Signal(SIGCONT);
    std::this_thread::sleep_for(std::chrono::microseconds(dice_.Size(OnGpu() ? 30000 : 4000)));
    worker.Stop();
    std::set<std::string> lost;
    for (const SessionInfo& session : Must(server_.ListSessions(kPatience))) {
      if (session.worker_pid == 0) lost.insert(session.id);
      if (session.worker_pid != worker.pid()) continue;
      worker.Signal(SIGCONT);  // Too late: it is a conductor's to strike.
      return kSparePaused;
    }
    // Its last answer may be on its way, so that it becomes a session's worker all the same. That
    // session's conductor knows the loss by this signal.
    ++venue_.stage.ambushes;
    worker.Signal(kAmbushSignal);
    worker.Signal(SIGCONT);

    // A module that costs two workers in a row is dropped, so no recovery is struck twice.
    const bool recovered = Eventually([&] {
      std::this_thread::sleep_for(10ms);
      std::set<std::string> still_lost;
      for (const SessionInfo& session : Must(server_.ListSessions(kPatience))) {
        if (session.worker_pid == 0 && lost.contains(session.id)) still_lost.insert(session.id);
      }
      lost = std::move(still_lost);
      return lost.empty();
    });
    if (!recovered) Abandon("a session stays lost after a worker died in its recovery");
    return kSpareKilledInRecovery;
  }

  std::vector<int32_t> Spares() const {
    DeviceInfo device = Must(server_.ListDevices(kPatience)).at(0);
    if (!device.problem.empty()) Abandon("the device has a problem: " + device.problem);
    std::erase_if(device.spare_workers, [&](pid_t pid) {
      return std::ranges::find(stopped_, pid, &Target::pid) != stopped_.end();
    });
    return device.spare_workers;
  }

  bool IsSpare(const Target& worker) const { return std::ranges::count(Spares(), worker.pid()); }

  const Venue& venue_;
  const Server server_;
  Dice dice_;
  std::vector<Target> stopped_;  // For good.
};

}  // namespace

void StrikeSpares(const Venue& venue, uint64_t seed) { Striker(venue, seed).Run(); }

}  // namespace outboard::test::chaos
