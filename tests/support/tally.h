// A word on the device that kernels which do not commute work on, beside what it ought to hold.

#ifndef OUTBOARD_TESTS_SUPPORT_TALLY_H_
#define OUTBOARD_TESTS_SUPPORT_TALLY_H_

#include <cstdint>

#include "tests/support/client.h"

namespace outboard::test {

class Tally {
 public:
  explicit Tally(const Client& client) : client_(client), word_(client.Zeros(4)) {}

  // Queues `count` launches, of which every `period`th is another kernel.
  void Stir(const Stream& stream, uint32_t count, uint32_t period = 3) {
    for (uint32_t i = 1; i <= count; ++i) {
      if (i % period == 0) {
        Must(client_.Increment(stream, word_));
        ++expected_;
      } else {
        Must(stream.Launch(client_.kernel("mix"), {.deadline = kPatience}, word_, ++argument_));
        expected_ = expected_ * 31 + argument_;
      }
    }
  }

  const Buffer& word() const { return word_; }
  Words expected() const { return {expected_}; }
  Words Read(const Stream& stream) const {
    Words found(1);
    Must(stream.Read(word_, found, kPatience));
    return found;
  }

 private:
  const Client& client_;
  Buffer word_;
  uint32_t argument_ = 0;
  uint32_t expected_ = 0;
};

// The worker sees all that `queue` gives the stream at once.
template <typename Queue>
void AsBacklog(const Stream& stream, Queue queue) {
  const outboard_position pause = Must(stream.Pause(kPatience));
  queue();
  Must(stream.Resume(pause, kPatience));
}

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_SUPPORT_TALLY_H_
