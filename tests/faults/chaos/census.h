// What a server holds, as the system sees it and not as the server tells it.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_CENSUS_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_CENSUS_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>

namespace outboard::test::chaos {

// Counts by name: the server's descriptors of each kind, its threads and children, and the bytes of
// shared memory that it and they keep alive. That is what the CPU driver's device memory is.
using Census = std::map<std::string, int64_t>;
Census TakeCensus(pid_t server);

// The memory in use on all GPUs, from nvidia-smi. It includes that of other programs.
int64_t GpuMemoryMiB();

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_CENSUS_H_
