// outboard-bench-client: the workloads through Outboard's public C++ API.

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "outboard/session.h"
#include "proto/base/status.h"
#include "tests/bench/backend.h"
#include "tests/bench/side.h"
#include "tests/bench/spares.h"

namespace outboard::bench {
namespace {

class ClientMemory : public Memory {
 public:
  explicit ClientMemory(Buffer buffer)
      : Memory(buffer.address(), buffer.size()), buffer_(std::move(buffer)) {}

 private:
  Buffer buffer_;
};

Span SpanOf(const Memory& memory) { return {memory.address(), memory.size()}; }

absl::Status LaunchOn(const Stream& stream, const Kernel& kernel, Shape shape,
                      std::span<const Argument> arguments) {
  std::array<outboard_argument, kMaxArguments> list;
  size_t count = 0;
  for (const Argument& argument : arguments) {
    list.at(count++) = {&argument.value, sizeof argument.value, argument.is_address};
  }
  return stream.LaunchWith(kernel, {.grid = shape.blocks, .block = shape.threads},
                           {list.data(), count});
}

class ClientQueue : public Queue {
 public:
  ClientQueue(Stream stream, Event event, const std::vector<Kernel>& kernels)
      : stream_(std::move(stream)), event_(std::move(event)), kernels_(kernels) {}

  absl::Status LaunchWith(KernelId kernel, Shape shape,
                          std::span<const Argument> arguments) override {
    return LaunchOn(stream_, kernels_[kernel], shape, arguments);
  }
  absl::Status Fill(const Memory& to, uint8_t byte) override {
    return stream_.Fill(SpanOf(to), byte);
  }
  absl::Status Copy(const Memory& to, const Memory& from) override {
    return stream_.Copy(SpanOf(to), SpanOf(from));
  }
  absl::Status RecordEvent() override { return stream_.Record(event_); }
  absl::Status Wait() override { return stream_.Synchronize(); }

 private:
  Stream stream_;
  Event event_;
  const std::vector<Kernel>& kernels_;
};

class ClientBackend : public Backend {
 public:
  // What all sessions of this process are opened with.
  struct Origin {
    std::shared_ptr<const Server> server;
    SessionOptions options;
    std::string image;
  };

  static absl::StatusOr<std::unique_ptr<Backend>> Open(const Origin& origin) {
    auto backend = std::make_unique<ClientBackend>();
    backend->origin_ = origin;
    ASSIGN_OR_RETURN(backend->session_, Session::Open(*origin.server, origin.options));
    ASSIGN_OR_RETURN(backend->stream_, backend->session_.CreateStream());
    RETURN_IF_ERROR(backend->LoadKernels(origin.image, KernelNames()).status());
    return backend;
  }

  absl::StatusOr<KernelId> LoadKernels(const std::string& image,
                                       const std::vector<std::string>& names) override {
    ASSIGN_OR_RETURN(const Module module, session_.LoadModule(image));
    for (const std::string& name : names) {
      ASSIGN_OR_RETURN(kernels_.emplace_back(), module.GetKernel(name));
    }
    return kernels_.size() - names.size();
  }

  absl::StatusOr<Replay> Record(const std::vector<Call>& calls) override {
    const auto record = [&](const Stream& recorder) {
      for (const Call& call : calls)
        RETURN_IF_ERROR(LaunchOn(recorder, kernels_[call.kernel], call.shape, call.arguments));
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(Sequence sequence, session_.RecordSequence(record));
    return [this, kept = std::make_shared<Sequence>(std::move(sequence))] {
      return stream_.Replay(*kept);
    };
  }

  absl::StatusOr<std::unique_ptr<Queue>> OpenQueue(int priority) override {
    ASSIGN_OR_RETURN(Stream stream, session_.CreateStream());
    if (priority != 0) RETURN_IF_ERROR(stream.SetPriority(priority));
    ASSIGN_OR_RETURN(Event event, session_.CreateEvent());
    return std::make_unique<ClientQueue>(std::move(stream), std::move(event), kernels_);
  }

  absl::StatusOr<std::unique_ptr<Memory>> Allocate(size_t size) override {
    ASSIGN_OR_RETURN(Buffer buffer, session_.Allocate(size));
    return std::make_unique<ClientMemory>(std::move(buffer));
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(size_t size) override {
    ASSIGN_OR_RETURN(Buffer buffer, session_.AllocateHost(size));
    return std::make_unique<ClientMemory>(std::move(buffer));
  }

  absl::Status LaunchWith(KernelId kernel, Shape shape,
                          std::span<const Argument> arguments) override {
    return LaunchOn(stream_, kernels_[kernel], shape, arguments);
  }

  absl::Status Copy(const Memory& to, const Memory& from) override {
    return stream_.Copy(SpanOf(to), SpanOf(from));
  }
  absl::Status Write(const Memory& to, std::span<const std::byte> from) override {
    return stream_.Write(SpanOf(to), from);
  }
  absl::Status Read(const Memory& from, std::span<std::byte> to) override {
    return stream_.Read(SpanOf(from), to);
  }
  absl::Status Wait() override { return stream_.Synchronize(); }

  bool IsFault(const absl::Status& status) const override {
    return IsLoss(status) && session_.loss().cause == Loss::Cause::kFault;
  }

  bool is_native() const override { return false; }

  absl::StatusOr<Peers> FindPeers() const override {
    ASSIGN_OR_RETURN(const SessionInfo session, session_.Describe());
    ASSIGN_OR_RETURN(const ServerInfo server, origin_.server->Describe());
    return Peers{.worker = session.worker_pid, .server = server.pid};
  }

  absl::StatusOr<size_t> CountSpares() const override {
    return bench::CountSpares(*origin_.server, origin_.options.device);
  }

  absl::StatusOr<std::unique_ptr<Backend>> OpenAnother(
      std::chrono::nanoseconds kernel_time_limit) const override {
    Origin origin = origin_;
    origin.options.kernel_time_limit = kernel_time_limit;
    return Open(origin);
  }

  absl::Status TakeSpare() override {
    ASSIGN_OR_RETURN(taken_.emplace_back(), Session::Open(*origin_.server, origin_.options));
    return absl::OkStatus();
  }

  absl::Status Recover() override { return session_.Recover().status(); }

 private:
  Origin origin_;
  Session session_;
  Stream stream_;
  std::vector<Kernel> kernels_;
  std::vector<Session> taken_;
};

absl::StatusOr<std::unique_ptr<Backend>> OpenClient(std::span<char*> arguments,
                                                    const std::string& image) {
  const std::string_view transport = arguments[2];
  SessionOptions options{.transport = transport == "ring" ? Transport::kRing : Transport::kGrpc};
  if (!absl::SimpleAtoi(arguments[1], &options.device) ||
      (transport != "ring" && transport != "grpc")) {
    return absl::InvalidArgumentError("the device is a number, and the transport ring or grpc");
  }
  ASSIGN_OR_RETURN(Server server, Server::Connect(arguments[0]));
  return ClientBackend::Open({std::make_shared<Server>(std::move(server)), options, image});
}

}  // namespace
}  // namespace outboard::bench

int main(int argc, char** argv) {
  return outboard::bench::SideMain(argc, argv, {"SERVER", "DEVICE", "ring|grpc"},
                                   outboard::bench::OpenClient);
}
