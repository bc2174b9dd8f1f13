// Reading module images, which CI can do without a GPU to load them on.

#include "proto/image/image.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_replace.h"
#include "tests/support/environment.h"
#include "tests/support/status.h"

namespace outboard::image {
namespace {

using test::Code;
using test::Must;

std::string Sample(const std::string& name) { return test::ReadFile(test::DataPath(name)); }

TEST(Images, TellTheirKindSizeAndArchitectures) {
  for (const std::string architecture : {"sm_75", "sm_80", "sm_90", "sm_100", "sm_120"}) {
    const std::string cubin = Sample("formats." + architecture + ".cubin");
    const Info info = Must(Inspect(cubin + "what follows"));
    EXPECT_EQ(info.kind, Kind::kCubin);
    EXPECT_EQ(info.size, cubin.size());
    EXPECT_EQ(info.architectures, architecture);
  }
  EXPECT_EQ(Must(Inspect(Sample("formats.compressed.fatbin"))).architectures, "compute_75, sm_90");
  EXPECT_EQ(Must(Inspect(Sample("formats.ptx"))).architectures, "sm_75");
  EXPECT_EQ(Must(Inspect(Sample("formats.cpu.so"))).kind, Kind::kHostLibrary);
}

TEST(Images, NameTheirVariables) {
  for (const char* name : {"scenarios.fatbin", "scenarios.cpu.so"}) {
    for (const char* variable : {"table", "factor"})
      EXPECT_EQ(std::ranges::count(VariableNames(Sample(name)), variable), 1) << name;
  }
  EXPECT_EQ(VariableNames(R"(.version 8.0
      .visible .global .align 4 .b8 table[16] = {1, 2};  // .global .u32 remark;
      .const .u32 first, second;
      .global .u64 pointer=generic(table);
      .entry kernel(.param .u64 .ptr .global .align 1 in) { ld.global.u32 value, [in]; })"),
            (std::vector<std::string>{"first", "pointer", "second", "table"}));
}

TEST(Images, ThatAreDamagedAnywhereNameNoMoreThanTheyHold) {
  std::mt19937 random(1);
  const std::string whole = Sample("scenarios.cpu.so");
  for (int round = 0; round < 500; ++round) {
    std::string damaged = whole;
    for (int i = 0; i < 50; ++i)
      damaged[4 + random() % (whole.size() - 4)] = static_cast<char>(random());
    for (const std::string& name : VariableNames(damaged))
      EXPECT_NE(damaged.find(name), std::string::npos);
  }
}

TEST(Images, ThatAreTruncatedAnywhereAreRefused) {
  for (const char* name : {"formats.sm_90.cubin", "formats.sm_120.cubin", "formats.fatbin"}) {
    const std::string whole = Sample(name);
    for (size_t size = 4; size < whole.size(); size += size + 200 < whole.size() ? 61 : 1) {
      EXPECT_ERROR(Inspect(whole.substr(0, size)), Code::kInvalidArgument, "truncated") << size;
    }
  }
}

TEST(Images, WithDamagedHeadersNeverClaimMoreThanTheyHave) {
  std::mt19937 random(1);
  for (const char* name : {"formats.sm_90.cubin", "formats.fatbin"}) {
    const std::string whole = Sample(name);
    int refused = 0;
    for (int round = 0; round < 2000; ++round) {
      std::string damaged = whole;
      damaged[4 + random() % 60] = static_cast<char>(random());
      damaged[whole.size() - 1 - random() % 1000] = static_cast<char>(random());
      const absl::StatusOr<Info> info = Inspect(damaged);
      refused += static_cast<int>(!info.ok());
      EXPECT_LE(info.ok() ? info->size : 0, whole.size());
    }
    EXPECT_GT(refused, 100);
  }
}

std::string Utf16(const std::string& text, bool big_endian) {
  std::string wide;
  for (const char c : text) wide += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return wide;
}

TEST(Ptx, IsTheSameHoweverItWasSaved) {
  const std::string file = Sample("formats.ptx");
  const std::string clean = Must(Inspect(file)).text;
  const std::string crlf = absl::StrReplaceAll(file, {{"\n", "\r\n"}});
  for (const std::string& saved : {
           clean.substr(0, clean.size() - 1),
           file + std::string(3, '\0'),
           file + "\x1A",
           crlf,
           absl::StrReplaceAll(file, {{"\n", "\r"}}),
           absl::StrReplaceAll(file, {{" ", "\xC2\xA0"}}),
           "\xEF\xBB\xBF" + crlf,
           "\xFF\xFE" + Utf16(crlf, false),
           "\xFE\xFF" + Utf16(file, true),
           Utf16(file, false),
           Utf16(file, true),
       }) {
    EXPECT_EQ(Must(Inspect(saved)).text, clean);
  }
  EXPECT_EQ(Must(Inspect("/* \xC3\xA9 */ // \xE9\n" + file)).text, "/* ? */ // ?\n" + clean);
}

TEST(Ptx, IsToldFromOtherText) {
  EXPECT_ERROR(Inspect("__global__ void k() {}"), Code::kInvalidArgument, "outboard compile");
  EXPECT_ERROR(Inspect("/* .version 8.0"), Code::kInvalidArgument, ".version");
  EXPECT_ERROR(Inspect(std::string(".version 8.0\n\0ret;", 18)), Code::kInvalidArgument, "line 2");
  EXPECT_ERROR(Inspect(""), Code::kInvalidArgument, "empty");
}

}  // namespace
}  // namespace outboard::image
