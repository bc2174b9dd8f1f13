// Published buffers among one user's sessions. users_test.cc has grants.

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include "tests/faults/users.h"

namespace outboard::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Buffer Publish(const Client& client, const std::string& name, const Words& words,
               const PublishOptions& options = {}) {
  Buffer buffer = Must(client.session().AllocatePublishable(words.size() * sizeof(uint32_t)));
  Must(client.stream().Write(buffer, words, kPatience));
  Must(buffer.Publish(name, options, kPatience));
  return buffer;
}

Buffer Attach(const Client& client, const std::string& name, const AttachOptions& options = {}) {
  return Must(client.session().Attach(name, options, kPatience)).buffer;
}

bool StoreIsFatal(const Client& client, Span word, uint32_t value) {
  absl::Status status = client.Store(client.stream(), word, value);
  status.Update(client.stream().Synchronize(kPatience));
  return IsLoss(status);
}

// The shared session, client(), is the one that stays healthy.
class PublishedBuffers : public SessionTest {
 protected:
  void TearDown() override {
    for (const std::string& name : PublishedNames(server_)) {
      EXPECT_OK(server_.RemovePublished(name));
    }
    SessionTest::TearDown();
  }

  const Server& server() const { return server_; }

 private:
  Server server_ = SharedServer().Connect();
};
OUTBOARD_ON_BOTH_TRANSPORTS(PublishedBuffers);

TEST_P(PublishedBuffers, AreListedAndAttachedAtTheirAddressWithNoCopy) {
  const Client maker = NewClient();
  const Bytes contents = RandomBytes(kDevicePage + 5);
  const Bytes noise = RandomBytes(256 * kKiB, 2);
  const std::string name = "modèle/層 1", metadata(noise.begin(), noise.end());
  const Buffer made = Must(maker.session().AllocatePublishable(contents.size()));
  ASSERT_OK(maker.stream().Write(made, contents));
  const uint64_t held = maker.Describe().device_bytes;
  ASSERT_OK(made.Publish(name, {.metadata = metadata}, kPatience));
  EXPECT_EQ(maker.Describe().device_bytes, held - 2 * kDevicePage);

  const Attached attached = Must(session().Attach(name));
  EXPECT_EQ(attached.buffer.address(), made.address());
  EXPECT_EQ(attached.buffer.size(), contents.size());
  EXPECT_TRUE(attached.info.metadata == metadata);
  EXPECT_TRUE(SameBytes(client().Download<uint8_t>(attached.buffer), contents));
  const std::vector<PublishedInfo> list = Must(server().ListPublished());
  ASSERT_EQ(list.size(), 1U);
  EXPECT_THAT(list[0], testing::FieldsAre(name, geteuid(), 0U, made.address(), contents.size(),
                                          2 * kDevicePage, "", 2U, true, ""));

  // What the maker writes later, the other's kernels read.
  ASSERT_OK(maker.Store(maker.stream(), made, 40));
  ASSERT_OK(maker.stream().Synchronize(kPatience));
  const Buffer sum = client().Upload(Words{2});
  ASSERT_OK(stream().Launch(client().kernel("add"), {}, attached.buffer, sum, 1U));
  EXPECT_EQ(client().Download(sum), Words{42});
  EXPECT_ERROR(session().Attach(name), Code::kAlreadyExists);
  EXPECT_ERROR(maker.session().Attach(name), Code::kAlreadyExists);
}

TEST_P(PublishedBuffers, StayWithThoseWhoHaveThemWhenReplacedOrRemoved) {
  Publish(client(), "weights", {1});
  const Buffer first = Attach(client(), "weights");
  {
    const Buffer next = Must(session().AllocatePublishable(4));
    ASSERT_OK(client().Store(stream(), next, 2));
    EXPECT_ERROR(next.Publish("weights"), Code::kAlreadyExists, "weights");
    ASSERT_OK(next.Publish("weights", {.metadata = "second", .replace = true}));
  }
  const Attached second = Must(session().Attach("weights"));
  EXPECT_EQ(second.info.metadata, "second");
  EXPECT_THAT(PublishedNames(server()), ElementsAre("weights"));

  ASSERT_OK(server().RemovePublished("weights"));
  EXPECT_THAT(PublishedNames(server()), IsEmpty());
  EXPECT_ERROR(server().RemovePublished("weights"), Code::kNotFound, "weights");
  EXPECT_ERROR(session().Attach("weights"), Code::kNotFound, "weights");
  EXPECT_ERROR(server().ExportPublished("weights"), Code::kNotFound, "weights");
  EXPECT_EQ(client().Download(first), Words{1});
  EXPECT_EQ(client().Download(second.buffer), Words{2});
}

