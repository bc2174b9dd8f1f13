// Runs a function of the program's in a stream's order.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_CONTEXT_CALLBACK_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_CONTEXT_CALLBACK_H_

#include <cuda.h>

#include <functional>
#include <utility>

#include "client/cuda/driver/context/active_context.h"
#include "client/cuda/driver/context/thread.h"
#include "client/cuda/driver/stream/stream.h"
#include "proto/base/mutex.h"

namespace outboard::cuda {

// The callback gets the result of the stream's earlier work.
inline CUresult SubmitCallback(Stream& stream, std::function<void(CUresult)> callback) {
  return stream.SubmitToHost([&active = stream.session().active_context(),
                              callback = std::move(callback)](CUresult before) {
    const MutexLock lock(active.callback_mutex);
    ThisThread().in_callback = true;
    callback(before);
  });
}

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_CONTEXT_CALLBACK_H_
