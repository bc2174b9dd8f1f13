// Random work on several streams, done both on the device and in the model.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_WORKLOAD_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_WORKLOAD_H_

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "outboard/session.h"
#include "tests/faults/chaos/dice.h"
#include "tests/faults/chaos/model.h"
#include "tests/faults/chaos/stage.h"

namespace outboard::test::chaos {

// One thread's streams, buffers and modules, in a session that other threads may share.
//
// A wrong byte ends the test. A call that gives a loss must be followed by Lose, a recovery and
// Resume, and then by an Audit that succeeds. No call has a deadline: the conductor sees hangs.
class Workload {
 public:
  Workload(const Session& session, uint64_t seed, Seat::Report& report, Tally& tally);

  // The epoch that all work so far belongs to.
  uint32_t epoch() const { return epoch_; }

  absl::Status Step();
  // Queues work that cannot start for this long.
  absl::Status PileUp(std::chrono::nanoseconds time);
  // Queues the kernel for an order, behind other work.
  absl::Status Misbehave(Order order);
  // Compares all memory, writes what was unknown, and gets what the steps need.
  absl::Status Audit();

  // Works out what the loss of epoch() has left unknown.
  void Lose();
  void Resume(uint32_t epoch) { epoch_ = epoch; }

 private:
  struct Lane {
    Stream stream;
    Backlog backlog;
    Event event;
  };

  // A buffer, or a module with its global.
  struct Place {
    Buffer buffer;
    Module module;
    Kernel stir, stir_state;
    Span span;
    std::shared_ptr<Memory> memory;
    Lane* lane = nullptr;  // The last that used it.

    Span at(Range range) const { return span.Slice(range.offset, range.size); }
  };

  // Kernels that change no place.
  struct Tools {
    Kernel hold, wild, trap, insist;
    Buffer flags;
  };

  // The steps.
  absl::Status Write();
  absl::Status Fill();
  absl::Status Copy();
  absl::Status Launch();
  absl::Status Read();
  absl::Status TouchHostMemory();
  absl::Status Linger();
  absl::Status Query();
  absl::Status ReplaceStream();
  absl::Status ReplaceBuffer();
  absl::Status ReplaceModule();
  // These three are in publishing.cc.
  absl::Status Publish();
  absl::Status Attach();
  absl::Status Keep(Buffer buffer, uint64_t seed);

  absl::Status Equip();
  absl::StatusOr<Place> NewBuffer(size_t index);
  absl::StatusOr<Place> NewModule();
  absl::Status Hold(Lane& lane, std::chrono::nanoseconds time);
  absl::Status WriteUnknown(Place& place);
  absl::Status Write(Lane& lane, Place& place, Range range);
  absl::Status Read(Lane& lane, Place& place, Range range);
  void Compare(const Place& place, uint64_t offset, std::span<const uint8_t> actual);

  // Puts the lane's later work behind all that has used the place.
  absl::Status Claim(Lane& lane, Place& place);
  absl::Status Synchronize(Lane& lane);
  // Takes the result of a call that was to queue a command, and what that writes.
  absl::Status Queued(Lane& lane, Backlog::Work work, const absl::Status& status);
  // Turns a success into a loss if another thread has met one, as it may have recovered too, and
  // then nobody knows in which epoch the call was made.
  absl::Status Checked(const absl::Status& status);
  void ExpectDroppedWorkToBeReported();
  void TrustWhatWasDoneBeforeTheLoss();

  Lane& AnyLane() { return lanes_[dice_.Below(lanes_.size())]; }
  Place& AnyPlace() { return places_[dice_.Below(places_.size())]; }
  Place& AnySourceFor(const Place& to);
  std::span<const uint8_t> Noise(uint64_t size);

  const Session& session_;
  Dice dice_;
  Seat::Report& report_;
  Tally& tally_;
  const Bytes noise_;

  uint32_t epoch_ = 1;
  bool told_ = true;     // The latest loss came from a call, and not from Checked.
  bool audited_ = true;  // Since the latest loss.
  std::array<Lane, 3> lanes_;
  std::vector<Place> places_;
  std::optional<Place> published_;  // The latest that it made or attached. Work only reads it.
  std::optional<Tools> tools_;
};

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_WORKLOAD_H_