TEST_P(PublishedBuffers, AreNeverMissingOrHalfWrittenWhileTheyAreReplaced) {
  constexpr uint32_t kVersions = 20;
  const auto publish = [](uint32_t version) {
    Publish(client(), "live", Words(4096, version),
            {.metadata = std::to_string(version), .replace = true});
  };
  publish(0);
  const Client reader = NewClient();
  InThreads(2, [&](int thread) {
    for (uint32_t version = 1; thread == 0 && version <= kVersions; ++version) publish(version);
    for (uint32_t seen = 0; thread == 1 && seen < kVersions && !HasFailure();) {
      const Attached attached = Must(reader.session().Attach("live", {}, kPatience));
      seen = std::stoul(attached.info.metadata);
      ASSERT_EQ(reader.Download(attached.buffer), Words(4096, seen));
    }
  });
}

TEST_P(PublishedBuffers, AppearOnlyWhenTheWorkOfAllStreamsIsDoneAndNotAfterALoss) {
  const Client maker = NewClient();
  const Stream other = maker.NewStream();
  const Buffer whole = Must(maker.session().AllocatePublishable(4));
  const Buffer torn = Must(maker.session().AllocatePublishable(4));
  {
    const Gate gate(maker, other, 3 * kMoment);
    ASSERT_OK(maker.Store(other, whole, 7));
    EXPECT_ERROR(whole.Publish("whole", {}, kMoment), Code::kDeadlineExceeded);
    EXPECT_THAT(PublishedNames(server()), IsEmpty());
  }
  ASSERT_OK(whole.Publish("whole", {}, kPatience));
  EXPECT_EQ(client().Download(Attach(client(), "whole")), Words{7});

  const Module faulty = Must(maker.session().LoadModuleFile(ModulePath("faulty")));
  const Kernel trap = Must(faulty.GetKernel("trap"));
  {
    const Gate gate(maker, other, kMoment);
    ASSERT_OK(other.Launch(trap, {}));
  }
  EXPECT_ERROR(torn.Publish("torn", {}, kPatience), Code::kAborted);
  EXPECT_THAT(PublishedNames(server()), ElementsAre("whole"));
  maker.Recover();
  EXPECT_OK(torn.Publish("torn", {}, kPatience));
}

TEST_P(PublishedBuffers, OutliveTheirMakersProcessAndEveryWorkerThatHadThem) {
  Process maker([] {
    const Client client = NewClient();
    const Buffer made = Publish(client, "heirloom", {1, 2, 3});
    client.KillWorker();
    client.Recover();
    Must(client.Store(client.stream(), made, 9));  // It is still the maker's to write.
    Must(client.stream().Synchronize(kPatience));
    raise(SIGKILL);
  });
  ASSERT_EQ(maker.Wait(), -SIGKILL);
  ASSERT_TRUE(Eventually([&] { return Must(server().ListPublished()).at(0).sessions == 0; }));

  const Client heir = NewClient();
  const Buffer attached = Attach(heir, "heirloom", {.writable = true});
  ASSERT_OK(server().RemovePublished("heirloom"));
  heir.KillWorker();
  heir.Recover();
  ASSERT_OK(heir.Increment(heir.stream(), attached));
  EXPECT_EQ(heir.Download(attached), (Words{10, 2, 3}));
}

TEST_P(PublishedBuffers, AreReadOnlyAtTheCallAndInTheMappingAlsoAfterARecovery) {
  const Words contents(1024, 7);
  const Buffer made = Publish(client(), "constant", contents);
  const Client reader = NewClient();
  const Buffer attached = Attach(reader, "constant");
  const Buffer own = reader.Zeros(attached.size());
  const Stream& queue = reader.stream();
  for (int epoch = 1; epoch <= 2; ++epoch) {
    SCOPED_TRACE(epoch);
    for (const absl::Status& write :
         {queue.Write(attached.Slice(8), Words{1}), queue.Write(attached, Words(1024, 1)),
          queue.Fill(attached, 1), queue.Copy(attached, own),
          queue.Copy(Pitched{attached, 64}, Pitched{own, 64}, {.row_bytes = 4, .rows = 2})}) {
      EXPECT_ERROR(write, Code::kPermissionDenied, "read");
    }
    ASSERT_OK(queue.Copy(own, attached));
    EXPECT_EQ(reader.Download(own), contents);

    ASSERT_TRUE(StoreIsFatal(reader, attached, 1));
    EXPECT_EQ(reader.session().loss().cause, Loss::Cause::kFault);
    EXPECT_EQ(client().Download(made), contents);
    reader.Recover();
  }
}

