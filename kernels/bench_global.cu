// The module with which `outboard bench` measures what it costs to keep globals through a loss.

__device__ unsigned launches = 0;

// For one thread. The counter ends up right only if the global has counted every launch.
extern "C" __global__ void increment_global(unsigned* counter) { *counter = ++launches; }
