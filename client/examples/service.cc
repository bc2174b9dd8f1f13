// A long-lived service that computes on the GPU when it can and on the CPU when it cannot, and goes
// back to the GPU by itself. Kill its worker or its server, or start it before there is one.
//
//   outboard compile kernels/demo.cu -o demo.module
//   outboard-example-service demo.module
//
// A request is a line of numbers on standard input. The answer adds a bias to them, which lives on
// the device as a model's weights would, and says who computed it:
//
//   10 10 10
//   device: 10 11 12
//
// A request never waits for a server or a worker to start. That is left to a second thread.

#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "outboard/session.h"

namespace {

using namespace std::chrono_literals;
using Floats = std::vector<float>;

constexpr uint32_t kMostValues = 1024;  // One block's threads.
constexpr auto kRequestTime = 200ms;    // After this, the CPU answers.
constexpr auto kMendingTime = 10s;
constexpr auto kRetryPause = 500ms;

void Log(const std::string& text) { std::fprintf(stderr, "%s\n", text.c_str()); }

template <typename T>
absl::Status Assign(T& target, absl::StatusOr<T> result) {
  if (!result.ok()) return result.status();
  target = *std::move(result);
  return absl::OkStatus();
}

// A session with the kernel and the bias in it.
class Device {
 public:
  // Calls on an empty handle fail, and Update() keeps the first error, so one check at the end
  // does.
  absl::Status Open(const std::string& module_path, const Floats& bias) {
    const outboard::Deadline deadline = kMendingTime;
    const uint64_t size = bias.size() * sizeof(float);
    outboard::Module module;
    absl::Status status = Assign(session_, outboard::Session::Open({}, deadline));
    status.Update(Assign(module, session_.LoadModuleFile(module_path, {}, deadline)));
    status.Update(Assign(add_, module.GetKernel("vector_add", deadline)));
    status.Update(Assign(stream_, session_.CreateStream()));
    status.Update(Assign(bias_, session_.Allocate(size, deadline)));
    status.Update(Assign(values_, session_.Allocate(size, deadline)));
    status.Update(stream_.Write(bias_, bias, deadline));
    status.Update(stream_.Synchronize(deadline));  // Only finished work is sure to outlive a loss.
    return status;
  }

  absl::StatusOr<Floats> AddBias(const Floats& values) const {
    const outboard::Deadline deadline = kRequestTime;
    const auto count = static_cast<uint32_t>(values.size());
    Floats sum(count);
    absl::Status status = stream_.Write(values_, values, deadline);
    if (status.ok()) {
      status = stream_.Launch(add_, {.block = kMostValues, .deadline = deadline}, values_, bias_,
                              values_, count);
    }
    if (status.ok()) status = stream_.Read(values_, sum, deadline);
    if (!status.ok()) return status;
    return sum;
  }

  // Gets a new worker after `failure`. The bias is still on the device, so nothing is uploaded.
  absl::Status Recover(const absl::Status& failure) const {
    const outboard::Deadline deadline = kMendingTime;
    // A worker that is only late, or has refused something, must go first.
    if (!outboard::IsLoss(failure)) session_.Cancel(deadline).IgnoreError();
    const absl::StatusOr<outboard::Recovery> recovery = session_.Recover(deadline);
    if (!recovery.ok() || recovery->dropped_modules.empty()) return recovery.status();
    return absl::DataLossError(recovery->dropped_modules.front().reason);
  }

 private:
  outboard::Session session_;
  outboard::Kernel add_;
  outboard::Stream stream_;
  outboard::Buffer bias_;
  outboard::Buffer values_;
};

// Lends requests a device while it works, and takes it away to mend it when it does not.
class Accelerator {
 public:
  Accelerator(std::string module_path, Floats bias)
      : module_path_(std::move(module_path)), bias_(std::move(bias)) {}

  // Nothing, if the caller has to compute it.
  std::optional<Floats> AddBias(const Floats& values) {
    const std::lock_guard lock(mutex_);
    if (device_ == nullptr || !failure_.ok()) return std::nullopt;
    absl::StatusOr<Floats> sum = device_->AddBias(values);
    if (sum.ok()) return *std::move(sum);
    failure_ = sum.status();
    failed_.notify_one();
    return std::nullopt;
  }

 private:
  void Keep(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      std::unique_ptr<Device> device = std::move(device_);
      const absl::Status failure = std::exchange(failure_, absl::OkStatus());
      lock.unlock();
      device = Mend(std::move(device), failure);
      lock.lock();
      device_ = std::move(device);
      const auto has_failed = [this] { return !failure_.ok(); };
      if (device_ == nullptr) {
        failed_.wait_for(lock, stop, kRetryPause, has_failed);
      } else {
        failed_.wait(lock, stop, has_failed);
      }
    }
  }

  // Returns a device that works, or none. `broken` is the one that gave `failure`, if there is one.
  std::unique_ptr<Device> Mend(std::unique_ptr<Device> broken, const absl::Status& failure) {
    if (broken != nullptr) {
      Log("falling back: " + failure.ToString());
      if (broken->Recover(failure).ok()) {
        Log("recovered, with the bias still on the device");
        return broken;
      }
      broken.reset();  // The server has gone, most likely, and the session with it.
    }
    auto device = std::make_unique<Device>();
    const absl::Status opened = device->Open(module_path_, bias_);
    const absl::Status before = std::exchange(last_opened_, opened);
    if (opened.ok()) {
      Log("opened a session, and uploaded the bias");
      return device;
    }
    if (opened.code() != before.code()) Log("no session yet: " + opened.ToString());
    return nullptr;
  }

  const std::string module_path_;
  const Floats bias_;
  absl::Status last_opened_;  // The keeper's own, so that it does not log each retry.

  std::mutex mutex_;
  std::condition_variable_any failed_;
  std::unique_ptr<Device> device_;
  absl::Status failure_;  // Of device_, until the keeper has taken that.

  // Last, so that it starts after the rest is made, and ends before.
  std::jthread keeper_{[this](const std::stop_token& stop) { Keep(stop); }};
};

std::optional<Floats> ParseRequest(const std::string& line) {
  std::istringstream words(line);
  Floats values;
  for (std::string word; words >> word;) {
    const char* const end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data(), end, values.emplace_back());
    if (error != std::errc() || stop != end || values.size() > kMostValues) return std::nullopt;
  }
  return values;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: outboard-example-service MODULE\n", stderr);
    return 2;
  }
  Floats bias(kMostValues);
  std::iota(bias.begin(), bias.end(), 0.0F);
  Accelerator accelerator(argv[1], bias);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (std::string line; std::getline(std::cin, line);) {
    std::optional<Floats> values = ParseRequest(line);
    if (!values) {
      std::printf("error: a request is at most %u numbers, with spaces between\n", kMostValues);
      continue;
    }
    const std::optional<Floats> sum = accelerator.AddBias(*values);
    if (!sum) {
      for (size_t i = 0; i < values->size(); ++i) (*values)[i] += bias[i];
    }
    std::fputs(sum ? "device:" : "host:", stdout);
    for (const float value : sum ? *sum : *values) std::printf(" %.9g", value);
    std::putchar('\n');
  }
  return 0;
}