TEST_P(PublishedBuffers, ServeQueuedWorkAfterTheyAreGivenUpAndCanBeAttachedAgainAtOnce) {
  Publish(client(), "table", {5});
  const Buffer sum = client().Upload(Words{0});
  Gate gate(client(), stream());
  for (int i = 0; i < 10; ++i) {
    const bool writable = i % 2 == 0;
    const Buffer attached = Attach(client(), "table", {.writable = writable});
    if (writable) Must(client().Increment(stream(), attached));
    ASSERT_OK(stream().Launch(client().kernel("add"), {}, attached, sum, 1U));
  }
  ASSERT_OK(server().RemovePublished("table"));
  gate.Open();
  EXPECT_EQ(client().Download(sum), Words{2 * (6 + 7 + 8 + 9 + 10)});
}

TEST_P(PublishedBuffers, AreRefusedForBadNamesSizesAndKindsOfMemory) {
  constexpr Code kInvalid = Code::kInvalidArgument;
  const Buffer buffer = Must(session().AllocatePublishable(4));
  EXPECT_ERROR(buffer.Publish(""), kInvalid, "name");
  EXPECT_ERROR(buffer.Publish(std::string(129, 'n')), kInvalid, "128");
  for (const char* name : {"two\nlines", "\x1b[2J", "\x7f", "\xc2\x9b", "\xff", "cut \xe5\xb1"}) {
    const absl::Status refusal = buffer.Publish(name);
    EXPECT_ERROR(refusal, kInvalid, "name");
    EXPECT_THAT(std::string(refusal.message()), testing::Not(testing::HasSubstr(name)));
    EXPECT_ERROR(session().Attach(name), kInvalid);
    EXPECT_ERROR(server().RemovePublished(name), kInvalid);
    EXPECT_ERROR(server().ExportPublished(name), kInvalid);
  }
  for (const uint64_t size : {256 * kKiB + 1, 8 * kMiB}) {  // The second fits no gRPC message.
    EXPECT_ERROR(buffer.Publish("x", {.metadata = std::string(size, 'm')}), kInvalid, "metadata");
  }
  EXPECT_ERROR(buffer.Publish("x", {.grants = std::vector<Grant>(257)}), kInvalid, "256");
  EXPECT_ERROR(Must(session().Allocate(4)).Publish("x"), kInvalid, "publish");
  EXPECT_ERROR(Must(session().AllocateHost(4)).Publish("x"), kInvalid);
  EXPECT_ERROR(Must(session().AllocatePublishable(0)).Publish("x"), kInvalid);
  EXPECT_ERROR(Buffer().Publish("x"), kInvalid);
  Publish(client(), "taken", {1});
  EXPECT_ERROR(Attach(client(), "taken", {.writable = true}).Publish("x"), kInvalid);

  const std::string longest(128, 'n');
  ASSERT_OK(buffer.Publish(longest, {.grants = std::vector<Grant>(256)}));
  EXPECT_ERROR(buffer.Publish("alias"), Code::kAlreadyExists, longest);
  EXPECT_THAT(PublishedNames(server()), testing::UnorderedElementsAre(longest, "taken"));
}

