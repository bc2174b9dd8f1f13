#include "server/cpu_driver/stream.h"

#include <algorithm>
#include <utility>

#include "server/cpu_driver/fault.h"

namespace outboard::cpu {

CUresult Mark::Await() const {
  if (stream == nullptr) return CUDA_SUCCESS;
  std::unique_lock lock(stream->mutex_);
  stream->AwaitDone(lock, count);
  return stream->error_;
}

CUresult Mark::Query() const {
  if (stream == nullptr) return CUDA_SUCCESS;
  const std::lock_guard lock(stream->mutex_);
  if (const CUresult error = stream->error_) return error;
  return stream->done_ >= count ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void Stream::Serve() {
  const FaultStack fault_stack;
  BlockRunner runner;
  std::unique_lock lock(mutex_);
  for (;;) {
    pushed_.wait(lock, [this] { return !queue_.empty() || closed_; });
    if (queue_.empty() || error_ != CUDA_SUCCESS) return;
    Operation operation = std::move(queue_.front());
    lock.unlock();
    operation(runner);
    operation = nullptr;
    lock.lock();
    queue_.pop_front();
    if (++done_ >= wake_at_) {
      wake_at_ = UINT64_MAX;
      progressed_.notify_all();
    }
  }
}

void Stream::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  pushed_.notify_one();
}

void Stream::Interrupt() {
  const std::lock_guard lock(mutex_);
  progressed_.notify_all();
}

CUresult Stream::Push(Operation operation, Mark* end) {
  std::unique_lock lock(mutex_);
  while (queue_.size() >= kDepth && error_ == CUDA_SUCCESS) AwaitDone(lock, done_ + 1);
  if (const CUresult error = error_) return error;
  queue_.push_back(std::move(operation));
  if (end != nullptr) *end = {shared_from_this(), done_ + queue_.size()};
  lock.unlock();
  pushed_.notify_one();
  return CUDA_SUCCESS;
}

Mark Stream::End() {
  const std::lock_guard lock(mutex_);
  return {shared_from_this(), done_ + queue_.size()};
}

void Stream::AwaitDone(std::unique_lock<std::mutex>& lock, uint64_t count) {
  while (done_ < count && error_ == CUDA_SUCCESS) {
    wake_at_ = std::min(wake_at_, count);
    progressed_.wait(lock);
  }
}

}  // namespace outboard::cpu
