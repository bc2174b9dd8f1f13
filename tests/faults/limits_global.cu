// A small image that takes much device memory.

__device__ unsigned char vast[256 << 20];

extern "C" __global__ void touch(unsigned index) { ++vast[index]; }
