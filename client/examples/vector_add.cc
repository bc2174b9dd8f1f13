// Adds two vectors through the C++ API. If there is no server or no driver, or the worker is lost,
// that is an error like any other, and it adds them itself.
//
//   outboard compile kernels/demo.cu -o demo.module
//   outboard-example-cpp demo.module

#include <cstdint>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "outboard/session.h"

namespace {

using Floats = std::vector<float>;

// y += x. If it fails, y is as it was.
absl::Status AddOnDevice(const std::string& module_path, const Floats& x, Floats& y) {
  const absl::StatusOr<outboard::Session> gpu = outboard::Session::Open();
  if (!gpu.ok()) return gpu.status();
  const absl::StatusOr<outboard::Module> module = gpu->LoadModuleFile(module_path);
  if (!module.ok()) return module.status();
  const absl::StatusOr<outboard::Kernel> add = module->GetKernel("vector_add");
  if (!add.ok()) return add.status();
  const absl::StatusOr<outboard::Stream> stream = gpu->CreateStream();
  if (!stream.ok()) return stream.status();
  const absl::StatusOr<outboard::Buffer> dx = gpu->Allocate(x.size() * sizeof(float));
  if (!dx.ok()) return dx.status();
  const absl::StatusOr<outboard::Buffer> dy = gpu->Allocate(y.size() * sizeof(float));
  if (!dy.ok()) return dy.status();

  constexpr uint32_t kBlock = 256;
  const auto count = static_cast<uint32_t>(x.size());
  const outboard::LaunchOptions shape{.grid = (count + kBlock - 1) / kBlock, .block = kBlock};

  // A read that fails may have written a part, so it gets a vector of its own. Update() keeps the
  // first error.
  Floats sum(count);
  absl::Status status = stream->Write(*dx, x);
  status.Update(stream->Write(*dy, y));
  status.Update(stream->Launch(*add, shape, *dx, *dy, *dy, count));
  status.Update(stream->Read(*dy, sum));
  if (status.ok()) y.swap(sum);
  return status;
}

void AddOnHost(const Floats& x, Floats& y) {
  for (size_t i = 0; i < x.size(); ++i) y[i] += x[i];
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: outboard-example-cpp MODULE\n", stderr);
    return 2;
  }
  Floats x(1000);
  Floats y(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = static_cast<float>(i);
    y[i] = 2 * x[i];
  }

  const absl::Status status = AddOnDevice(argv[1], x, y);
  if (!status.ok()) {
    std::fprintf(stderr, "falling back: %s\n", status.ToString().c_str());
    AddOnHost(x, y);
  }
  std::printf("%s: y[%zu] = %g, and the sum of y is %.0f\n",
              status.ok() ? "through Outboard" : "on the host", y.size() - 1, y.back(),
              std::accumulate(y.begin(), y.end(), 0.0));
  return 0;
}
