// The nodes of one step of an executable graph, as the sequences that a launch replays.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_RECORDED_STEP_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_RECORDED_STEP_H_

#include <cuda.h>

#include <cstddef>
#include <span>
#include <vector>

#include "client/cuda/driver/session/context_session.h"
#include "client/cuda/driver/stream/graph.h"
#include "client/cuda/driver/stream/stream.h"
#include "outboard/sequence.h"

namespace outboard::cuda {

// All calls must be given the same nodes. Until they are recorded, they are submitted one by one.
class RecordedStep {
 public:
  bool is_recorded() const { return is_recorded_; }

  // It calls the server once for each sequence.
  absl::Status Record(const ContextSession& session, std::span<Node* const> nodes);

  // `trunk` is the launch's own stream, whose gate the caller holds.
  CUresult Submit(Stream& stream, Stream& trunk, std::span<Node* const> nodes) const;

 private:
  // The nodes from `begin` until `end`.
  struct Run {
    size_t begin, end;
    Sequence sequence;
  };

  std::vector<Run> runs_;
  bool is_recorded_ = false;
};

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_RECORDED_STEP_H_
