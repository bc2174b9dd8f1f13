#include "client/cuda/driver/stream/operation.h"

#include "client/cuda/driver/base/result.h"

namespace outboard::cuda {

absl::StatusOr<outboard::Stream> NewRecorder(const ContextSession& session) {
  outboard_stream* made = nullptr;
  const outboard_code code = outboard_stream_create_recorder(session.client().get(), &made);
  if (code != OUTBOARD_OK) return outboard::internal::ToStatus(code);
  return outboard::Stream(made);
}

CUresult CheckCommands(const Operation& operation) {
  if (operation.commands == nullptr) return CUDA_SUCCESS;
  const absl::StatusOr<outboard::Stream> recorder = NewRecorder(*operation.session);
  return operation.session->Check(recorder.ok() ? operation.commands(*recorder)
                                                : recorder.status());
}

}  // namespace outboard::cuda
