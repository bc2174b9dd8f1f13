#include "server/supervisor/epoch.h"

namespace outboard::supervisor {

absl::StatusOr<std::shared_ptr<Epoch>> Epoch::Begin(uint32_t number, const Setup& setup,
                                                    std::shared_ptr<Worker> worker,
                                                    Buffers& buffers) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Channel> channel, Channel::Create(number));
  worker->OnLoss([channel](const v1::Loss&) { channel->Close(); });
  worker->LimitKernels(std::chrono::milliseconds(setup.kernel_time_limit_ms));
  wire::WorkerRequest request;
  request.mutable_open()->set_time_kernels(setup.kernel_time_limit_ms != 0);
  RETURN_IF_ERROR(worker->Call(request, channel->WorkerEnds()).status());

  auto epoch = std::make_shared<Epoch>(number, std::move(worker), channel);
  if (!setup.client_writes_ring) {
    ASSIGN_OR_RETURN(epoch->relay_,
                     Relay::Create(number, channel->ProducerEnds(), epoch->worker(), buffers));
  }
  return epoch;
}

std::optional<v1::Loss> Epoch::loss() const {
  std::optional<v1::Loss> loss = worker_->loss();
  if (loss.has_value()) loss->MergeFrom(channel_->Close());
  return loss;
}

absl::StatusOr<Relay*> Epoch::relay() const {
  if (relay_ != nullptr) return relay_.get();
  return absl::FailedPreconditionError("this session's client sends its work through the ring");
}

absl::StatusOr<Channel::Ends> Epoch::ring() const {
  if (relay_ == nullptr) return channel_->ProducerEnds();
  return absl::FailedPreconditionError("this session's client sends its work through gRPC");
}

absl::StatusOr<float> Epoch::ElapsedMilliseconds(uint32_t start_event, uint32_t end_event) const {
  wire::WorkerRequest request;
  request.mutable_get_elapsed_time()->set_start_event(start_event);
  request.mutable_get_elapsed_time()->set_end_event(end_event);
  ASSIGN_OR_RETURN(const Worker::Reply reply, worker_->Call(request));
  return reply.message.milliseconds();
}

}  // namespace outboard::supervisor
