#include "tests/faults/chaos/drop_in_workload.h"

#include <algorithm>
#include <utility>

#include "tests/faults/chaos/choices.h"

#define RETURN_IF_FAILED(...)                                                            \
  do {                                                                                   \
    if (const CUresult failure = (__VA_ARGS__); failure != CUDA_SUCCESS) return failure; \
  } while (false)

namespace outboard::test::chaos {
namespace {

// What stands at each index of places_: two modules, a pinned buffer, a buffer that may be too
// large for the pool, and pooled ones.
constexpr size_t kPinnedPlace = 2, kLargePlace = 3, kPlaceCount = 7;

CUdeviceptr AddressOf(const void* host) { return reinterpret_cast<CUdeviceptr>(host); }

}  // namespace

DropInWorkload::DropInWorkload(const DropIn& cuda, uint64_t seed, Seat::Report& report,
                               Tally& tally)
    : cuda_(cuda),
      dice_(seed),
      report_(report),
      tally_(tally),
      noise_(RandomBytes(kLargeSize + kSmallSize, dice_.Roll())) {}

// ---- Steps ----

CUresult DropInWorkload::Step() {
  static constexpr struct {
    uint64_t percent;
    const char* name;
    CUresult (DropInWorkload::*take)();
  } kSteps[] = {
      {33, "launching", &DropInWorkload::Launch},
      {16, "writing", &DropInWorkload::Write},
      {14, "copying", &DropInWorkload::Copy},
      {11, "filling", &DropInWorkload::Fill},
      {10, "launching a slow kernel", &DropInWorkload::Linger},
      {7, "reading", &DropInWorkload::Read},
      {6, "querying", &DropInWorkload::Query},
      {2, "replacing a buffer", &DropInWorkload::ReplaceBuffer},
      {1, "replacing a module", &DropInWorkload::ReplaceModule},
  };
  const auto* step = kSteps;
  for (uint64_t roll = dice_.Below(100); roll >= step->percent; ++step) roll -= step->percent;
  report_.doing = step->name;
  ++tally_.steps;
  return (this->*step->take)();
}

CUresult DropInWorkload::Write() {
  Place& place = AnyPlace();
  const Range range = AnyRange(dice_, *place.memory, kLargeSize);
  return Write(AnyLane(), place, range);
}

CUresult DropInWorkload::Fill() {
  Lane& lane = AnyLane();
  Place& place = AnyPlace();
  const Range range = AnyRange(dice_, *place.memory, kSmallSize, kWord);
  const auto pattern = static_cast<uint32_t>(dice_.Roll());
  RETURN_IF_FAILED(Claim(lane, place));
  const Backlog::Work work(place.memory, range);
  place.memory->Fill(range, pattern, kWord);
  return Queued(lane, work,
                cuda_.cuMemsetD32Async(place.address + range.offset, pattern, range.size / kWord,
                                       lane.stream));
}

CUresult DropInWorkload::Copy() {
  Lane& lane = AnyLane();
  Place& to = AnyPlace();
  Place& from = AnySourceFor(to);
  const Range source = AnyRange(dice_, *from.memory, to.memory->size());
  const Range range{dice_.Below(to.memory->size() - source.size + 1), source.size};
  RETURN_IF_FAILED(Claim(lane, to));
  RETURN_IF_FAILED(Claim(lane, from));
  to.memory->Copy(range.offset, from.memory->At(source));
  return Queued(lane, {to.memory, range},
                cuda_.cuMemcpyAsync(to.address + range.offset, from.address + source.offset,
                                    range.size, lane.stream));
}

CUresult DropInWorkload::Launch() {
  Lane& lane = AnyLane();
  Place& to = AnyPlace();
  Place& from = AnySourceFor(to);
  const uint64_t room = to.memory->size();
  const Range source = AnyRange(dice_, *from.memory, std::min(room, kSmallSize), kWord);
  const auto first = static_cast<uint32_t>(dice_.Below((room - source.size) / kWord + 1));
  const auto count = static_cast<uint32_t>(source.size / kWord);
  const auto salt = static_cast<uint32_t>(dice_.Roll());
  const auto blocks = static_cast<unsigned>(dice_.Size(4));
  const Range range{first * kWord, source.size};
  RETURN_IF_FAILED(Claim(lane, to));
  RETURN_IF_FAILED(Claim(lane, from));

  to.memory->Stir(range.offset, from.memory->At(source), salt);
  CUfunction stir = places_[dice_.Below(kPinnedPlace)].stir;
  const CUdeviceptr words = from.address + source.offset;
  return Queued(lane, {to.memory, range},
                to.memory->is_global() && dice_.OneIn(2)
                    ? Run(to.stir_state, blocks, 32, lane, first, words, count, salt)
                    : Run(stir, blocks, 32, lane, to.address + range.offset, words, count, salt));
}

CUresult DropInWorkload::Read() {
  Place& place = AnyPlace();
  const Range range = AnyRange(dice_, *place.memory, kLargeSize);
  return Read(AnyLane(), place, range);
}

CUresult DropInWorkload::Linger() { return Hold(AnyLane(), dice_.Within(LongestLinger())); }

CUresult DropInWorkload::Query() {
  Lane& lane = AnyLane();
  const CUresult result = Waited(lane, cuda_.cuStreamQuery(lane.stream));
  return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

// These two release the old place while queued work may still use it. A release never fails, and
// tells the model nothing.
CUresult DropInWorkload::ReplaceBuffer() {
  const size_t index = kLargePlace + dice_.Below(kPlaceCount - kLargePlace);
  Place place;
  RETURN_IF_FAILED(NewPlace(index, place));
  EXPECT_EQ(cuda_.cuMemFree(std::exchange(places_[index], place).address), CUDA_SUCCESS);
  return WriteUnknown(places_[index]);
}

CUresult DropInWorkload::ReplaceModule() {
  const size_t index = dice_.Below(kPinnedPlace);
  Place place;
  RETURN_IF_FAILED(NewPlace(index, place));
  EXPECT_EQ(cuda_.cuModuleUnload(std::exchange(places_[index], place).module), CUDA_SUCCESS);
  return CUDA_SUCCESS;
}

CUresult DropInWorkload::Misbehave(Order order) {
  report_.doing = "launching a faulty kernel";
  Lane& lane = AnyLane();
  switch (order) {
    case Order::kWild:
      return Queued(lane, {}, Run(tools_.wild, 1, 1, lane, kWildAddress));
    case Order::kTrap:
      return Queued(lane, {}, Run(tools_.trap, 1, 1, lane));
    case Order::kAssert:
      return Queued(lane, {}, Run(tools_.insist, 1, 1, lane, 41));
    default:
      return Hold(lane, RunAwayTime());
  }
}

// ---- Streams, buffers and modules ----

CUresult DropInWorkload::Equip() {
  for (Lane& lane : lanes_) {
    const unsigned flags = &lane == lanes_.data() ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    if (lane.stream == nullptr) RETURN_IF_FAILED(cuda_.cuStreamCreate(&lane.stream, flags));
    if (lane.event == nullptr)
      RETURN_IF_FAILED(cuda_.cuEventCreate(&lane.event, CU_EVENT_DISABLE_TIMING));
  }
  if (tools_.flags == 0) RETURN_IF_FAILED(LoadTools());
  while (places_.size() < kPlaceCount) {
    Place place;
    RETURN_IF_FAILED(NewPlace(places_.size(), place));
    places_.push_back(std::move(place));
  }
  return CUDA_SUCCESS;
}

CUresult DropInWorkload::LoadTools() {
  CUmodule basic = nullptr, faulty = nullptr;
  RETURN_IF_FAILED(cuda_.cuModuleLoad(&basic, ModulePath("basic").c_str()));
  RETURN_IF_FAILED(cuda_.cuModuleLoad(&faulty, ModulePath("faulty").c_str()));
  RETURN_IF_FAILED(cuda_.cuModuleGetFunction(&tools_.hold, basic, "hold"));
  RETURN_IF_FAILED(cuda_.cuModuleGetFunction(&tools_.wild, faulty, "wild"));
  RETURN_IF_FAILED(cuda_.cuModuleGetFunction(&tools_.trap, faulty, "trap"));
  RETURN_IF_FAILED(cuda_.cuModuleGetFunction(&tools_.insist, faulty, "insist"));
  return cuda_.cuMemAlloc(&tools_.flags, 2 * kWord);
}

CUresult DropInWorkload::NewPlace(size_t index, Place& place) {
  place.lane = &AnyLane();
  if (index < kPinnedPlace) {
    place.memory = std::make_shared<Memory>(Memory::OfState());
    RETURN_IF_FAILED(cuda_.cuModuleLoad(&place.module, ModulePath("chaos").c_str()));
    RETURN_IF_FAILED(cuda_.cuModuleGetFunction(&place.stir, place.module, "stir"));
    RETURN_IF_FAILED(cuda_.cuModuleGetFunction(&place.stir_state, place.module, "stir_state"));
    return cuda_.cuModuleGetGlobal(&place.address, nullptr, place.module, "state");
  }
  const uint64_t size = AnyBufferSize(dice_, /*may_be_large=*/index == kLargePlace);
  place.memory = std::make_shared<Memory>(Memory::OfBuffer(size));
  place.memory->Forget({0, size});
  if (index != kPinnedPlace) return cuda_.cuMemAlloc(&place.address, size);
  void* pinned = nullptr;
  RETURN_IF_FAILED(cuda_.cuMemAllocHost(&pinned, size));
  place.address = AddressOf(pinned);
  return CUDA_SUCCESS;
}

// ---- Queueing and comparing ----

CUresult DropInWorkload::Hold(Lane& lane, std::chrono::nanoseconds time) {
  const int64_t nanoseconds = time.count();
  return Queued(lane, {}, Run(tools_.hold, 1, 1, lane, tools_.flags, nanoseconds, nanoseconds));
}

CUresult DropInWorkload::WriteUnknown(Place& place) {
  while (!place.memory->unknown().empty())
    RETURN_IF_FAILED(Write(*place.lane, place, place.memory->unknown().front()));
  return CUDA_SUCCESS;
}

CUresult DropInWorkload::Write(Lane& lane, Place& place, Range range) {
  RETURN_IF_FAILED(Claim(lane, place));
  const auto data = std::span(noise_).subspan(dice_.Below(noise_.size() - range.size), range.size);
  const Backlog::Work work(place.memory, range);
  place.memory->Write(range.offset, data);
  return Queued(lane, work,
                cuda_.cuMemcpyAsync(place.address + range.offset, AddressOf(data.data()),
                                    range.size, lane.stream));
}

// A copy into ordinary memory returns only when it is done.
CUresult DropInWorkload::Read(Lane& lane, Place& place, Range range) {
  RETURN_IF_FAILED(Claim(lane, place));
  Bytes actual(range.size, 0xee);
  RETURN_IF_FAILED(
      Waited(lane, cuda_.cuMemcpyAsync(AddressOf(actual.data()), place.address + range.offset,
                                       range.size, lane.stream)));
  tally_.bytes_compared += range.size;
  if (const auto matches = place.memory->Matches(range.offset, actual); !matches) {
    Abandon(std::string(audited_ ? "" : "after an error, ") +
            (place.memory->is_global() ? "a global" : "a buffer") +
            " is wrong: " + matches.message());
  }
  return CUDA_SUCCESS;
}

CUresult DropInWorkload::Claim(Lane& lane, Place& place) {
  Lane& last = *place.lane;
  if (&last != &lane && last.backlog.done() < last.backlog.queued()) {
    RETURN_IF_FAILED(cuda_.cuEventRecord(last.event, last.stream));
    RETURN_IF_FAILED(dice_.OneIn(16)
                         ? Waited(last, cuda_.cuEventSynchronize(last.event))
                         : Queued(lane, {}, cuda_.cuStreamWaitEvent(lane.stream, last.event, 0)));
  }
  place.lane = &lane;
  return CUDA_SUCCESS;
}

CUresult DropInWorkload::Queued(Lane& lane, Backlog::Work work, CUresult result) {
  if (result == CUDA_SUCCESS) {
    lane.backlog.Add(lane.backlog.queued() + 1, std::move(work));
  } else if (work.memory != nullptr) {
    work.memory->Forget(work.range);  // It may have run in part.
  }
  return result;
}

CUresult DropInWorkload::Waited(Lane& lane, CUresult result) {
  if (result == CUDA_SUCCESS) lane.backlog.DoneUpTo(lane.backlog.queued());
  return result;
}

// ---- Losses ----

void DropInWorkload::Lose() {
  for (Lane& lane : lanes_) lane.backlog.Drop();
  audited_ = false;
}

CUresult DropInWorkload::Audit() {
  report_.doing = "comparing all memory";
  // Work from before an error may have been queued after another thread's recovery.
  for (Lane& lane : lanes_) {
    if (lane.stream != nullptr)
      RETURN_IF_FAILED(Waited(lane, cuda_.cuStreamSynchronize(lane.stream)));
  }
  for (Place& place : places_) {
    RETURN_IF_FAILED(Read(AnyLane(), place, {0, place.memory->size()}));
    if (!audited_) CountKept(*place.memory, tally_);
  }
  audited_ = true;
  RETURN_IF_FAILED(Equip());
  for (Place& place : places_) RETURN_IF_FAILED(WriteUnknown(place));
  return CUDA_SUCCESS;
}

DropInWorkload::Place& DropInWorkload::AnySourceFor(const Place& to) {
  return places_[(&to - places_.data() + 1 + dice_.Below(kPlaceCount - 1)) % kPlaceCount];
}

}  // namespace outboard::test::chaos

#undef RETURN_IF_FAILED
