// outboard-bench-native: the workloads straight on the driver. This is the only program but the
// worker that loads one.

#include "tests/bench/driver_backend.h"
#include "tests/bench/side.h"

int main(int argc, char** argv) {
  return outboard::bench::SideMain(argc, argv, {"DRIVER", "DEVICE_UUID"},
                                   [](std::span<char*> arguments, const std::string& image) {
                                     return outboard::bench::OpenDriverBackend(arguments[0],
                                                                               arguments[1], image);
                                   });
}
