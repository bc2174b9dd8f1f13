// Kernels that print.

#include <stdio.h>

extern "C" __global__ void say(const char* text) { printf("%s", text); }

extern "C" __global__ void say_byte(int byte) { printf("%c", byte); }

// Each line has 256 bytes.
extern "C" __global__ void count(unsigned lines) {
  for (unsigned line = 0; line < lines; ++line) printf("%255u\n", line);
}
