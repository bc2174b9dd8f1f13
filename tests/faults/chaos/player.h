// A conductor's hold on one client: its process, and how each of its epochs must end.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_PLAYER_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_PLAYER_H_

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "tests/faults/chaos/client.h"
#include "tests/faults/chaos/conductor.h"
#include "tests/support/process.h"

namespace outboard::test::chaos {

inline constexpr Loss kKill{.cause = Loss::Cause::kKilled, .signal = SIGKILL};
inline constexpr Loss kCancel{.cause = Loss::Cause::kCancelled};

// Its calls end the test if the client dies, hangs, or has a loss that nothing accounts for.
class Player {
 public:
  Player(const Venue& venue, const Server& server, int seat, Role role);

  Seat& seat() const { return seat_; }
  const Role& role() const { return role_; }
  // All before it are accounted for.
  uint32_t epoch() const { return epoch_; }

  // Starts a client in the empty seat. These two empty it again.
  void Start(uint64_t seed);
  void Kill();
  void Dismiss();

  std::optional<SessionInfo> FindSession() const;
  // Between faults.
  SessionInfo HealthySession();

  // Until the next Settle: the epoch must end so, and one more epoch may.
  void Aim(uint32_t epoch, const Loss& loss);
  void Allow(const Loss& loss);

  // Waits until the present epoch's loss has been reported. A drop-in client may get no error, so
  // for that, the server's word counts.
  void AwaitLoss();
  // Until the next Settle: the client's own kernel causes the loss, so every actor must get an
  // error.
  void Blame() { is_blamed_ = true; }

  // Has all actors compare all of their memory. Settle waits for that, and accounts for each epoch
  // that has ended.
  void StartRound() { ++seat_.round; }
  void Settle();

  void Await(const std::string& what, const std::function<bool()>& condition,
             Clock::duration interval = 3ms);

 private:
  void CheckLosses(uint32_t until);
  void CheckErrors(uint32_t until);
  bool WasAmbushed();
  void AwaitEndOfSession();

  const Venue& venue_;
  const Server& server_;
  const std::string name_;
  const Role role_;
  Seat& seat_;

  std::optional<Process> client_;
  uint32_t epoch_ = 1;
  std::map<uint32_t, std::string> aims_;
  std::set<std::string> allowed_;

  // These are for a drop-in client.
  struct Errors {
    uint32_t counted = 0;
    bool is_owed = false;  // It had no error from the last loss, whose report may yet come.
  };
  std::array<Errors, kMostActors> errors_;
  bool is_blamed_ = false;
  int aimed_error_ = 0, earlier_error_ = 0;  // Of the latest two faults.
};

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_PLAYER_H_
