// Calls of libraries through outboard/library.h. The tests write the format of
// proto/libraries/wire.h themselves, and the worker loads the stand-ins of tests/libraries/.

#include <cudnn.h>

#include <csignal>
#include <memory>
#include <optional>
#include <random>

#include "outboard/library.h"
#include "proto/libraries/wire.h"
#include "tests/libraries/stand_in/tricks.h"
#include "tests/support/fixture.h"

namespace outboard::test {
namespace {

using libraries::IdOf;
using libraries::ReplyHeader;
using Floats = std::vector<float>;

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// A call or a recipe. Each method appends one step's name, or one argument.
struct Encoding {
  Encoding& Step(std::string_view name) { return Raw(BytesOf(function = IdOf(name))); }
  Encoding& Raw(const std::string& bytes) {
    shape += bytes;
    return *this;
  }
  Encoding& Values(std::initializer_list<uint64_t> values) {
    for (const uint64_t value : values) libraries::AppendCount(shape, value);
    return *this;
  }
  Encoding& Address(uint64_t address) {
    data += BytesOf(address);
    return Values({libraries::AlignmentClass(address)});
  }
  Encoding& Scalar(float value) {
    data += BytesOf(libraries::ToWord(value));
    return Values({1});
  }
  Encoding& Object(const Encoding& recipe) {
    data += recipe.data;
    return Values({recipe.shape.size(), recipe.data.size() / 8}).Raw(recipe.shape);
  }

  // Steps of cuDNN's backend API. The elements of an attribute follow Set.
  Encoding& Set(uint64_t name, uint64_t type, uint64_t count = 1) {
    return Step("cudnnBackendSetAttribute").Values({name, type, count, 1});
  }
  Encoding& SetNumber(uint64_t name, int64_t number) {
    return Set(name, CUDNN_TYPE_INT64).Raw(BytesOf(number));
  }
  Encoding& SetPart(uint64_t name, Encoding part) {
    return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR).Object(part.Finalize());
  }
  Encoding& Finalize() { return Step("cudnnBackendFinalize"); }

  std::string arguments() const {
    const libraries::Header header{.host_values = host_value.has_value(),
                                   .data_words = static_cast<uint32_t>(data.size() / 8)};
    return BytesOf(header) + (host_value.has_value() ? BytesOf(*host_value) : "") + data + shape;
  }

