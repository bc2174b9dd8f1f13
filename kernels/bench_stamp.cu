// Where there is no PTX, `outboard bench` makes distinct modules from copies of this one, each with
// other bytes for the stamp's value.

__device__ unsigned stamp = 0x5eedc0de;

extern "C" __global__ void add_stamp(unsigned* counter) { *counter += stamp; }
