// The workload's steps with published buffers. All clients use the same few names, so a buffer is
// replaced while others have it, and outlives its maker. Its metadata is the seed of its contents,
// so that whoever attaches it knows each byte: one that is published unfinished shows.

#include "proto/base/status.h"
#include "tests/faults/chaos/workload.h"

namespace outboard::test::chaos {
namespace {

constexpr uint64_t kNames = 4;
constexpr uint64_t kLargestSize = 64 * kKiB;

std::string AnyName(Dice& dice) { return "chaos " + std::to_string(dice.Below(kNames)); }

}  // namespace

absl::Status Workload::Publish() {
  const uint64_t seed = dice_.Roll();
  const Bytes contents = RandomBytes(sizeof(uint32_t) + dice_.Below(kLargestSize), seed);
  ASSIGN_OR_RETURN(Buffer buffer, session_.AllocatePublishable(contents.size()));
  Lane& lane = AnyLane();
  RETURN_IF_ERROR(Queued(lane, {}, lane.stream.Write(buffer, contents)));
  RETURN_IF_ERROR(
      Checked(buffer.Publish(AnyName(dice_), {.metadata = std::to_string(seed), .replace = true})));
  ++tally_.published;
  return Keep(std::move(buffer), seed);
}

absl::Status Workload::Attach() {
  absl::StatusOr<Attached> attached = session_.Attach(AnyName(dice_));
  // Nobody has used the name yet, or this session has the buffer.
  if (absl::IsNotFound(attached.status()) || absl::IsAlreadyExists(attached.status())) {
    return Checked(absl::OkStatus());
  }
  RETURN_IF_ERROR(attached.status());
  ++tally_.attached;
  return Keep(std::move(attached->buffer), std::stoull(attached->info.metadata));
}

// This releases the one before, while queued work may still read it.
absl::Status Workload::Keep(Buffer buffer, uint64_t seed) {
  Place place{.memory = std::make_shared<Memory>(Memory::OfBuffer(buffer.size())),
              .lane = &AnyLane()};
  place.memory->Write(0, RandomBytes(buffer.size(), seed));
  place.buffer = std::move(buffer);
  place.span = place.buffer;
  published_ = std::move(place);
  return Read(AnyLane(), *published_, {0, published_->span.size});
}

}  // namespace outboard::test::chaos
