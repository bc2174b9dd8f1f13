// A client that works as an unchanged program does under `outboard exec --recover`. It asks the
// server about its session only for the conductor's accounts, and never for its model.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "tests/faults/chaos/choices.h"
#include "tests/faults/chaos/client.h"
#include "tests/faults/chaos/drop_in_workload.h"

namespace outboard::test::chaos {
namespace {

// In one of this many rounds, the actors stop working when a fault is near.
constexpr uint32_t kRoundsPerIdleOne = 3;

bool IsErrorOfLoss(CUresult result) {
  return result == CUDA_ERROR_UNKNOWN || result == CUDA_ERROR_ILLEGAL_ADDRESS ||
         result == CUDA_ERROR_LAUNCH_FAILED || result == CUDA_ERROR_ILLEGAL_INSTRUCTION ||
         result == CUDA_ERROR_ASSERT || result == CUDA_ERROR_LAUNCH_TIMEOUT;
}

class DropInCompany {
 public:
  DropInCompany(const std::string& socket, Seat& seat, Tally& tally)
      : server_(Must(Server::Connect(socket))), seat_(seat), tally_(tally) {
    if (cuda_.cuInit(0) != CUDA_SUCCESS ||
        cuda_.cuDevicePrimaryCtxRetain(&context_, 0) != CUDA_SUCCESS) {
      Abandon("the drop-in library gives no context");
    }
  }

  void Act(int index, uint64_t seed) {
    Seat::Report& report = seat_.actors[index];
    Dice dice(seed);
    DropInWorkload work(cuda_, dice.Roll(), report, tally_);
    EXPECT_EQ(cuda_.cuCtxSetCurrent(context_), CUDA_SUCCESS);
    uint32_t idled_in = 0;  // The latest such round.
    for (bool sound = false; !seat_.leave;) {
      const uint32_t round = seat_.round;
      CUresult result = CUDA_SUCCESS;
      if (!sound || round != report.round) {
        result = AuditInOneEpoch(work, report);
        if (result == CUDA_SUCCESS) report.round = round;
      } else if (const Order order = seat_.order.exchange(Order::kNone); order != Order::kNone) {
        result = work.Misbehave(order);
      } else if (seat_.hurry && round % kRoundsPerIdleOne == 0 && idled_in != round) {
        idled_in = round;
        IdleUntilLoss(report);
      } else {
        result = work.Step();
        RestAtTimes(dice, seat_);
      }
      sound = result == CUDA_SUCCESS;
      if (sound) continue;
      if (!IsErrorOfLoss(result)) {
        Abandon(std::string("while ") + report.doing.load() + ": CUDA error " +
                std::to_string(result));
      }
      report.last_error = result;
      ++report.errors;
      work.Lose();
    }
    report.doing = "leaving";
  }

 private:
  SessionInfo OwnSession() const {
    const std::vector<SessionInfo> sessions = Must(server_.ListSessions(kPatience));
    const auto own = std::ranges::find(sessions, getpid(), &SessionInfo::pid);
    if (own == sessions.end()) Abandon("the context's session has gone");
    return *own;
  }

  // An idle loss gives no error, so only the server can say in which epoch an audit ran.
  CUresult AuditInOneEpoch(DropInWorkload& work, Seat::Report& report) const {
    for (uint32_t epoch = OwnSession().epoch;;) {
      if (const CUresult result = work.Audit(); result != CUDA_SUCCESS) return result;
      if (const uint32_t before = std::exchange(epoch, OwnSession().epoch); epoch != before)
        continue;
      report.epoch = epoch;
      return CUDA_SUCCESS;
    }
  }

  // The queued work ends meanwhile, though no wait sees that.
  void IdleUntilLoss(Seat::Report& report) const {
    report.doing = "idling";
    for (; seat_.hurry && seat_.order == Order::kNone; std::this_thread::sleep_for(10ms)) {
      const SessionInfo session = OwnSession();
      if (session.worker_pid == 0 || session.epoch != report.epoch) return;
    }
  }

  const Server server_;
  const DropIn cuda_;
  CUcontext context_ = nullptr;
  Seat& seat_;
  Tally& tally_;
};

}  // namespace

void PerformWithDropIn(const std::string& socket, const Role& role, uint64_t seed, Seat& seat,
                       Tally& tally) {
  const SessionOptions& options = role.session;
  const auto set = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), /*replace=*/1);
  };
  set("OUTBOARD_RECOVER", "1");
  set("OUTBOARD_SERVER", socket);
  set("OUTBOARD_TRANSPORT", options.transport == Transport::kGrpc ? "grpc" : "ring");
  if (options.group) set("OUTBOARD_GROUP", *options.group);
  if (options.kernel_time_limit > 0s)
    set("OUTBOARD_TIME_LIMIT_MS", std::to_string(options.kernel_time_limit / 1ms));
  unsetenv("CUDA_VISIBLE_DEVICES");  // The other clients use the server's first device.

  DropInCompany company(socket, seat, tally);
  InActorThreads(role.actors, seed,
                 [&](int index, uint64_t own_seed) { company.Act(index, own_seed); });
}

}  // namespace outboard::test::chaos
