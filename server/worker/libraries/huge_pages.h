// Makes a library with much static data load faster.
//
// cuBLASLt's constructors write to 80 MiB of zeroed data, and the page faults take most of its
// loading time. Huge pages avoid them. The dynamic loader has no hook between mapping a library and
// running its constructors, so a second thread watches for the mapping. If that thread comes late,
// the load is only as slow as it would have been.

#ifndef OUTBOARD_SERVER_WORKER_LIBRARIES_HUGE_PAGES_H_
#define OUTBOARD_SERVER_WORKER_LIBRARIES_HUGE_PAGES_H_

#include <string>

namespace outboard::worker {

// As dlopen.
void* OpenWithHugePages(const std::string& file, int flags);

}  // namespace outboard::worker

#endif  // OUTBOARD_SERVER_WORKER_LIBRARIES_HUGE_PAGES_H_
