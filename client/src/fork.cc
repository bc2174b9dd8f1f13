#include "client/src/fork.h"

#include <pthread.h>

#include <mutex>
#include <set>

namespace outboard::client {
namespace {

// Handles may be released by static destructors, so nothing here is ever destroyed.
constinit std::mutex g_mutex;
constinit std::set<int>* g_descriptors = nullptr;

void ForgetInChild() {
  for (const int fd : *g_descriptors) ipc::UniqueFd{fd};
  g_descriptors->clear();
  ++g_fork_generation;
  g_mutex.unlock();
}

// When the library is loaded, as no thread can be using it then.
[[gnu::constructor(101)]] void WatchForks() {
  g_descriptors = new std::set<int>;
  pthread_atfork([] { g_mutex.lock(); }, [] { g_mutex.unlock(); }, ForgetInChild);
}

}  // namespace

absl::StatusOr<PrivateFd> PrivateFd::Open(absl::FunctionRef<absl::StatusOr<ipc::UniqueFd>()> open) {
  PrivateFd result;
  const std::lock_guard lock(g_mutex);
  ASSIGN_OR_RETURN(result.fd_, open());
  g_descriptors->insert(result.get());
  return result;
}

PrivateFd PrivateFd::Adopt(ipc::UniqueFd fd) {
  return *Open([&] { return std::move(fd); });
}

PrivateFd::~PrivateFd() {
  if (!fd_) return;
  const std::lock_guard lock(g_mutex);
  g_descriptors->erase(fd_.get());
  fd_ = ipc::UniqueFd();
}

}  // namespace outboard::client
