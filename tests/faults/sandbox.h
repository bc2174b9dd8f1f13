// Steps by which a child process changes its own view of the machine. Each says whether it could.

#ifndef OUTBOARD_TESTS_FAULTS_SANDBOX_H_
#define OUTBOARD_TESTS_FAULTS_SANDBOX_H_

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <functional>
#include <string>

#include "tests/support/process.h"

namespace outboard::test {

// Mounts are this process's own from then on. `more` names other namespaces for its children.
inline bool PrivateMounts(int more = 0) {
  return unshare(CLONE_NEWNS | more) == 0 &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

// Hides a folder behind an empty one of 4 KiB.
inline bool Cover(const std::string& folder) {
  return mount("tmpfs", folder.c_str(), "tmpfs", 0, "size=4k") == 0;
}

// Shows the contents of `extra` in `folder` too.
inline bool Overlay(const std::string& folder, const std::string& extra) {
  return mount("overlay", folder.c_str(), "overlay", MS_RDONLY,
               ("lowerdir=" + extra + ":" + folder).c_str()) == 0;
}

// Whether this machine lets a child take such steps.
inline bool Allowed(const std::function<bool()>& steps) {
  return Process([&] { _exit(steps() ? 0 : 1); }).Wait() == 0;
}

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_FAULTS_SANDBOX_H_
