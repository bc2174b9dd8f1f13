// All that a context has from its activation until its reset.
//
// It joins the parts from the layers below. The state that ends with a worker is in its
// ContextSession. What the program has made is in the process's tables (context_table.h).

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_CONTEXT_ACTIVE_CONTEXT_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_CONTEXT_ACTIVE_CONTEXT_H_

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "client/cuda/driver/base/handle_table.h"
#include "client/cuda/driver/device/devices.h"
#include "client/cuda/driver/memory/allocator.h"
#include "client/cuda/driver/session/context_session.h"
#include "client/cuda/driver/stream/blocking_calls.h"
#include "client/cuda/driver/stream/stream.h"
#include "outboard/session.h"
#include "proto/base/mutex.h"

namespace outboard::cuda {

class Context;

// Safe from many threads.
class ActiveContext : public std::enable_shared_from_this<ActiveContext> {
 public:
  static CUresult Open(Context& context, const Device& device,
                       std::shared_ptr<ActiveContext>* opened);
  ActiveContext(Context& context, const Device& device, Session session);

  // Waits for the context's work, and makes all of its handles invalid. Other threads may be in
  // calls that use it, so the Reclaimer destroys it later.
  void Close();

  Context& context() const { return context_; }
  uint64_t id() const { return id_; }
  ContextSession& session() { return session_; }
  Stream& legacy_stream() const { return *legacy_stream_; }
  Allocator& allocator() { return allocator_; }
  BlockingCalls& blocking_calls() { return blocking_calls_; }

  CUresult CreateStream(Stream::Kind kind, CUstream* handle, int priority = 0);

  CUresult Synchronize();
  // The same, unless nothing has been queued since the last time.
  CUresult SynchronizeIfBusy() { return session_.is_busy() ? Synchronize() : session_.error(); }

  std::atomic<CUfunc_cache> cache_config = CU_FUNC_CACHE_PREFER_NONE;
  std::atomic<uint32_t> named_libraries = 0;  // A bit for each whose file the server has been told.
  Mutex callback_mutex;  // NVIDIA's driver runs a context's callbacks one at a time.

 private:
  Context& context_;
  const uint64_t id_ = NewId();
  SharedStreamState stream_state_;
  // The members below the session hold objects of it, so they are destroyed before it.
  ContextSession session_;
  std::shared_ptr<Stream> legacy_stream_;
  Allocator allocator_{session_};
  BlockingCalls blocking_calls_;
};

CUresult DestroyStream(CUstream handle);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_CONTEXT_ACTIVE_CONTEXT_H_
