#include "tests/faults/chaos/client.h"

#include <cuda.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <thread>

#include "absl/strings/match.h"
#include "proto/base/status.h"
#include "tests/faults/chaos/choices.h"
#include "tests/faults/chaos/workload.h"
#include "tests/support/process.h"

namespace outboard::test::chaos {
namespace {

class Company {
 public:
  Company(const Session& session, Seat& seat, Tally& tally)
      : session_(session), seat_(seat), tally_(tally) {}

  void Act(int index, uint64_t seed) {
    Seat::Report& report = seat_.actors[index];
    Dice dice(seed);
    Workload work(session_, dice.Roll(), report, tally_);
    for (bool sound = false; !seat_.leave;) {
      const uint32_t round = seat_.round;
      absl::Status status;
      if (!sound || round != report.round) {
        status = work.Audit();
        if (status.ok()) {
          report.epoch = work.epoch();
          report.round = round;
        }
      } else if (const Order order = TakeKernelOrder(); order != Order::kNone) {
        status = work.Misbehave(order);
      } else if (index == kMostActors - 1 && seat_.hurry && round % 2 == 0) {
        status = SleepThroughFault(work);
      } else {
        status = work.Step();
        RestAtTimes(dice, seat_);
      }
      // While it is not sound, a stream may still owe this thread the report of an earlier loss.
      if (!status.ok() && (!IsLoss(status) || (sound && session_.loss().epoch < work.epoch()))) {
        Abandon(std::string("while ") + report.doing.load() + " in epoch " +
                std::to_string(work.epoch()) + ": " + status.ToString());
      }
      if (CudaError(status) == CUDA_ERROR_ASSERT &&
          !absl::StrContains(status.message(), "answer == 42")) {
        Abandon("the loss lacks the assertion's text: " + status.ToString());
      }
      sound = status.ok();
      if (!sound) Recover(work, report);
    }
    report.doing = "leaving";
  }

  // It has a thread of its own, so that it finds the actors in the middle of their calls.
  void CancelWhenTold(uint64_t seed) {
    Dice dice(seed);
    for (; !seat_.leave; std::this_thread::sleep_for(5ms)) {
      const Order order = seat_.order;
      if (order != Order::kCancel && order != Order::kCancelRecovery) continue;
      if (order == Order::kCancelRecovery) {
        const uint32_t epoch = seat_.actors[0].epoch;
        while (seat_.lost_epoch < epoch) std::this_thread::sleep_for(1ms);
        std::this_thread::sleep_for(std::chrono::microseconds(dice.Size(OnGpu() ? 300000 : 30000)));
      }
      Must(session_.Cancel());
      seat_.order = Order::kNone;
    }
  }

 private:
  // Leaves work for the coming fault to drop, and makes no call until the first actor has recovered
  // from it. The loss must then still be reported.
  absl::Status SleepThroughFault(Workload& work) const {
    const uint32_t round = seat_.actors[0].round;
    if (!seat_.hurry) return absl::OkStatus();
    RETURN_IF_ERROR(work.PileUp(50ms));
    while (seat_.actors[0].round == round) std::this_thread::sleep_for(10ms);
    tally_.losses_slept_through += seat_.actors[0].epoch > work.epoch();
    return absl::OkStatus();
  }

  Order TakeKernelOrder() {
    Order order = seat_.order;
    const bool is_kernel = order != Order::kCancel && order != Order::kCancelRecovery;
    return is_kernel && seat_.order.compare_exchange_strong(order, Order::kNone) ? order
                                                                                 : Order::kNone;
  }

  void Recover(Workload& work, Seat::Report& report) {
    ReportLoss();
    work.Lose();
    report.doing = "recovering";
    absl::StatusOr<Recovery> recovery;
    do {
      recovery = session_.Recover();
      ReportLoss();
    } while (IsLoss(recovery.status()));
    for (const Recovery::AffectedModule& module : Must(recovery).dropped_modules) {
      Abandon("the recovery dropped " + module.name + ": " + module.reason);
    }
    work.Resume(recovery->epoch);
  }

  void ReportLoss() {
    Loss loss = session_.loss();
    loss.kernels.clear();  // The seat is shared memory, and no other process has our heap.
    const std::lock_guard lock(mutex_);
    if (loss.epoch <= seat_.lost_epoch) return;
    seat_.loss(loss.epoch) = loss;
    seat_.lost_epoch = loss.epoch;
  }

  const Session& session_;
  Seat& seat_;
  Tally& tally_;
  std::mutex mutex_;
};

void Perform(const std::string& socket, const Role& role, uint64_t seed, Seat& seat, Tally& tally) {
  const Session session = Must(Session::Open(Must(Server::Connect(socket)), role.session));
  Company company(session, seat, tally);
  InActorThreads(role.actors + 1, seed, [&](int index, uint64_t own_seed) {
    index < role.actors ? company.Act(index, own_seed) : company.CancelWhenTold(own_seed);
  });
}

}  // namespace

void InActorThreads(int count, uint64_t seed, const std::function<void(int, uint64_t)>& body) {
  InThreads(count, [&](int index) {
    try {
      body(index, Dice(seed + index).Roll());
    } catch (const testing::AssertionException&) {
      std::fflush(nullptr);
      _exit(1);  // The other threads would go on.
    }
  });
}

void RunClient(const std::string& socket, const Role& role, uint64_t seed, Seat& seat,
               Tally& tally) {
  // Most pass for a new program. Under one name, all would soon be kept out of their group.
  if (seed % 8 != 0) prctl(PR_SET_NAME, std::to_string(seed).c_str());
  // The drop-in library keeps its connection until the process ends.
  if (role.drop_in) return PerformWithDropIn(socket, role, seed, seat, tally);
  const int descriptors = CountProcEntries(getpid(), "fd");
  Perform(socket, role, seed, seat, tally);
  EXPECT_EQ(CountProcEntries(getpid(), "fd"), descriptors) << "the client has leaked descriptors";
}

}  // namespace outboard::test::chaos
