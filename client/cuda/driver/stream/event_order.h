// Records events and waits for them, outside any capture.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_EVENT_ORDER_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_EVENT_ORDER_H_

#include <cuda.h>

#include "client/cuda/driver/stream/event.h"
#include "client/cuda/driver/stream/stream.h"

namespace outboard::cuda {

// It also completes the event.
CUresult FindEvent(CUevent handle, Event** event);

CUresult RecordEventIn(CUevent handle, Stream& stream);
// For another context's event, the caller waits instead of the stream.
CUresult WaitForEventIn(CUevent handle, Stream& stream);
CUresult AwaitEvent(const Event& event);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_STREAM_EVENT_ORDER_H_
