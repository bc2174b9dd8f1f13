// Copies of wrapper_driver.cc's library, each broken in its own way.

#ifndef OUTBOARD_TESTS_FAULTS_WRAPPER_H_
#define OUTBOARD_TESTS_FAULTS_WRAPPER_H_

#include <cuda.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/environment.h"

namespace outboard::test {

// Which calls of a function misbehave. Each worker counts its own, from 1.
struct Calls {
  uint64_t first = 1;
  uint64_t last = UINT64_MAX;
};

// Rules for a wrapper. A function has at most one. "constructor" counts as a function.
std::string Version(int version);
std::string Lack(const std::string& function);
std::string Fail(const std::string& function, CUresult error, Calls calls = {});
std::string Crash(const std::string& function, Calls calls = {});
std::string Hang(const std::string& function, Calls calls = {});

// A libcuda.so.1 in a folder of its own, over the CPU driver.
class Wrapper {
 public:
  explicit Wrapper(const std::vector<std::string>& rules = {});

  const std::string& folder() const { return folder_.path(); }
  std::string path() const { return folder_ / "libcuda.so.1"; }

  // For workers that start from now on.
  void SetRules(const std::vector<std::string>& rules) const;

  // Changes a name in the library's file, such as that of a symbol, for one of the same length.
  void Rename(const std::string& old_name, const std::string& new_name) const;

  // Makes it export the symbol that marks Outboard's own libcuda.so.1.
  void MarkAsDropIn() const;

 private:
  TempFolder folder_;
};

}  // namespace outboard::test

#endif  // OUTBOARD_TESTS_FAULTS_WRAPPER_H_
