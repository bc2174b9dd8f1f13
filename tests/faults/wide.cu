// A global that is large, and still small enough to be saved.

__device__ unsigned wide[1 << 18];

extern "C" __global__ void touch(unsigned index) { ++wide[index]; }
