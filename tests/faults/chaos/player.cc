#include "tests/faults/chaos/player.h"

#include <cuda.h>

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>

#include "tests/support/status.h"

namespace outboard::test::chaos {
namespace {

constexpr Loss kAmbush{.cause = Loss::Cause::kCrash, .signal = kAmbushSignal};

// Which of two errors a trap gives depends on the GPU's generation.
int Normalized(int error) {
  return error == CUDA_ERROR_ILLEGAL_INSTRUCTION ? CUDA_ERROR_LAUNCH_FAILED : error;
}

// What the drop-in library gives for the loss.
int ErrorOf(const Loss& loss) {
  if (loss.past_time_limit) return CUDA_ERROR_LAUNCH_TIMEOUT;
  return loss.cuda_error != 0 ? loss.cuda_error : CUDA_ERROR_UNKNOWN;
}

// All that a fault decides about its loss.
std::string Describe(const Loss& loss) {
  constexpr const char* kCauses[] = {"none", "fault", "crash", "hang", "killed", "cancelled"};
  const int error = Normalized(loss.cuda_error);
  std::string text = kCauses[static_cast<int>(loss.cause)];
  if (error != 0) text += ", CUDA error " + std::to_string(error);
  if (loss.signal != 0) text += ", signal " + std::to_string(loss.signal);
  if (loss.past_time_limit) text += ", past the time limit";
  return text;
}

std::string NameOf(int seat, const Role& role) {
  return "client " + std::to_string(seat) + " (" + std::to_string(role.actors) + " threads, " +
         (role.session.transport == Transport::kGrpc ? "gRPC" : "ring") +
         (role.drop_in ? ", drop-in" : "") + (role.session.group ? ", in the group)" : ")");
}

std::string Ended(int result) {
  return result < 0 ? " has died of signal " + std::to_string(-result)
                    : " has exited with " + std::to_string(result);
}

}  // namespace

Player::Player(const Venue& venue, const Server& server, int seat, Role role)
    : venue_(venue),
      server_(server),
      name_(NameOf(seat, role)),
      role_(std::move(role)),
      seat_(venue.stage.seats[seat]) {}

void Player::Start(uint64_t seed) {
  std::destroy_at(&seat_);
  std::construct_at(&seat_);
  epoch_ = 1;
  aims_.clear();
  errors_ = {};
  client_.emplace([&] {
    SCOPED_TRACE(name_);
    RunClient(venue_.socket, role_, seed, seat_, venue_.stage.tally);
  });
}

void Player::Kill() {
  client_->Signal(SIGKILL);
  if (const int end = client_->Wait(); end != -SIGKILL) Abandon(name_ + Ended(end));
  CheckLosses(seat_.lost_epoch + 1);
  AwaitEndOfSession();
}

void Player::Dismiss() {
  seat_.leave = true;
  if (const int end = client_->Wait(); end != 0) Abandon(name_ + Ended(end));
  AwaitEndOfSession();
}

void Player::AwaitEndOfSession() {
  if (!Eventually([&] { return !FindSession(); })) Abandon("the session of " + name_ + " stays");
}

std::optional<SessionInfo> Player::FindSession() const {
  for (SessionInfo& session : Must(server_.ListSessions(kPatience))) {
    if (session.pid == client_->pid()) return session;
  }
  return std::nullopt;
}

SessionInfo Player::HealthySession() {
  const std::optional<SessionInfo> session = FindSession();
  if (session && session->epoch == epoch_ && session->worker_pid != 0) return *session;
  StartRound();
  Settle();  // It names the loss, or says that the client has died.
  Abandon("the server and " + name_ + " disagree about the session");
}

void Player::Aim(uint32_t epoch, const Loss& loss) {
  aims_[epoch] = Describe(loss);
  earlier_error_ = std::exchange(aimed_error_, ErrorOf(loss));
}

void Player::AwaitLoss() {
  if (!role_.drop_in)
    return Await("the report of the loss", [&] { return seat_.lost_epoch >= epoch_; });
  const auto is_lost = [&] {
    const std::optional<SessionInfo> session = FindSession();
    return session && (session->worker_pid == 0 || session->epoch > epoch_);
  };
  Await("the loss", is_lost, 10ms);
}

void Player::Allow(const Loss& loss) { allowed_.insert(Describe(loss)); }

void Player::Settle() {
  const std::span actors(seat_.actors.data(), role_.actors);
  Await("a comparison of all memory", [&] {
    return std::ranges::all_of(actors, [&](auto& actor) { return actor.round == seat_.round; });
  });
  uint32_t epoch = 0;
  for (const Seat::Report& actor : actors) epoch = std::max(epoch, actor.epoch.load());
  if (role_.drop_in) CheckErrors(epoch);
  CheckLosses(epoch);
  if (!aims_.empty()) Abandon(name_ + " has worked in an epoch after it was lost");
}

void Player::CheckLosses(uint32_t until) {
  for (const uint32_t first = epoch_; epoch_ < until; ++epoch_) {
    const auto aim = aims_.extract(epoch_);
    const Loss& loss = seat_.loss(epoch_);
    const std::string seen = loss.epoch == epoch_ ? Describe(loss) : "not reported";
    // Recover keeps to itself an epoch that ends before it returns. It still needs a cause.
    // So does each epoch of a drop-in client, which is told of no cause.
    const bool absorbed = role_.drop_in || (loss.epoch != epoch_ && epoch_ != first);
    const auto fits = [&](const std::string& cause) { return absorbed || seen == cause; };
    if (aim && fits(aim.mapped())) continue;
    if (std::erase_if(allowed_, fits) > 0) continue;
    if (fits(Describe(kAmbush)) && WasAmbushed()) continue;
    Abandon("the loss of epoch " + std::to_string(epoch_) + " of " + name_ + " is \"" + seen +
            "\", but " + (aim ? "must be \"" + aim.mapped() + "\"" : "no fault was aimed at it"));
  }
  allowed_.clear();
}

// Each loss gives an actor at most one error, with the code of the fault.
void Player::CheckErrors(uint32_t until) {
  const uint32_t losses = until - epoch_;
  const bool is_blamed = std::exchange(is_blamed_, false);
  bool has_any = false;
  for (int i = 0; i < role_.actors; ++i) {
    Errors& errors = errors_[i];
    const uint32_t count = seat_.actors[i].errors - errors.counted;
    const int error = Normalized(seat_.actors[i].last_error);
    const bool fits = error == aimed_error_ ||
                      (errors.is_owed && error == earlier_error_ && !is_blamed) ||
                      (error == CUDA_ERROR_UNKNOWN && (losses > 1 || aims_.empty()));
    const uint32_t most = losses + errors.is_owed;
    if (count > most || (count == 0 ? is_blamed : !fits)) {
      Abandon((testing::Message() << "thread " << i << " of " << name_ << " has had " << count
                                  << " errors from " << losses << " losses; its last error is "
                                  << error << ", and that of the fault is " << aimed_error_)
                  .GetString());
    }
    errors = {errors.counted + count, count < most};
    has_any |= count > 0;
  }
  Tally& tally = venue_.stage.tally;
  if (losses > 0) ++(has_any ? tally.drop_in_reported : tally.drop_in_idle);
}

// One ambush can cost several members of a group an epoch.
bool Player::WasAmbushed() {
  return role_.session.group ? venue_.stage.ambushes > 0
                             : venue_.stage.ambushes_accounted++ < venue_.stage.ambushes;
}

void Player::Await(const std::string& what, const std::function<bool()>& condition,
                   Clock::duration interval) {
  for (const Clock::time_point end = Clock::now() + kPatience; !condition();) {
    if (const std::optional<int> result = client_->Poll()) Abandon(name_ + Ended(*result));
    if (Clock::now() > end) {
      std::string text = "waited in vain for " + what + "; the threads of " + name_ + " are";
      for (int i = 0; i < role_.actors; ++i) {
        text.append(i == 0 ? " " : ", ").append(seat_.actors[i].doing);
      }
      Abandon(text);
    }
    std::this_thread::sleep_for(interval);
  }
}

}  // namespace outboard::test::chaos
