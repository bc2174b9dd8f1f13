// The exports for recoveries: the program's, and those of the runtime.

#include <memory>
#include <utility>

#include "client/cuda/common/recovery_link.h"
#include "client/cuda/driver/api/entry.h"
#include "client/cuda/driver/api/recovery.h"
#include "client/cuda/driver/context/context.h"
#include "outboard/cuda.h"

namespace outboard::cuda {
namespace {

// Another thread may have reset the loss's context since the call that met the loss.
void SetHeardIfOpen(Caller& caller, const MetLoss& loss, bool is_heard) {
  Enter({"cudaGetLastError", /*needs_init=*/false, /*per_thread=*/false}, [&] {
    for (const std::shared_ptr<Context>& context : ContextHandles().All()) {
      ActiveContext* const active = context->active();
      if (active != nullptr) active->session().SetHeard(caller, loss.id, is_heard);
    }
    return CUDA_SUCCESS;
  });
}

}  // namespace
}  // namespace outboard::cuda

int outboard_cuda_recover() {
  using namespace outboard::cuda;  // NOLINT(google-build-using-namespace)
  return Enter({"outboard_cuda_recover", /*needs_init=*/true, /*per_thread=*/false}, [] {
    const CUresult result = RecoverCurrentContext();
    ThisThread().caller_state.met.session = nullptr;  // A failure must not start another recovery.
    return result;
  });
}

void outboard_drop_in_note_unseen_result(CUresult result) {
  using namespace outboard::cuda;  // NOLINT(google-build-using-namespace)
  Caller* const caller = Caller::Current();
  if (caller == nullptr) return;
  caller->must_hear_of_lost_state |= caller->has_met_lost_state;
  if (caller->met.session == nullptr || caller->met.result != result) return;
  const MetLoss loss = caller->met;
  SetHeardIfOpen(*caller, loss, false);
  caller->unseen = loss;
}

bool outboard_drop_in_show_last_error(CUresult error) {
  using namespace outboard::cuda;  // NOLINT(google-build-using-namespace)
  Caller* const caller = Caller::Current();
  if (caller == nullptr) return true;
  if (error == CUDA_ERROR_UNKNOWN) caller->must_hear_of_lost_state = false;
  if (caller->unseen.session != nullptr && caller->unseen.result == error)
    SetHeardIfOpen(*caller, std::exchange(caller->unseen, {}), true);
  return caller->recovered_from != error;
}