  uint32_t function = 0;  // Of the last step.
  std::string shape, data;
  std::optional<libraries::HostValue> host_value;
};

Encoding BlasHandle() { return Encoding().Step("cublasCreate_v2"); }

// *x = alpha * *x * *x + *x
Encoding SquareAndAdd(Span x, float alpha, const Encoding& handle = BlasHandle()) {
  Encoding call;
  call.Step("cublasSgemm_v2").Object(handle).Values({0, 0, 1, 1, 1});
  for (int matrix = 0; matrix < 3; ++matrix) call.Address(x.address).Values({1});
  return call.Scalar(alpha).Scalar(1);
}

// Its result is on the host.
Encoding DotWithItself(Span x) {
  Encoding call;
  call.Step("cublasSdot_v2").Object(BlasHandle()).Values({1});
  return call.Address(x.address).Values({1}).Address(x.address).Values({1}).Scalar(0);
}

Encoding Backend(cudnnBackendDescriptorType_t type) {
  return Encoding().Step("cudnnBackendCreateDescriptor").Values({static_cast<uint64_t>(type)});
}

// *x *= *factor, by a plan of cuDNN.
Encoding ScaleInPlace(Span x, uint64_t factor, bool is_by_value) {
  const auto tensor = [](int64_t id, bool by_value) {
    return Backend(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .SetNumber(CUDNN_ATTR_TENSOR_DIMENSIONS, 1)
        .SetNumber(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .Set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN)
        .Raw(BytesOf(by_value));
  };
  Encoding part = Backend(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                      .SetPart(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, tensor(1, false))
                      .SetPart(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, tensor(2, is_by_value))
                      .SetPart(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, tensor(1, false));
  for (const auto& [type, name] :
       {std::pair{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, CUDNN_ATTR_OPERATIONGRAPH_OPS},
        {CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_OPERATION_GRAPH},
        {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE},
        {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG}}) {
    part = Backend(type).SetPart(name, part);
  }
  Encoding pack = Backend(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 2)
      .Raw(BytesOf(std::array<int64_t, 2>{1, 2}))
      .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 2)
      .Address(x.address)
      .Address(factor);
  return Encoding()
      .Step("cudnnBackendExecute")
      .Object(Encoding().Step("cudnnCreate"))
      .Object(part.Finalize())
      .Object(pack.Finalize());
}

Encoding ScaleByValue(Span x, float factor) {
  Encoding call = ScaleInPlace(x, 0x1000, /*is_by_value=*/true);
  call.host_value = {0x1000};
  std::memcpy(call.host_value->bytes, &factor, sizeof factor);
  return call;
}

constexpr int64_t kPatienceNs = std::chrono::nanoseconds(kPatience).count();

using Pending = std::shared_ptr<outboard_reply>;

struct [[gnu::packed]] Reply {
  ReplyHeader header;
  float output;
};

absl::Status Queue(const Stream& stream, const Encoding& call) {
  const std::string bytes = call.arguments();
  return internal::ToStatus(outboard_stream_call(stream.get(), call.function, bytes.data(),
                                                 bytes.size(), kPatienceNs, nullptr));
}

absl::StatusOr<Pending> Begin(const Stream& stream, uint32_t function, const std::string& bytes) {
  outboard_reply* reply = nullptr;
  if (const auto code = outboard_stream_call(stream.get(), function, bytes.data(), bytes.size(),
                                             kPatienceNs, &reply)) {
    return internal::ToStatus(code);
  }
  return Pending(reply, outboard_reply_release);
}
absl::StatusOr<Pending> Begin(const Stream& stream, const Encoding& call) {
  return Begin(stream, call.function, call.arguments());
}

absl::StatusOr<Reply> ReadReply(const absl::StatusOr<Pending>& pending,
                                int64_t timeout_ns = kPatienceNs) {
  if (!pending.ok()) return pending.status();
  Reply reply = {};
  if (const auto code = outboard_reply_read(pending->get(), &reply, sizeof reply, timeout_ns))
    return internal::ToStatus(code);
  return reply;
}

class Calls : public TransportTest {
 protected:
  void SetUp() override {
    if (OnGpu()) GTEST_SKIP() << "the stand-ins need the CPU driver";
    Open();
  }

  void Open(std::chrono::nanoseconds time_limit = {}) {
    client.emplace(SharedServer().Connect(),
                   SessionOptions{.transport = GetParam(), .kernel_time_limit = time_limit});
    for (const std::string name : {"libcublas.so.13", "libcudnn.so.9"}) {
      Must(internal::ToStatus(outboard_session_use_library(client->session().get(), name.c_str(),
                                                           DataPath("libraries/" + name).c_str(),
                                                           kPatienceNs, nullptr)));
    }
    x = client->Upload(Floats{1});
  }

  const Stream& stream() const { return client->stream(); }
  absl::StatusOr<Reply> Call(const Encoding& call) const {
    return ReadReply(Begin(stream(), call));
  }
  float Fetch() const { return client->Download<float>(x)[0]; }

  std::optional<Client> client;
  Buffer x;
};
OUTBOARD_ON_BOTH_TRANSPORTS(Calls);

TEST_P(Calls, RunInTheirStreamsOrderAndReplyWithAResult) {
  ASSERT_OK(Queue(stream(), SquareAndAdd(x, 1)));
  ASSERT_OK(Queue(stream(), ScaleByValue(x, 3)));
  const Reply reply = Must(Call(DotWithItself(x)));
  EXPECT_EQ(+reply.header.result, 0U);
  EXPECT_EQ(+reply.output, 36);
}

// Under a time limit, the device reports the end of each call, and may be quicker than the worker.
TEST_P(Calls, ThatFailAreNeverReportedAsDone) {
  Open(/*time_limit=*/kPatience);
  for (int round = 0; round < 500; ++round) {
    Must(internal::ToStatus(outboard_stream_call(stream().get(), IdOf("cublasSgemm_v2"), nullptr, 0,
                                                 kPatienceNs, nullptr)));
    ASSERT_EQ(stream().Synchronize(kPatience).code(), Code::kInvalidArgument) << round;
    Must(stream().ClearError());
  }
}

TEST_P(Calls, InASequenceRunAgainAfterARecovery) {
  const Sequence sequence = Must(client->session().RecordSequence([&](const Stream& recorder) {
    EXPECT_ERROR(Begin(recorder, DotWithItself(x)), Code::kFailedPrecondition, "recorder");
    Must(Queue(recorder, SquareAndAdd(x, 1)));
    return Queue(recorder, ScaleByValue(x, 2));
  }));
  EXPECT_EQ(Fetch(), 1);
  ASSERT_OK(stream().Replay(sequence));
  EXPECT_EQ(Fetch(), 4);
  client->KillWorker();
  client->Recover();
  ASSERT_OK(stream().Replay(sequence));
  ASSERT_OK(Queue(stream(), ScaleByValue(x, 2)));
  EXPECT_EQ(Fetch(), 80);
}

TEST_P(Calls, HaveAReplyThatIsReadOnce) {
  const absl::StatusOr<Pending> pending = Begin(stream(), DotWithItself(x));
  EXPECT_EQ(+Must(ReadReply(pending)).output, 1);
  EXPECT_ERROR(ReadReply(pending), Code::kNotFound, "has been read");
}

TEST_P(Calls, ThatAreNotReadLeaveNoReplyForALaterCall) {
  Gate gate(*client, stream());
  EXPECT_ERROR(ReadReply(Begin(stream(), DotWithItself(x)), 1'000'000), Code::kDeadlineExceeded);
  ASSERT_OK(Queue(stream(), SquareAndAdd(x, 1)));
  ASSERT_OK(Begin(stream(), DotWithItself(x)));
  ASSERT_OK(Queue(stream(), SquareAndAdd(x, 1)));
  const absl::StatusOr<Pending> last = Begin(stream(), DotWithItself(x));
  gate.Open();
  EXPECT_EQ(+Must(ReadReply(last)).output, 36);
}

TEST_P(Calls, LoseTheirReplyWithTheWorker) {
  const absl::StatusOr<Pending> pending = Begin(stream(), DotWithItself(x));
  ASSERT_OK(pending);
  client->KillWorker();
  EXPECT_TRUE(IsLoss(ReadReply(pending).status()));
  client->Recover();
  EXPECT_TRUE(IsLoss(ReadReply(pending).status()));
  EXPECT_EQ(+Must(Call(DotWithItself(x))).output, 1);
}

TEST_P(Calls, ThatTheLibraryRefusesFailTheStreamOnlyIfTheyHaveNoReply) {
  EXPECT_EQ(+Must(Call(SquareAndAdd(x, stand_in::kFail))).header.result, 13U);
  ASSERT_OK(stream().Synchronize(kPatience));
  ASSERT_OK(Queue(stream(), SquareAndAdd(x, stand_in::kFail)));
  EXPECT_ERROR(stream().Synchronize(kPatience), Code::kInternal, "cublasSgemm_v2",
               "CUBLAS_STATUS_EXECUTION_FAILED");
}

TEST_P(Calls, OfAnUnknownFunctionAreRefused) {
  const Encoding unknown = Encoding().Step("cublasOfALaterRelease");
  EXPECT_ERROR(Call(unknown), Code::kUnimplemented, "older than the client");
  EXPECT_ERROR(Queue(stream(), Encoding()), Code::kInvalidArgument, "no function 0");
  ASSERT_OK(Queue(stream(), unknown));
  EXPECT_ERROR(stream().Synchronize(kPatience), Code::kUnimplemented);
}

TEST_P(Calls, ThatAreCutOffAnywhereAreRefused) {
  for (const Encoding& call : {SquareAndAdd(x, 1), ScaleByValue(x, 2)}) {
    const std::string whole = call.arguments();
    for (size_t size = 0; size < whole.size(); size += 1 + size / 16) {
      EXPECT_ERROR(ReadReply(Begin(stream(), call.function, whole.substr(0, size))),
                   Code::kInvalidArgument, "cu")
          << size;
    }
  }
  EXPECT_EQ(Fetch(), 1);
}

TEST_P(Calls, WithAnObjectOfTheWrongKindAreRefused) {
  const Encoding tensor = Encoding().Step("cudnnCreateTensorDescriptor");
  const Encoding handle = Encoding().Step("cudnnCreate");
  const Encoding pack = Backend(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  const auto execute = [](const Encoding& first, const Encoding& second) {
    return Encoding().Step("cudnnBackendExecute").Object(first).Object(second).Object({});
  };
  Encoding of_another_function = SquareAndAdd(x, 1);
  of_another_function.function = IdOf("cublasSdot_v2");
  for (const Encoding& call : {
           SquareAndAdd(x, 1, handle),
           SquareAndAdd(x, 1, SquareAndAdd(x, 1)),
           SquareAndAdd(x, 1, BlasHandle().Step("cublasCreate_v2")),
           of_another_function,
           execute(handle, tensor),
           execute(handle, handle),
           execute(pack, pack),
           execute(handle, Encoding().Finalize()),
           Encoding().Step("cublasDestroy_v2").Object(BlasHandle()),
           Encoding().Step("cudnnBackendDestroyDescriptor").Object(pack),
       }) {
    EXPECT_ERROR(Call(call), Code::kInvalidArgument, "do not fit the function");
  }
}

TEST_P(Calls, ThatNestTooDeeplyOrAskForTooMuchAreRefused) {
  const Encoding empty = Backend(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  Encoding nested = empty;
  for (int depth = 0; depth < 1000; ++depth) nested = Encoding(empty).SetPart(1, nested);
  EXPECT_ERROR(Call(nested), Code::kInvalidArgument, "cudnnBackendSetAttribute");

  for (const uint64_t count : {uint64_t{1} << 17, uint64_t{1} << 32, uint64_t{INT64_MAX}}) {
    for (const auto type : {CUDNN_TYPE_INT64, CUDNN_TYPE_VOID_PTR, CUDNN_TYPE_BACKEND_DESCRIPTOR})
      EXPECT_ERROR(Call(Encoding(empty).Set(1, type, count)), Code::kInvalidArgument);
  }
  Encoding get = Encoding().Step("cudnnBackendGetAttribute").Object(empty);
  EXPECT_ERROR(Call(get.Values({1, CUDNN_TYPE_INT64, uint64_t{1} << 40, 1, 1})),
               Code::kInvalidArgument);
  EXPECT_ERROR(Queue(stream(), SquareAndAdd(x, 1).Raw(std::string(4 * kMiB, 0))),
               Code::kInvalidArgument, "the limit is");
}

// The library reads such a tensor on the host. It must not get at the worker's own memory.
TEST_P(Calls, ThatPointATensorByValueAtTheWorkersMemoryCostTheirOwnWorker) {
  const Client neighbour = NewClient();
  const std::string maps =
      ReadFile("/proc/" + std::to_string(client->Describe().worker_pid) + "/maps");
  const size_t line = maps.rfind('\n', maps.find("/outboard-worker")) + 1;
  const uint64_t own_code = std::stoull(maps.substr(line, 16), nullptr, 16);
  EXPECT_TRUE(IsLoss(Call(ScaleInPlace(x, own_code, /*is_by_value=*/true)).status()));
  EXPECT_EQ(client->session().loss().signal, SIGSEGV);
  EXPECT_OK(neighbour.Add());
  client->Recover();
  EXPECT_EQ(Fetch(), 1);
}

// A changed size or address may fault or run for long on the device. Nothing may crash the worker.
TEST_P(Calls, WithRandomChangesCrashNothing) {
  Open(/*time_limit=*/500ms);
  const Encoding seeds[] = {
      SquareAndAdd(x, 1, BlasHandle().Step("cublasSetMathMode").Values({1})),
      DotWithItself(x),
      ScaleInPlace(x, x.address(), /*is_by_value=*/false),
      Encoding()
          .Step("cudnnBackendGetAttribute")
          .Object(Backend(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR).Finalize())
          .Values({CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, 1, 1})
          .Object(Backend(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)),
  };
  for (const Encoding& seed : seeds) ASSERT_EQ(+Must(Call(seed)).header.result, 0U);

  std::mt19937 random(GetParam() == Transport::kRing ? 1 : 2);
  int answered = 0, refused = 0;
  for (size_t round = 0; round < 400; ++round) {
    Encoding call = seeds[round % std::size(seeds)];
    const size_t at = random() % call.shape.size(), kind = random() % 8;
    const std::string bytes(kind == 1 ? 9 : 1, static_cast<char>(random() >> 24 >> random() % 8));
    call.shape.replace(at, kind < 2 ? 0 : 1, kind == 2 ? "" : bytes);
    absl::Status status = Call(call).status();
    ++(status.ok() ? answered : refused);
    if (status.ok()) status = stream().Synchronize(kPatience);
    if (IsLoss(status)) {
      ASSERT_NE(client->session().loss().cause, Loss::Cause::kCrash) << round << ": " << status;
      client->Recover();
    } else if (!status.ok()) {
      ASSERT_TRUE(absl::IsInvalidArgument(status)) << round << ": " << status;
    }
  }
  EXPECT_GT(answered, 40);
  EXPECT_GT(refused, 40);
  EXPECT_OK(client->Add());
}

}  // namespace
}  // namespace outboard::test
