// Work that is recorded once, and replayed with one command.

#ifndef OUTBOARD_SEQUENCE_H_
#define OUTBOARD_SEQUENCE_H_

#include "outboard/outboard.h"
#include "outboard/status.h"

namespace outboard {

// Session::RecordSequence makes one, and Stream::Replay runs it. It keeps its kernels' modules
// loaded, but does not keep its buffers. See outboard_sequence for what a recovery does to it.
class Sequence {
 public:
  Sequence() = default;
  // Takes over a handle of the C API.
  explicit Sequence(outboard_sequence* sequence) : handle_(sequence) {}

  outboard_sequence* get() const { return handle_.get(); }

 private:
  internal::Handle<outboard_sequence, outboard_sequence_release> handle_;
};

}  // namespace outboard

#endif  // OUTBOARD_SEQUENCE_H_
