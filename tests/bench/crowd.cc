#include "tests/bench/crowd.h"

#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/bench/counter.h"

namespace outboard::bench {
namespace {

// A member answers each order with one double, and sends its worker's id before the first.
struct Order {
  enum : uint64_t { kRound, kTellFreeBytes } what;
  uint64_t cycles;
  // What comes before is the warm-up, and gives all members the time to wake.
  double from_ms;
  double until_ms;
};

// A peer that is gone is found out by the next Receive.
template <typename T>
void Send(int socket, const T& message) {
  TEMP_FAILURE_RETRY(send(socket, &message, sizeof message, MSG_NOSIGNAL));
}

template <typename T>
bool Receive(int socket, T& message) {
  return TEMP_FAILURE_RETRY(recv(socket, &message, sizeof message, MSG_WAITALL)) == sizeof message;
}

absl::StatusOr<double> Work(Backend& backend, KernelId kernel, Counter& counter,
                            const Order& order) {
  double now = 0;
  int launches = 0;
  while (now < order.until_ms) {
    RETURN_IF_ERROR(backend.Launch(kernel, {}, {counter.Expect(1), order.cycles}));
    RETURN_IF_ERROR(backend.Wait());
    now = NowMilliseconds();
    launches += now > order.from_ms ? 1 : 0;
  }
  RETURN_IF_ERROR(counter.Check());
  return launches * 1e3 / (now - order.from_ms);
}

}  // namespace

absl::StatusOr<double> Crowd::Member::AwaitAnswer() {
  constexpr std::chrono::seconds kPatience(60);
  if (!ipc::Poll(socket.get(), POLLIN, std::chrono::steady_clock::now() + kPatience)) {
    return absl::DeadlineExceededError(
        absl::StrCat("a client has not answered for ", kPatience.count(), " s"));
  }
  double answer = 0;
  if (Receive(socket.get(), answer)) return answer;
  RETURN_IF_ERROR(process.Finish().status());
  return absl::InternalError("a client has left early");
}

absl::StatusOr<Crowd> Crowd::Start(const std::vector<std::string>& command,
                                   const std::vector<std::string>& environment, const Plan& plan,
                                   size_t size) {
  Crowd crowd;
  crowd.scale_ = ScaleOf(plan);
  while (crowd.members_.size() < size) {
    ASSIGN_OR_RETURN(auto ends, ipc::SocketPair());
    ASSIGN_OR_RETURN(SideProcess process, SideProcess::Start(command, plan, {kCrowdTask},
                                                             ends.second.get(), environment));
    crowd.members_.push_back({std::move(ends.first), std::move(process)});
  }
  for (Member& member : crowd.members_) {
    ASSIGN_OR_RETURN(const double worker, member.AwaitAnswer());
    if (worker != 0) crowd.workers_.insert(worker);
  }
  return crowd;
}

absl::StatusOr<Samples> Crowd::RunRound(uint64_t cycles) {
  const double from_ms = NowMilliseconds() + scale_.warm_up.count() * 1e3;
  const Order order{Order::kRound, cycles, from_ms, from_ms + scale_.round.count() * 1e3};
  for (const Member& member : members_) Send(member.socket.get(), order);
  Samples rates;
  for (Member& member : members_) {
    ASSIGN_OR_RETURN(rates.emplace_back(), member.AwaitAnswer());
  }
  return rates;
}

absl::StatusOr<uint64_t> Crowd::FreeDeviceBytes() {
  Send(members_.front().socket.get(), Order{Order::kTellFreeBytes});
  ASSIGN_OR_RETURN(const double bytes, members_.front().AwaitAnswer());
  return static_cast<uint64_t>(bytes);
}

absl::Status Crowd::Dismiss() {
  for (Member& member : members_) member.socket = {};
  for (Member& member : members_) RETURN_IF_ERROR(member.process.Finish().status());
  return absl::OkStatus();
}

absl::StatusOr<Results> JoinCrowd(const Side& side) {
  Backend& backend = side.backend;
  ASSIGN_OR_RETURN(const KernelId kernel, backend.LoadKernels(side.module_image, {"dwell"}));
  ASSIGN_OR_RETURN(Counter counter, Counter::Create(backend, "launches"));
  RETURN_IF_ERROR(backend.Launch(kernel, {}, {counter.Expect(1), uint64_t{0}}));
  RETURN_IF_ERROR(counter.Check());
  ASSIGN_OR_RETURN(const Peers peers, backend.FindPeers());
  Send<double>(STDIN_FILENO, peers.worker);

  for (Order order{}; Receive(STDIN_FILENO, order);) {
    if (order.what == Order::kRound) {
      ASSIGN_OR_RETURN(const double rate, Work(backend, kernel, counter, order));
      Send(STDIN_FILENO, rate);
    } else {
      ASSIGN_OR_RETURN(const size_t bytes, backend.FreeDeviceBytes());
      Send(STDIN_FILENO, static_cast<double>(bytes));
    }
  }
  return Results();
}

}  // namespace outboard::bench
