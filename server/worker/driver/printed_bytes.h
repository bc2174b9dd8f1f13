// Counts what the driver prints for kernels, so that a client asks for text only if there is some.

#ifndef OUTBOARD_SERVER_WORKER_DRIVER_PRINTED_BYTES_H_
#define OUTBOARD_SERVER_WORKER_DRIVER_PRINTED_BYTES_H_

#include <cstdint>

namespace outboard::worker {

// Replaces `stdout` by a stream that counts. Call it before any thread or driver starts. Returns
// false if there is no memory for that.
bool CountPrintedBytes();

// The bytes that have left `stdout` so far. Any thread may ask.
uint64_t PrintedBytes();

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_DRIVER_PRINTED_BYTES_H_
