// liboutboard.so as a guest in other people's processes, and its C API.

// Before Outboard's headers here, and after them in devices_test.cc: neither order may clash.
#include <cuda.h>

#include <elf.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "tests/conformance/c_client.h"
#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

template <typename T>
T At(const std::string& file, uint64_t offset) {
  T value;
  std::memcpy(&value, &file.at(offset), sizeof value);
  return value;
}

std::vector<std::string> ExportedSymbols(const std::string& path) {
  const std::string file = ReadFile(path);
  const auto header = At<Elf64_Ehdr>(file, 0);
  const auto section = [&](uint32_t i) {
    return At<Elf64_Shdr>(file, header.e_shoff + i * sizeof(Elf64_Shdr));
  };
  std::vector<std::string> names;
  for (uint32_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr table = section(i);
    if (table.sh_type != SHT_DYNSYM) continue;
    for (uint64_t at = 0; at < table.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = At<Elf64_Sym>(file, table.sh_offset + at);
      // An absolute symbol is the name of a version.
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx == SHN_ABS) continue;
      if (ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) continue;
      names.emplace_back(&file.at(section(table.sh_link).sh_offset + symbol.st_name));
    }
  }
  return names;
}

TEST(Exports, AreTheCApiAlone) {
  const std::vector<std::string> names = ExportedSymbols(TreePath("lib/liboutboard.so"));
  EXPECT_GE(names.size(), 40U);
  for (const std::string& name : names) EXPECT_TRUE(name.starts_with("outboard_")) << name;
}

TEST(EmptyHandles, FailInC) { EXPECT_STREQ(PassNullHandlesInC(), nullptr); }

TEST(EmptyHandles, FailOrDescribeNothingInCpp) {
  EXPECT_ERROR(Session().Allocate(4), Code::kInvalidArgument);
  EXPECT_ERROR(Stream().Launch(Kernel(), {}), Code::kInvalidArgument);
  EXPECT_ERROR(Module().GetKernel("add"), Code::kInvalidArgument);
  EXPECT_ERROR(Event().Query(), Code::kInvalidArgument);
  EXPECT_EQ(Buffer().size(), 0U);
  EXPECT_EQ(Session().loss().cause, Loss::Cause::kNone);
  EXPECT_EQ(Session().device().name, "");
  EXPECT_EQ(Module().log(), "");
  EXPECT_EQ(Kernel().info().parameter_count, 0U);
}

using Library = SessionTest;
OUTBOARD_ON_BOTH_TRANSPORTS(Library);

TEST_P(Library, RunsAVectorAddFromC) {
  EXPECT_STREQ(
      RunVectorAddInC(SharedServer().socket().c_str(), static_cast<outboard_transport>(GetParam()),
                      ModulePath("basic").c_str()),
      nullptr);
}

TEST_P(Library, RecoversFromC) {
  EXPECT_STREQ(
      RecoverInC(SharedServer().Connect().get(), static_cast<outboard_transport>(GetParam()),
                 ModulePath("symbols").c_str()),
      nullptr);
}

TEST_P(Library, RefusesNullPointersAndUnknownEnumerators) {
  EXPECT_STREQ(PassNullPointersInC(SharedServer().Connect().get(), session().get(),
                                   ModulePath("basic").c_str()),
               nullptr);
}

TEST_P(Library, TakesStructsOfEarlierAndLaterVersions) {
  EXPECT_STREQ(PassStructsOfOtherSizesInC(session().get(), stream().get(),
                                          client().kernel("increment").get()),
               nullptr);
}

TEST_P(Library, KeepsEachThreadsLastErrorApart) {
  const Module module = Load("basic");
  ASSERT_FALSE(module.GetKernel("ours").ok());
  const std::string ours = outboard_last_error();
  InThreads(1, [&](int) { EXPECT_ERROR(module.GetKernel("theirs"), Code::kNotFound, "theirs"); });
  ASSERT_OK(module.GetKernel("add"));
  EXPECT_EQ(outboard_last_error(), ours);
}

TEST_P(Library, BringsNeitherTheDriverNorGrpcIntoTheProcess) {
  ASSERT_OK(client().Add());
  const std::string maps = ReadFile("/proc/self/maps");
  EXPECT_NE(maps.find("liboutboard.so"), std::string::npos);
  for (const char* name : {"libcuda", "cpu_driver", "libgrpc", "libgpr", "/dev/shm"}) {
    EXPECT_EQ(maps.find(name), std::string::npos) << name;
  }
}

TEST_P(Library, LeavesNoThreadOrSignalHandlerBetweenCalls) {
  const Bytes contents = RandomBytes(64 * kMiB);  // Large copies may use threads.
  EXPECT_TRUE(SameBytes(client().Download<uint8_t>(client().Upload(contents)), contents));
  // A thread that has been joined can stay listed for a moment.
  EXPECT_TRUE(Eventually([] { return CountProcEntries(getpid(), "task") == 1; }, 1s));
  for (const int signal : {SIGCHLD, SIGALRM, SIGTERM, SIGUSR1, SIGPIPE}) {
    struct sigaction action {};
    ASSERT_EQ(sigaction(signal, nullptr, &action), 0);
    // A parent may have left it ignored.
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << signal;
  }
}

TEST_P(Library, LeavesNoDescriptorBehind) {
  const int before = CountProcEntries(getpid(), "fd");
  {
    const Client fresh = NewClient();
    ASSERT_OK(fresh.session().Descriptor());
    ASSERT_OK(fresh.session().AllocateHost(4));
    ASSERT_OK(fresh.Add());
    fresh.KillWorker();
    fresh.Recover();
    ASSERT_OK(fresh.Add());
  }
  EXPECT_EQ(CountProcEntries(getpid(), "fd"), before);
}

}  // namespace
}  // namespace outboard::test
