#include "tests/bench/driver_backend.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include <array>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "proto/base/status.h"

namespace outboard::bench {
namespace {

// X(name, version, required). The CPU driver has only what the worker calls, which leaves out the
// look-up by name, the allocators and some calls for streams and events. There, registered host
// memory stands in for both kinds of memory.
// clang-format off
#define DRIVER_FUNCTIONS(X)                    \
  X(cuInit, 2000, true)                        \
  X(cuGetErrorName, 6000, true)                \
  X(cuDeviceGetCount, 2000, true)              \
  X(cuDeviceGet, 2000, true)                   \
  X(cuDeviceGetUuid, 11040, true)              \
  X(cuDevicePrimaryCtxRetain, 7000, true)      \
  X(cuCtxSetCurrent, 4000, true)               \
  X(cuModuleLoadDataEx, 2010, true)            \
  X(cuModuleGetFunctionCount, 12040, true)     \
  X(cuModuleEnumerateFunctions, 12040, true)   \
  X(cuFuncGetName, 12030, true)                \
  X(cuFuncLoad, 12040, true)                   \
  X(cuStreamCreate, 2000, true)                \
  X(cuStreamSynchronize, 2000, true)           \
  X(cuLaunchKernelEx, 11060, true)             \
  X(cuMemcpyAsync, 4000, true)                 \
  X(cuMemsetD8Async, 3020, true)               \
  X(cuEventCreate, 2000, true)                 \
  X(cuEventRecord, 2000, true)                 \
  X(cuMemGetInfo, 3020, true)                  \
  X(cuGraphCreate, 10000, true)                \
  X(cuGraphAddKernelNode, 12000, true)         \
  X(cuGraphInstantiateWithFlags, 11040, true)  \
  X(cuGraphLaunch, 10000, true)                \
  X(cuModuleGetFunction, 2000, false)          \
  X(cuStreamCreateWithPriority, 5050, false)   \
  X(cuStreamDestroy, 4000, false)              \
  X(cuEventDestroy, 4000, false)               \
  X(cuMemAlloc, 3020, false)                   \
  X(cuMemFree, 3020, false)                    \
  X(cuMemHostAlloc, 2020, false)               \
  X(cuMemFreeHost, 2000, false)                \
  X(cuMemHostRegister, 6050, false)            \
  X(cuMemHostUnregister, 4000, false)
// clang-format on

struct Driver {
#define DECLARE(name, version, required) PFN_##name##_v##version name = nullptr;
  DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
};

absl::StatusOr<Driver> LoadDriver(const char* path) {
  void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load the driver here: ", dlerror()));
  }
  const auto get =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  const auto find = [get](const char* name, int version) {
    void* function = nullptr;
    CUdriverProcAddressQueryResult result{};
    const bool found = get != nullptr && get(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT,
                                             &result) == CUDA_SUCCESS;
    return found ? function : nullptr;
  };
  Driver driver;
#define RESOLVE(name, version, required)                                         \
  driver.name = reinterpret_cast<PFN_##name##_v##version>(find(#name, version)); \
  if ((required) && driver.name == nullptr) {                                    \
    return absl::UnavailableError(absl::StrCat(path, " lacks " #name));          \
  }
  DRIVER_FUNCTIONS(RESOLVE)
#undef RESOLVE
  return driver;
}

template <typename Free>
class DriverMemory : public Memory {
 public:
  DriverMemory(uint64_t address, size_t size, Free free)
      : Memory(address, size), free_(std::move(free)) {}
  ~DriverMemory() override { free_(); }

 private:
  Free free_;
};

template <typename Free>
std::unique_ptr<Memory> Own(uint64_t address, size_t size, Free free) {
  return std::make_unique<DriverMemory<Free>>(address, size, std::move(free));
}

// With unified addressing, the driver tells host memory by its address.
CUdeviceptr AddressOf(const void* host) { return reinterpret_cast<CUdeviceptr>(host); }

using Pointers = std::array<void*, kMaxArguments>;

Pointers PointersTo(std::span<const Argument> arguments) {
  Pointers list = {};
  for (size_t i = 0; i < arguments.size(); ++i)
    list.at(i) = const_cast<uint64_t*>(&arguments[i].value);
  return list;
}

#define CALL(function, ...) ToStatus(driver_.function(__VA_ARGS__), #function)

class DriverBackend : public Backend {
 public:
  DriverBackend(const Driver& driver, ServerView server)
      : driver_(driver), server_(std::move(server)) {}

  absl::Status Open(const char* uuid, const std::string& image) {
    RETURN_IF_ERROR(CALL(cuInit, 0));
    ASSIGN_OR_RETURN(const CUdevice device, FindDevice(uuid));
    RETURN_IF_ERROR(CALL(cuDevicePrimaryCtxRetain, &context_, device));
    RETURN_IF_ERROR(AttachThread());
    RETURN_IF_ERROR(CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING));
    return LoadKernels(image, KernelNames()).status();
  }

  absl::StatusOr<KernelId> LoadKernels(const std::string& image,
                                       const std::vector<std::string>& names) override {
    const char* const kept = images_.emplace_back(image).c_str();
    const size_t first = kernels_.size();
    kernels_.resize(first + names.size());
    CUmodule module = nullptr;
    RETURN_IF_ERROR(CALL(cuModuleLoadDataEx, &module, kept, 0, nullptr, nullptr));
    if (driver_.cuModuleGetFunction != nullptr) {
      for (size_t i = 0; i < names.size(); ++i) {
        RETURN_IF_ERROR(CALL(cuModuleGetFunction, &kernels_[first + i], module, names[i].c_str()));
      }
      return first;
    }
    unsigned count = 0;
    RETURN_IF_ERROR(CALL(cuModuleGetFunctionCount, &count, module));
    std::vector<CUfunction> functions(count);
    RETURN_IF_ERROR(CALL(cuModuleEnumerateFunctions, functions.data(), count, module));
    for (CUfunction function : functions) {
      const char* name = nullptr;
      RETURN_IF_ERROR(CALL(cuFuncLoad, function));
      RETURN_IF_ERROR(CALL(cuFuncGetName, &name, function));
      for (size_t i = 0; i < names.size(); ++i) {
        if (names[i] == name) kernels_[first + i] = function;
      }
    }
    return first;
  }

  // The graph lasts as long as the process.
  absl::StatusOr<Replay> Record(const std::vector<Call>& calls) override {
    CUgraph graph = nullptr;
    RETURN_IF_ERROR(CALL(cuGraphCreate, &graph, 0));
    CUgraphNode node = nullptr;
    for (const Call& call : calls) {
      Pointers list = PointersTo(call.arguments);
      const CUDA_KERNEL_NODE_PARAMS launch{
          kernels_[call.kernel], call.shape.blocks, 1, 1, call.shape.threads, 1, 1, 0, list.data()};
      CUgraphNode before = node;
      RETURN_IF_ERROR(CALL(cuGraphAddKernelNode, &node, graph, before ? &before : nullptr,
                           before ? 1 : 0, &launch));
    }
    CUgraphExec executable = nullptr;
    RETURN_IF_ERROR(CALL(cuGraphInstantiateWithFlags, &executable, graph, 0));
    return [this, executable] { return CALL(cuGraphLaunch, executable, stream_); };
  }

  absl::Status AttachThread() override { return CALL(cuCtxSetCurrent, context_); }

  absl::StatusOr<std::unique_ptr<Queue>> OpenQueue(int priority) override {
    auto queue = std::make_unique<DriverQueue>(*this);
    RETURN_IF_ERROR(queue->Open(priority));
    return queue;
  }

  bool has_allocator() const override {
    return driver_.cuMemAlloc && driver_.cuMemFree && driver_.cuMemHostAlloc &&
           driver_.cuMemFreeHost;
  }

  absl::StatusOr<std::unique_ptr<Memory>> Allocate(size_t size) override {
    if (!has_allocator()) return AllocateRegistered(size);
    CUdeviceptr address = 0;
    RETURN_IF_ERROR(CALL(cuMemAlloc, &address, size));
    return Own(address, size, [this, address] { driver_.cuMemFree(address); });
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(size_t size) override {
    if (!has_allocator()) return AllocateRegistered(size);
    void* host = nullptr;
    RETURN_IF_ERROR(CALL(cuMemHostAlloc, &host, size, 0));
    return Own(AddressOf(host), size, [this, host] { driver_.cuMemFreeHost(host); });
  }

  absl::Status LaunchWith(KernelId kernel, Shape shape,
                          std::span<const Argument> arguments) override {
    return LaunchOn(stream_, kernel, shape, arguments);
  }

  absl::Status Copy(const Memory& to, const Memory& from) override {
    return CALL(cuMemcpyAsync, to.address(), from.address(), from.size(), stream_);
  }
  absl::Status Write(const Memory& to, std::span<const std::byte> from) override {
    return CALL(cuMemcpyAsync, to.address(), AddressOf(from.data()), from.size(), stream_);
  }
  absl::Status Read(const Memory& from, std::span<std::byte> to) override {
    RETURN_IF_ERROR(CALL(cuMemcpyAsync, AddressOf(to.data()), from.address(), to.size(), stream_));
    return Wait();
  }
  absl::Status Wait() override { return CALL(cuStreamSynchronize, stream_); }

  bool IsFault(const absl::Status& status) const override {
    return CudaErrorOf(status) == CUDA_ERROR_ILLEGAL_ADDRESS;
  }

  absl::StatusOr<size_t> FreeDeviceBytes() const override {
    size_t free = 0;
    size_t total = 0;
    RETURN_IF_ERROR(CALL(cuMemGetInfo, &free, &total));
    return free;
  }

  bool is_native() const override { return server_.count_spares == nullptr; }
  absl::StatusOr<Peers> FindPeers() const override {
    return is_native() ? Peers{} : server_.find_peers();
  }
  absl::StatusOr<size_t> CountSpares() const override {
    return is_native() ? Backend::CountSpares() : server_.count_spares();
  }

 private:
  class DriverQueue : public Queue {
   public:
    explicit DriverQueue(const DriverBackend& backend)
        : backend_(backend), driver_(backend.driver_) {}
    ~DriverQueue() override {
      if (event_ && driver_.cuEventDestroy) driver_.cuEventDestroy(event_);
      if (stream_ && driver_.cuStreamDestroy) driver_.cuStreamDestroy(stream_);
    }

    absl::Status Open(int priority) {
      RETURN_IF_ERROR(CALL(cuEventCreate, &event_, CU_EVENT_DISABLE_TIMING));
      if (driver_.cuStreamCreateWithPriority == nullptr)
        return CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
      return CALL(cuStreamCreateWithPriority, &stream_, CU_STREAM_NON_BLOCKING, priority);
    }

    absl::Status LaunchWith(KernelId kernel, Shape shape,
                            std::span<const Argument> arguments) override {
      return backend_.LaunchOn(stream_, kernel, shape, arguments);
    }
    absl::Status Fill(const Memory& to, uint8_t byte) override {
      return CALL(cuMemsetD8Async, to.address(), byte, to.size(), stream_);
    }
    absl::Status Copy(const Memory& to, const Memory& from) override {
      return CALL(cuMemcpyAsync, to.address(), from.address(), from.size(), stream_);
    }
    absl::Status RecordEvent() override { return CALL(cuEventRecord, event_, stream_); }
    absl::Status Wait() override { return CALL(cuStreamSynchronize, stream_); }

   private:
    absl::Status ToStatus(CUresult result, const char* function) const {
      return backend_.ToStatus(result, function);
    }

    const DriverBackend& backend_;
    const Driver& driver_;
    CUstream stream_ = nullptr;
    CUevent event_ = nullptr;
  };

  absl::Status LaunchOn(CUstream stream, KernelId kernel, Shape shape,
                        std::span<const Argument> arguments) const {
    Pointers list = PointersTo(arguments);
    const CUlaunchConfig config{.gridDimX = shape.blocks,
                                .gridDimY = 1,
                                .gridDimZ = 1,
                                .blockDimX = shape.threads,
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .hStream = stream};
    return CALL(cuLaunchKernelEx, &config, kernels_[kernel], list.data(), nullptr);
  }

  absl::Status ToStatus(CUresult result, const char* function) const {
    if (result == CUDA_SUCCESS) return absl::OkStatus();
    const char* name = nullptr;
    if (driver_.cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown error";
    return WithCudaError(
        absl::InternalError(absl::StrCat(function, " gave ", name, " (", int{result}, ")")),
        result);
  }

  // By UUID, as the server's environment may number the devices differently.
  absl::StatusOr<CUdevice> FindDevice(const char* uuid) const {
    const std::string digits = absl::StrReplaceAll(uuid, {{"-", ""}});
    int count = 0;
    RETURN_IF_ERROR(CALL(cuDeviceGetCount, &count));
    for (int i = 0; i < count; ++i) {
      CUdevice device = 0;
      CUuuid id{};
      RETURN_IF_ERROR(CALL(cuDeviceGet, &device, i));
      RETURN_IF_ERROR(CALL(cuDeviceGetUuid, &id, device));
      if (digits.ends_with(absl::BytesToHexString({id.bytes, sizeof id.bytes}))) return device;
    }
    return absl::UnavailableError(absl::StrCat("this process cannot see the server's device ", uuid,
                                               "; check CUDA_VISIBLE_DEVICES"));
  }

  absl::StatusOr<std::unique_ptr<Memory>> AllocateRegistered(size_t size) {
    if (!driver_.cuMemHostRegister || !driver_.cuMemHostUnregister) {
      return absl::UnimplementedError("the driver has neither cuMemAlloc nor cuMemHostRegister");
    }
    struct alignas(4096) Page {
      std::byte bytes[4096];
    };
    std::vector<Page> pages((size + sizeof(Page) - 1) / sizeof(Page));
    void* const host = pages.data();
    RETURN_IF_ERROR(
        CALL(cuMemHostRegister, host, pages.size() * sizeof(Page), CU_MEMHOSTREGISTER_DEVICEMAP));
    return Own(AddressOf(host), size, [this, pages = std::move(pages)]() mutable {
      driver_.cuMemHostUnregister(pages.data());
    });
  }

  Driver driver_;
  ServerView server_;
  std::deque<std::string> images_;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  std::vector<CUfunction> kernels_;
};

#undef CALL

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> OpenDriverBackend(const char* library, const char* uuid,
                                                           const std::string& image,
                                                           ServerView server) {
  ASSIGN_OR_RETURN(const Driver driver, LoadDriver(library));
  auto backend = std::make_unique<DriverBackend>(driver, std::move(server));
  RETURN_IF_ERROR(backend->Open(uuid, image));
  return backend;
}

}  // namespace outboard::bench
