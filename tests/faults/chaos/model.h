// What buffers and globals must hold, also after a loss. It knows nothing of Outboard's API.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_MODEL_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_MODEL_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tests/faults/chaos/stage.h"
#include "tests/support/client.h"

namespace outboard::test::chaos {

struct Range {
  uint64_t offset = 0;
  uint64_t size = 0;

  uint64_t end() const { return offset + size; }
};

// The bytes of one buffer or global once all work that is queued so far is done.
class Memory {
 public:
  static Memory OfBuffer(uint64_t size) { return {Bytes(size), false}; }
  static Memory OfState();  // chaos.cu's global, as it is loaded.

  uint64_t size() const { return contents_.size(); }
  bool is_global() const { return is_global_; }
  std::span<const uint8_t> At(Range range) const;

  // The host's writes and fills. A global keeps those through a loss, even if they had not run.
  void Write(uint64_t offset, std::span<const uint8_t> data);
  void Fill(Range range, uint32_t pattern, uint64_t grain);
  uint64_t host_writes() const { return host_writes_; }
  // The device's work: a copy, and chaos.cu's kernel.
  void Copy(uint64_t offset, std::span<const uint8_t> from);
  void Stir(uint64_t offset, std::span<const uint8_t> from, uint32_t salt);

  // Makes a range unknown, until it is written as a whole.
  void Forget(Range range);
  // The same for dropped work, which was queued when host_writes() had this value. It leaves out
  // the bytes of a global that the host has written since.
  void ForgetDropped(Range range, uint64_t host_writes);
  // In order, and apart from each other.
  const std::vector<Range>& unknown() const { return unknown_; }

  // Whether `actual`, which starts at `offset`, has the right value in every byte that is known.
  testing::AssertionResult Matches(uint64_t offset, std::span<const uint8_t> actual) const;

 private:
  Memory(Bytes contents, bool is_global);

  Bytes contents_;
  bool is_global_;
  uint64_t host_writes_ = 0;
  std::vector<uint64_t> last_host_write_;  // For each byte of a global: that write's number, or 0.
  std::vector<Range> unknown_;
};

// Call it when the memory has been compared for the first time after a loss.
void CountKept(const Memory& memory, Tally& tally);

// The work of one stream that is not known to be done. Positions are numbers in one epoch.
class Backlog {
 public:
  struct Work {
    Work() = default;
    // For a write or a fill, make it before the model does that work.
    Work(std::shared_ptr<Memory> target, Range range)
        : memory(std::move(target)), range(range), host_writes(memory->host_writes()) {}

    std::shared_ptr<Memory> memory;
    Range range;
    uint64_t host_writes = 0;
  };

  // Work that writes nothing has no memory.
  void Add(uint64_t position, Work work);

  // The position of the latest work that was queued, and of the latest that was seen to be done.
  uint64_t queued() const { return queued_; }
  uint64_t done() const { return done_; }
  void DoneUpTo(uint64_t position);

  // At a loss: forgets what the remaining work could have changed for good, and starts afresh.
  void Drop();

 private:
  std::deque<std::pair<uint64_t, Work>> waiting_;  // With their positions.
  uint64_t queued_ = 0;
  uint64_t done_ = 0;
};

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_MODEL_H_
