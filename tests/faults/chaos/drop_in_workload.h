// Random work through the drop-in driver library, done both on the device and in the model.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_DROP_IN_WORKLOAD_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_DROP_IN_WORKLOAD_H_

#include <cuda.h>

#include <array>
#include <chrono>
#include <memory>
#include <vector>

#include "tests/faults/chaos/dice.h"
#include "tests/faults/chaos/drop_in.h"
#include "tests/faults/chaos/model.h"
#include "tests/faults/chaos/stage.h"

namespace outboard::test::chaos {

// One thread's streams, buffers and modules, in a context that recovers by itself.
//
// Like any unchanged program, it knows of a loss only from an error. Until a call fails, the model
// therefore expects all work to run exactly once. A call that fails must be followed by Lose, and
// then by an Audit that succeeds. A wrong byte ends the test.
class DropInWorkload {
 public:
  DropInWorkload(const DropIn& cuda, uint64_t seed, Seat::Report& report, Tally& tally);

  CUresult Step();
  // Queues the kernel for an order, behind other work.
  CUresult Misbehave(Order order);
  // Compares all memory, writes what was unknown, and gets what the steps need.
  CUresult Audit();
  // Forgets whatever the work that no wait has seen could have changed.
  void Lose();

 private:
  struct Lane {
    CUstream stream = nullptr;
    CUevent event = nullptr;
    Backlog backlog;
  };

  // A buffer, or a module with its global. The address is never looked up again.
  struct Place {
    CUdeviceptr address = 0;
    CUmodule module = nullptr;
    CUfunction stir = nullptr, stir_state = nullptr;
    std::shared_ptr<Memory> memory;
    Lane* lane = nullptr;  // The last that used it.
  };

  // Kernels that change no place.
  struct Tools {
    CUfunction hold = nullptr, wild = nullptr, trap = nullptr, insist = nullptr;
    CUdeviceptr flags = 0;
  };

  // The steps.
  CUresult Write();
  CUresult Fill();
  CUresult Copy();
  CUresult Launch();
  CUresult Read();
  CUresult Linger();
  CUresult Query();
  CUresult ReplaceBuffer();
  CUresult ReplaceModule();

  CUresult Equip();
  CUresult LoadTools();
  CUresult NewPlace(size_t index, Place& place);
  CUresult Hold(Lane& lane, std::chrono::nanoseconds time);
  CUresult WriteUnknown(Place& place);
  CUresult Write(Lane& lane, Place& place, Range range);
  CUresult Read(Lane& lane, Place& place, Range range);

  template <typename... Values>
  CUresult Run(CUfunction kernel, unsigned blocks, unsigned threads, Lane& lane, Values... values) {
    void* list[] = {&values..., nullptr};
    return cuda_.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, lane.stream, list, nullptr);
  }

  // Puts the lane's later work behind all that has used the place.
  CUresult Claim(Lane& lane, Place& place);
  // These take the result of a call that was to queue work, or to wait for all of a lane's.
  static CUresult Queued(Lane& lane, Backlog::Work work, CUresult result);
  static CUresult Waited(Lane& lane, CUresult result);

  Lane& AnyLane() { return lanes_[dice_.Below(lanes_.size())]; }
  Place& AnyPlace() { return places_[dice_.Below(places_.size())]; }
  Place& AnySourceFor(const Place& to);

  const DropIn& cuda_;
  Dice dice_;
  Seat::Report& report_;
  Tally& tally_;
  const Bytes noise_;

  bool audited_ = true;  // Since the latest error.
  std::array<Lane, 3> lanes_;
  std::vector<Place> places_;
  Tools tools_;
};

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_DROP_IN_WORKLOAD_H_
