#include "tests/faults/chaos/workload.h"

#include <algorithm>
#include <cstring>

#include "proto/base/status.h"
#include "tests/faults/chaos/choices.h"

namespace outboard::test::chaos {
namespace {

// What stands at each index of places_: modules, host buffers, a buffer that may be too large for
// the pool, and pooled ones.
constexpr size_t kFirstHost = 2, kLarge = 4, kPlaces = 9;

}  // namespace

Workload::Workload(const Session& session, uint64_t seed, Seat::Report& report, Tally& tally)
    : session_(session),
      dice_(seed),
      report_(report),
      tally_(tally),
      noise_(RandomBytes(kLargeSize + kSmallSize, dice_.Roll())) {}

// ---- Steps ----

absl::Status Workload::Step() {
  static constexpr struct {
    uint64_t percent;
    const char* name;
    absl::Status (Workload::*take)();
  } kSteps[] = {
      {29, "launching", &Workload::Launch},
      {16, "writing", &Workload::Write},
      {14, "copying", &Workload::Copy},
      {11, "filling", &Workload::Fill},
      {8, "launching a slow kernel", &Workload::Linger},
      {6, "reading", &Workload::Read},
      {5, "querying", &Workload::Query},
      {4, "replacing a buffer", &Workload::ReplaceBuffer},
      {2, "touching host memory", &Workload::TouchHostMemory},
      {2, "attaching a buffer", &Workload::Attach},
      {1, "publishing a buffer", &Workload::Publish},
      {1, "replacing a stream", &Workload::ReplaceStream},
      {1, "replacing a module", &Workload::ReplaceModule},
  };
  const auto* step = kSteps;
  for (uint64_t roll = dice_.Below(100); roll >= step->percent; ++step) roll -= step->percent;
  report_.doing = step->name;
  ++tally_.steps;
  return (this->*step->take)();
}

absl::Status Workload::Write() {
  Place& place = AnyPlace();
  const Range range = AnyRange(dice_, *place.memory, kLargeSize);
  return Write(AnyLane(), place, range);
}

absl::Status Workload::Fill() {
  Lane& lane = AnyLane();
  Place& place = AnyPlace();
  const uint64_t grain = 1 << dice_.Below(3);
  const Range range = AnyRange(dice_, *place.memory, kSmallSize, grain);
  const auto pattern = static_cast<uint32_t>(dice_.Roll());
  RETURN_IF_ERROR(Claim(lane, place));
  const Backlog::Work work(place.memory, range);
  place.memory->Fill(range, pattern, grain);
  const Span to = place.at(range);
  return Queued(lane, work,
                grain == 1   ? lane.stream.Fill(to, static_cast<uint8_t>(pattern))
                : grain == 2 ? lane.stream.Fill(to, static_cast<uint16_t>(pattern))
                             : lane.stream.Fill(to, pattern));
}

absl::Status Workload::Copy() {
  Lane& lane = AnyLane();
  Place& to = AnyPlace();
  Place& from = AnySourceFor(to);
  const Range source = AnyRange(dice_, *from.memory, to.span.size);
  const Range range{dice_.Below(to.span.size - source.size + 1), source.size};
  RETURN_IF_ERROR(Claim(lane, to));
  RETURN_IF_ERROR(Claim(lane, from));
  to.memory->Copy(range.offset, from.memory->At(source));
  return Queued(lane, {to.memory, range}, lane.stream.Copy(to.at(range), from.at(source)));
}

absl::Status Workload::Launch() {
  Lane& lane = AnyLane();
  Place& to = AnyPlace();
  Place& from = AnySourceFor(to);
  const Range source = AnyRange(dice_, *from.memory, std::min(to.span.size, kSmallSize), kWord);
  const auto first = static_cast<uint32_t>(dice_.Below((to.span.size - source.size) / kWord + 1));
  const auto count = static_cast<uint32_t>(source.size / kWord);
  const auto salt = static_cast<uint32_t>(dice_.Roll());
  const Range range{first * kWord, source.size};
  const LaunchOptions shape{.grid = static_cast<uint32_t>(dice_.Size(4)), .block = 32};
  RETURN_IF_ERROR(Claim(lane, to));
  RETURN_IF_ERROR(Claim(lane, from));

  to.memory->Stir(range.offset, from.memory->At(source), salt);
  const Kernel& stir = places_[dice_.Below(kFirstHost)].stir;
  return Queued(lane, {to.memory, range},
                to.memory->is_global() && dice_.OneIn(2)
                    ? lane.stream.Launch(to.stir_state, shape, first, from.at(source), count, salt)
                    : lane.stream.Launch(stir, shape, to.at(range), from.at(source), count, salt));
}

absl::Status Workload::Read() {
  Place& place = AnyPlace();
  const Range range = AnyRange(dice_, *place.memory, kLargeSize);
  return Read(AnyLane(), place, range);
}

absl::Status Workload::TouchHostMemory() {
  Place& place = places_[kFirstHost + dice_.Below(kLarge - kFirstHost)];
  RETURN_IF_ERROR(Synchronize(*place.lane));
  const std::span<uint8_t> bytes = place.buffer.As<uint8_t>();
  Compare(place, 0, bytes);
  const Range range = AnyRange(dice_, *place.memory, kSmallSize);
  const std::span<const uint8_t> data = Noise(range.size);
  std::memcpy(&bytes[range.offset], data.data(), data.size());
  place.memory->Write(range.offset, data);
  return absl::OkStatus();
}

absl::Status Workload::Linger() { return Hold(AnyLane(), dice_.Within(LongestLinger())); }

absl::Status Workload::Query() {
  Lane& lane = AnyLane();
  ASSIGN_OR_RETURN(const bool done, lane.stream.Query());
  if (done) lane.backlog.DoneUpTo(lane.backlog.queued());
  return Checked(absl::OkStatus());
}

absl::Status Workload::ReplaceStream() {
  Lane& lane = AnyLane();
  RETURN_IF_ERROR(Synchronize(lane));
  ASSIGN_OR_RETURN(lane.stream, session_.CreateStream());
  lane.backlog = {};
  return Checked(absl::OkStatus());
}

// These two release the old place while queued work may still use it.
absl::Status Workload::ReplaceBuffer() {
  const size_t index = kFirstHost + dice_.Below(kPlaces - kFirstHost);
  ASSIGN_OR_RETURN(places_[index], NewBuffer(index));
  return WriteUnknown(places_[index]);
}

absl::Status Workload::ReplaceModule() {
  const size_t index = dice_.Below(kFirstHost);
  ASSIGN_OR_RETURN(places_[index], NewModule());
  return Checked(absl::OkStatus());
}

absl::Status Workload::PileUp(std::chrono::nanoseconds time) {
  report_.doing = "piling work up";
  for (Lane& lane : lanes_) RETURN_IF_ERROR(Hold(lane, time));
  RETURN_IF_ERROR(Launch());
  RETURN_IF_ERROR(Fill());
  return Copy();
}

absl::Status Workload::Misbehave(Order order) {
  report_.doing = "launching a faulty kernel";
  Lane& lane = AnyLane();
  switch (order) {
    case Order::kWild:
      return Queued(lane, {}, lane.stream.Launch(tools_->wild, {}, kWildAddress));
    case Order::kTrap:
      return Queued(lane, {}, lane.stream.Launch(tools_->trap, {}));
    case Order::kAssert:
      return Queued(lane, {}, lane.stream.Launch(tools_->insist, {}, 41));
    default:
      return Hold(lane, RunAwayTime());
  }
}

// ---- Streams, buffers and modules ----

absl::Status Workload::Equip() {
  for (Lane& lane : lanes_) {
    if (lane.event.get() != nullptr) continue;
    ASSIGN_OR_RETURN(lane.stream, session_.CreateStream());
    ASSIGN_OR_RETURN(lane.event, session_.CreateEvent());
  }
  if (!tools_) {
    Tools tools;
    ASSIGN_OR_RETURN(const Module basic, session_.LoadModuleFile(ModulePath("basic")));
    ASSIGN_OR_RETURN(const Module faulty, session_.LoadModuleFile(ModulePath("faulty")));
    ASSIGN_OR_RETURN(tools.hold, basic.GetKernel("hold"));
    ASSIGN_OR_RETURN(tools.wild, faulty.GetKernel("wild"));
    ASSIGN_OR_RETURN(tools.trap, faulty.GetKernel("trap"));
    ASSIGN_OR_RETURN(tools.insist, faulty.GetKernel("insist"));
    ASSIGN_OR_RETURN(tools.flags, session_.Allocate(2 * kWord));
    tools_ = std::move(tools);
  }
  while (places_.size() < kPlaces) {
    const size_t index = places_.size();
    ASSIGN_OR_RETURN(Place place, index < kFirstHost ? NewModule() : NewBuffer(index));
    places_.push_back(std::move(place));
  }
  return Checked(absl::OkStatus());
}

absl::StatusOr<Workload::Place> Workload::NewBuffer(size_t index) {
  const bool is_host = index < kLarge;
  const uint64_t size = AnyBufferSize(dice_, /*may_be_large=*/index == kLarge);
  Place place{.memory = std::make_shared<Memory>(Memory::OfBuffer(size)), .lane = &AnyLane()};
  ASSIGN_OR_RETURN(place.buffer, is_host          ? session_.AllocateHost(size)
                                 : dice_.OneIn(2) ? session_.Allocate(size)
                                                  : session_.Allocate(size, place.lane->stream));
  place.span = place.buffer;
  if (!is_host) place.memory->Forget({0, size});
  return place;
}

absl::StatusOr<Workload::Place> Workload::NewModule() {
  Place place{.memory = std::make_shared<Memory>(Memory::OfState()), .lane = &AnyLane()};
  ASSIGN_OR_RETURN(place.module, session_.LoadModuleFile(ModulePath("chaos")));
  ASSIGN_OR_RETURN(place.stir, place.module.GetKernel("stir"));
  ASSIGN_OR_RETURN(place.stir_state, place.module.GetKernel("stir_state"));
  ASSIGN_OR_RETURN(place.span, place.module.GetGlobal("state"));
  return place;
}

// ---- Queueing and comparing ----

absl::Status Workload::Hold(Lane& lane, std::chrono::nanoseconds time) {
  const int64_t nanoseconds = time.count();
  return Queued(lane, {},
                lane.stream.Launch(tools_->hold, {}, tools_->flags, nanoseconds, nanoseconds));
}

absl::Status Workload::WriteUnknown(Place& place) {
  while (!place.memory->unknown().empty()) {
    RETURN_IF_ERROR(Write(*place.lane, place, place.memory->unknown().front()));
  }
  return Checked(absl::OkStatus());
}

absl::Status Workload::Write(Lane& lane, Place& place, Range range) {
  RETURN_IF_ERROR(Claim(lane, place));
  const std::span<const uint8_t> data = Noise(range.size);
  const Backlog::Work work(place.memory, range);
  place.memory->Write(range.offset, data);
  return Queued(lane, work, lane.stream.Write(place.at(range), data));
}

absl::Status Workload::Read(Lane& lane, Place& place, Range range) {
  RETURN_IF_ERROR(Claim(lane, place));
  const auto storage = std::make_unique_for_overwrite<uint8_t[]>(range.size);
  const std::span<uint8_t> actual(storage.get(), range.size);
  std::memset(actual.data(), 0xee, actual.size());  // Malloc might hand back an earlier result.
  RETURN_IF_ERROR(lane.stream.Read(place.at(range), actual));
  lane.backlog.DoneUpTo(lane.backlog.queued());
  Compare(place, range.offset, actual);
  return Checked(absl::OkStatus());
}

void Workload::Compare(const Place& place, uint64_t offset, std::span<const uint8_t> actual) {
  tally_.bytes_compared += actual.size();
  if (const auto matches = place.memory->Matches(offset, actual); !matches) {
    const char* kind = place.memory->is_global()              ? "global"
                       : published_ && &place == &*published_ ? "published buffer"
                       : place.buffer.As<uint8_t>().empty()   ? "device buffer"
                                                              : "host buffer";
    Abandon((testing::Message() << "in epoch " << epoch_ << (audited_ ? "" : ", after a recovery")
                                << ", a " << kind << " is wrong: " << matches.message())
                .GetString());
  }
}

absl::Status Workload::Claim(Lane& lane, Place& place) {
  Lane& last = *place.lane;
  if (&last != &lane && last.backlog.done() < last.backlog.queued()) {
    RETURN_IF_ERROR(Checked(last.stream.Record(last.event)));
    if (dice_.OneIn(16)) {
      RETURN_IF_ERROR(Checked(last.event.Synchronize()));
      last.backlog.DoneUpTo(last.backlog.queued());
    } else {
      RETURN_IF_ERROR(Queued(lane, {}, lane.stream.Wait(last.event)));
    }
  }
  place.lane = &lane;
  return absl::OkStatus();
}

absl::Status Workload::Synchronize(Lane& lane) {
  RETURN_IF_ERROR(lane.stream.Synchronize());
  lane.backlog.DoneUpTo(lane.backlog.queued());
  return Checked(absl::OkStatus());
}

absl::Status Workload::Queued(Lane& lane, Backlog::Work work, const absl::Status& status) {
  const uint64_t position =
      lane.stream.position().number;  // First, so that Checked vouches for it.
  const absl::Status checked = Checked(status);
  if (checked.ok()) {
    lane.backlog.Add(position, std::move(work));
  } else if (work.memory != nullptr) {
    // It may have been queued in part, or have run after another thread's recovery.
    work.memory->Forget(work.range);
  }
  return checked;
}

absl::Status Workload::Checked(const absl::Status& status) {
  if (!status.ok() || session_.loss().epoch < epoch_) return status;
  told_ = false;
  return absl::AbortedError("another thread has met a loss");
}

// ---- Losses ----

void Workload::Lose() {
  report_.doing = "looking at a loss";
  if (!std::exchange(told_, true)) ExpectDroppedWorkToBeReported();
  TrustWhatWasDoneBeforeTheLoss();
  bool amid_work = false;
  for (Lane& lane : lanes_) {
    amid_work |= lane.backlog.done() < lane.backlog.queued();
    lane.backlog.Drop();
  }
  if (const Loss loss = session_.loss(); amid_work && loss.epoch == epoch_ && !loss.had_work) {
    Abandon("the loss has dropped work, but says that the session had none");
  }
  tally_.losses_amid_work += amid_work;
  audited_ = false;
}

// Until this thread is told of the loss, a wait that succeeds vouches for its stream's work. The
// audit holds it to that.
void Workload::ExpectDroppedWorkToBeReported() {
  for (Lane& lane : lanes_) {
    if (lane.stream.get() == nullptr) return;
    const absl::Status status = lane.stream.Synchronize();
    if (IsLoss(status)) return;
    Must(status);
    lane.backlog.DoneUpTo(lane.backlog.queued());
  }
}

// The audit holds the library to this too.
void Workload::TrustWhatWasDoneBeforeTheLoss() {
  for (Lane& lane : lanes_) {
    for (uint64_t position = lane.backlog.queued(); position > lane.backlog.done(); --position) {
      if (lane.stream.DoneBeforeLoss({epoch_, position})) lane.backlog.DoneUpTo(position);
    }
  }
}

absl::Status Workload::Audit() {
  report_.doing = "comparing all memory";
  // The last call before a loss may have queued its work after another thread's recovery.
  for (Lane& lane : lanes_) {
    if (lane.stream.get() != nullptr) RETURN_IF_ERROR(Synchronize(lane));
  }
  for (Place& place : places_) {
    RETURN_IF_ERROR(Read(AnyLane(), place, {0, place.span.size}));
    if (!audited_) CountKept(*place.memory, tally_);
  }
  if (published_) RETURN_IF_ERROR(Read(AnyLane(), *published_, {0, published_->span.size}));
  audited_ = true;
  RETURN_IF_ERROR(Equip());
  for (Place& place : places_) RETURN_IF_ERROR(WriteUnknown(place));
  return absl::OkStatus();
}

// ---- Choices ----

Workload::Place& Workload::AnySourceFor(const Place& to) {
  if (published_ && dice_.OneIn(kPlaces)) return *published_;
  return places_[(&to - places_.data() + 1 + dice_.Below(kPlaces - 1)) % kPlaces];
}

std::span<const uint8_t> Workload::Noise(uint64_t size) {
  return std::span(noise_).subspan(dice_.Below(noise_.size() - size), size);
}

}  // namespace outboard::test::chaos
