// Puts the sides' figures next to each other, as a table or as JSON.

#ifndef OUTBOARD_TESTS_BENCH_REPORT_H_
#define OUTBOARD_TESTS_BENCH_REPORT_H_

#include <string>
#include <vector>

#include "outboard/server.h"
#include "tests/bench/side.h"

namespace outboard::bench {

inline constexpr char kNative[] = "native";  // The side that ratios are taken against.
inline constexpr char kRing[] = "ring";      // The side that targets are for.

struct Column {
  std::string side;
  Results results;
};

struct Report {
  ServerInfo server;
  DeviceInfo device;
  bool quick = false;
  std::vector<Column> columns;

  bool on_gpu() const { return device.architecture != "cpu"; }
};

std::string ToText(const Report& report);
std::string ToJson(const Report& report);

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_REPORT_H_
