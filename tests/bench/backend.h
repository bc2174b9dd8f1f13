// What a workload may ask of a device. Each side of the comparison implements it in the way that is
// usual and fastest for its API, with kernels/bench.cu loaded.

#ifndef OUTBOARD_TESTS_BENCH_BACKEND_H_
#define OUTBOARD_TESTS_BENCH_BACKEND_H_

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace outboard::bench {

// Device memory or pinned host memory, which it frees. It must not outlive its backend.
class Memory {
 public:
  Memory(uint64_t address, size_t size) : address_(address), size_(size) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  uint64_t address() const { return address_; }
  size_t size() const { return size_; }

  // For pinned memory, which has one address on the host and on the device.
  std::span<uint64_t> words() const {
    return {reinterpret_cast<uint64_t*>(address_), size_ / sizeof(uint64_t)};
  }

 private:
  uint64_t address_;
  size_t size_;
};

// Those that every backend starts with. LoadKernels gives out further values.
using KernelId = size_t;
enum : KernelId { kIncrement, kWriteSequence, kCountSequence };
inline std::vector<std::string> KernelNames() {
  return {"increment", "write_sequence", "count_sequence"};
}

struct Shape {
  uint32_t blocks = 1;
  uint32_t threads = 1;
};

// Outboard checks addresses, so it must be told which arguments they are, and pay for that.
struct Argument {
  // NOLINTBEGIN(*-explicit-*): a list of arguments reads like a call.
  Argument(uint64_t number) : value(number) {}
  Argument(const Memory& memory) : value(memory.address()), is_address(true) {}
  // NOLINTEND(*-explicit-*)

  uint64_t value;
  bool is_address = false;
};
inline constexpr size_t kMaxArguments = 8;

struct Call {
  KernelId kernel;
  Shape shape;
  std::vector<Argument> arguments;
};

// Queues some work again each time that it is called. It must not outlive its backend.
using Replay = std::function<absl::Status()>;

// The other processes that work for a backend, or 0. The ids are as the server sees them.
struct Peers {
  pid_t worker = 0;
  pid_t server = 0;
};

// The most urgent priority of current GPUs. The default is 0.
inline constexpr int kUrgentPriority = -5;

// A stream and an event. It must not outlive its device.
class Queue {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  virtual absl::Status LaunchWith(KernelId kernel, Shape shape,
                                  std::span<const Argument> arguments) = 0;
  absl::Status Launch(KernelId kernel, Shape shape, std::initializer_list<Argument> arguments) {
    return LaunchWith(kernel, shape, arguments);
  }
  virtual absl::Status Fill(const Memory& to, uint8_t byte) = 0;
  virtual absl::Status Copy(const Memory& to, const Memory& from) = 0;
  virtual absl::Status RecordEvent() = 0;  // The event has no timing.
  virtual absl::Status Wait() = 0;
};

// The part of a backend that the rows of services.h need. The nvcc program has only this part.
class Device {
 public:
  virtual ~Device() = default;

  virtual absl::StatusOr<std::unique_ptr<Memory>> Allocate(size_t size) = 0;
  virtual absl::StatusOr<std::unique_ptr<Memory>> AllocatePinned(size_t size) = 0;
  // False if those two only stand in for an allocator, so that their time means nothing.
  virtual bool has_allocator() const { return true; }

  virtual absl::StatusOr<std::unique_ptr<Queue>> OpenQueue(int priority) = 0;
  // Each further thread calls this before it uses a queue.
  virtual absl::Status AttachThread() { return absl::OkStatus(); }
};

// Its calls that queue work all use one stream.
class Backend : public Device {
 public:
  // Loads a module for these kernels, and returns the first of their ids, which follow each other.
  // It stays loaded as long as the backend lasts.
  virtual absl::StatusOr<KernelId> LoadKernels(const std::string& image,
                                               const std::vector<std::string>& names) = 0;

  // Natively, that is a graph built by hand.
  virtual absl::StatusOr<Replay> Record(const std::vector<Call>& calls) = 0;

  // These queue work. What Write reads stays as it is until the next Wait.
  virtual absl::Status LaunchWith(KernelId kernel, Shape shape,
                                  std::span<const Argument> arguments) = 0;
  absl::Status Launch(KernelId kernel, Shape shape, std::initializer_list<Argument> arguments) {
    return LaunchWith(kernel, shape, arguments);
  }
  virtual absl::Status Copy(const Memory& to, const Memory& from) = 0;
  virtual absl::Status Write(const Memory& to, std::span<const std::byte> from) = 0;

  // These wait for all work so far.
  virtual absl::Status Read(const Memory& from, std::span<std::byte> to) = 0;
  virtual absl::Status Wait() = 0;

  // Whether `status`, which one of the calls above gave, reports a kernel's fault.
  virtual bool IsFault(const absl::Status& status) const = 0;

  // Of the whole device, whoever has the rest.
  virtual absl::StatusOr<size_t> FreeDeviceBytes() const {
    return absl::UnimplementedError("only the native side can ask the driver");
  }

  // The rest is about a server, and the defaults are for the native side, which has none.
  virtual bool is_native() const { return true; }
  virtual absl::StatusOr<Peers> FindPeers() const { return Peers{}; }
  virtual absl::StatusOr<size_t> CountSpares() const { return NoServer(); }
  // Another session on the same device. Zero stands for no kernel time limit.
  virtual absl::StatusOr<std::unique_ptr<Backend>> OpenAnother(
      std::chrono::nanoseconds /*kernel_time_limit*/) const {
    return NoServer();
  }
  // Keeps one more worker, with nothing to do, for as long as the backend lasts.
  virtual absl::Status TakeSpare() { return NoServer(); }
  virtual absl::Status Recover() { return NoServer(); }

 private:
  static absl::Status NoServer() { return absl::UnimplementedError("this side has no server"); }
};

}  // namespace outboard::bench

#endif  // OUTBOARD_TESTS_BENCH_BACKEND_H_
