// outboard-bench-client: the workloads through Outboard's public C++ API.

#include <array>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "outboard/session.h"
#include "proto/base/status.h"
#include "tests/bench/backend.h"
#include "tests/bench/side.h"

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

class ClientBackend : public Backend {
 public:
  explicit ClientBackend(Server server) : server_(std::move(server)) {}

  absl::Status Open(const SessionOptions& options, const std::string& module_path) {
    ASSIGN_OR_RETURN(session_, Session::Open(server_, options));
    ASSIGN_OR_RETURN(stream_, session_.CreateStream());
    ASSIGN_OR_RETURN(const Module module, session_.LoadModuleFile(module_path));
    for (size_t i = 0; i < kernels_.size(); ++i) {
      ASSIGN_OR_RETURN(kernels_[i], module.GetKernel(kKernelNames[i]));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Memory>> Allocate(size_t size) override {
    ASSIGN_OR_RETURN(Buffer buffer, session_.Allocate(size));
    return std::make_unique<ClientMemory>(std::move(buffer));
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(size_t size) override {
    ASSIGN_OR_RETURN(Buffer buffer, session_.AllocateHost(size));
    return std::make_unique<ClientMemory>(std::move(buffer));
  }

  absl::Status Launch(KernelId kernel, Shape shape,
                      std::initializer_list<Argument> arguments) override {
    std::array<outboard_argument, kMaxArguments> list;
    size_t count = 0;
    for (const Argument& argument : arguments) {
      list.at(count++) = {&argument.value, sizeof argument.value, argument.is_address};
    }
    return stream_.LaunchWith(kernels_[kernel], {.grid = shape.blocks, .block = shape.threads},
                              {list.data(), count});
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

  absl::StatusOr<Peers> FindPeers() const override {
    ASSIGN_OR_RETURN(const SessionInfo session, session_.Describe());
    ASSIGN_OR_RETURN(const ServerInfo server, server_.Describe());
    return Peers{.worker = session.worker_pid, .server = server.pid};
  }

 private:
  Server server_;
  Session session_;
  Stream stream_;
  std::array<Kernel, kKernelNames.size()> kernels_;
};

absl::StatusOr<std::unique_ptr<Backend>> OpenClient(std::span<char*> arguments) {
  const std::string_view transport = arguments[2];
  SessionOptions options{.transport = transport == "ring" ? Transport::kRing : Transport::kGrpc};
  if (!absl::SimpleAtoi(arguments[1], &options.device) ||
      (transport != "ring" && transport != "grpc")) {
    return absl::InvalidArgumentError("the device is a number, and the transport ring or grpc");
  }
  ASSIGN_OR_RETURN(Server server, Server::Connect(arguments[0]));
  auto backend = std::make_unique<ClientBackend>(std::move(server));
  RETURN_IF_ERROR(backend->Open(options, arguments[3]));
  return backend;
}

}  // namespace
}  // namespace outboard::bench

int main(int argc, char** argv) {
  return outboard::bench::SideMain(argc, argv, {"SERVER", "DEVICE", "ring|grpc", "MODULE"},
                                   outboard::bench::OpenClient);
}