// Adds 1 to the exported buffer's first word, as a program that knows nothing of Outboard would.
void IncrementWithOwnDriver(const std::string& driver, const Exported& exported) {
  void* library = dlopen(driver.c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto look_up =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  const auto find = [&](const char* name, int version) {
    void* function = nullptr;
    look_up(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
    if (function == nullptr) Abandon(std::string("the driver has no ") + name);
    return function;
  };
#define ASSERT_CU(name, version, ...) \
  ASSERT_EQ(reinterpret_cast<PFN_##name##_v##version>(find(#name, version))(__VA_ARGS__), 0)
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  const uint64_t size = exported.info.mapped_size;
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  uint32_t word = 0;
  ASSERT_CU(cuInit, 2000, 0);
  ASSERT_CU(cuDevicePrimaryCtxRetain, 7000, &context, 0);
  ASSERT_CU(cuCtxSetCurrent, 4000, context);
  ASSERT_CU(cuMemImportFromShareableHandle, 10020, &handle,
            reinterpret_cast<void*>(intptr_t{exported.descriptor}),
            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  ASSERT_CU(cuMemAddressReserve, 10020, &address, size, 0, 0, 0);
  ASSERT_CU(cuMemMap, 10020, address, size, 0, handle, 0);
  ASSERT_CU(cuMemSetAccess, 10020, address, size, &access, 1);
  ASSERT_CU(cuStreamCreate, 2000, &stream, CU_STREAM_NON_BLOCKING);
  ASSERT_CU(cuMemcpyAsync, 4000, reinterpret_cast<CUdeviceptr>(&word), address, 4, stream);
  ASSERT_CU(cuStreamSynchronize, 2000, stream);
  ASSERT_CU(cuMemsetD32Async, 3020, address, word + 1, 1, stream);
  ASSERT_CU(cuStreamSynchronize, 2000, stream);
#undef ASSERT_CU
}

TEST_P(PublishedBuffers, CanBeImportedAndWrittenByAProcessWithItsOwnDriver) {
  const std::string metadata(256 * kKiB, 'm');
  const Buffer made = Publish(client(), "shared", {41, 5}, {.metadata = metadata});
  InChild([&] {
    const Server connection = SharedServer().Connect();
    const Exported exported = Must(connection.ExportPublished("shared"));
    EXPECT_TRUE(exported.info.metadata == metadata);
    ASSERT_OK(connection.RemovePublished("shared"));
    IncrementWithOwnDriver(Must(connection.Describe()).driver_path, exported);
  });
  EXPECT_EQ(client().Download(made), (Words{42, 5}));
}

TEST(PublishedMemory, CountsAgainstItsOwnerUntilItIsRemovedAndItsLastUserHasLeft) {
  constexpr uint64_t kSize = 4 * kDevicePage;
  const uint64_t limit = ContextBytes() + kSize;
  const TestServer server(
      {.flags = {"--spare-workers", "0", "--user-device-memory", std::to_string(limit)}});
  const Server connection = server.Connect();
  ASSERT_OK(Tenant(connection).Filled(kSize, 6).Publish("big"));

  const Tenant tenant(connection);
  const auto expect_full = [&] {
    EXPECT_ERROR(tenant.session.AllocatePublishable(1, kPatience), Code::kResourceExhausted,
                 "has " + std::to_string(limit));
  };
  expect_full();
  {
    const Attached attached = Must(tenant.session.Attach("big"));  // It does not count twice.
    EXPECT_EQ(tenant.Describe().device_bytes, 0U);
    ASSERT_OK(connection.RemovePublished("big"));
    expect_full();
    EXPECT_EQ(tenant.FirstWord(attached.buffer), 6U);
  }
  ASSERT_OK(tenant.Filled(kSize, 7).Publish("unused"));
  expect_full();
  ASSERT_OK(connection.RemovePublished("unused"));
  EXPECT_OK(tenant.session.AllocatePublishable(kSize, kPatience));
}

TEST(PublishedMemory, StaysMappedForOneMemberOfAGroupWhenAnotherLeaves) {
  const TestServer server({.flags = {"--spare-workers", "0"}});
  const Server connection = server.Connect();
  const Client reader(connection, {.transport = Transport::kGrpc, .group = "team"});
  const Client idler(connection, {.group = "team"});
  const Buffer sum = reader.Upload(Words{0});
  Buffer attached;
  {
    const Client maker(connection, {.group = "team"});
    const Buffer made = Publish(maker, "table", {5});
    attached = Attach(reader, "table");
    ASSERT_OK(maker.Increment(maker.stream(), made));
    ASSERT_OK(maker.stream().Synchronize(kPatience));
    EXPECT_ERROR(reader.stream().Fill(attached, 1), Code::kPermissionDenied);
    EXPECT_ERROR(idler.stream().Read(made, Words(1)), Code::kInvalidArgument);
  }
  EXPECT_EQ(idler.Download(Attach(idler, "table")), Words{6});
  ASSERT_TRUE(Eventually([&] { return Must(connection.ListPublished()).at(0).sessions == 1; }));
  ASSERT_OK(reader.stream().Launch(reader.kernel("add"), {}, attached, sum, 1U));
  EXPECT_EQ(reader.Download(sum), Words{6});

  // The right to write goes once the worker has seen the maker off.
  EXPECT_TRUE(Eventually([&] { return StoreIsFatal(reader, attached, 6); }));
  reader.Recover();
  EXPECT_EQ(reader.Download(attached), Words{6});
}

}  // namespace
}  // namespace outboard::test
