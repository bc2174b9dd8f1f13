#include "server/worker/driver/printed_bytes.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

namespace outboard::worker {
namespace {

std::atomic<uint64_t> g_printed_bytes = 0;

ssize_t WriteAndCount(void* /*cookie*/, const char* bytes, size_t size) {
  size_t done = 0;
  while (done < size) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, bytes + done, size - done));
    if (written < 0) break;
    done += written;
  }
  g_printed_bytes += done;
  return static_cast<ssize_t>(done);
}

}  // namespace

bool CountPrintedBytes() {
  FILE* const counting = fopencookie(nullptr, "w", {.write = WriteAndCount});
  if (counting == nullptr) return false;
  // The worker may be killed at any moment, so each line goes out at once.
  std::setvbuf(counting, nullptr, _IOLBF, 0);
  stdout = counting;
  return true;
}

uint64_t PrintedBytes() { return g_printed_bytes; }

}  // namespace outboard::worker
