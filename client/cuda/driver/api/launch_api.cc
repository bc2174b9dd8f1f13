// Launches. The driver refuses a wrong one at the call, so all that can be checked is checked here.
//
// These checks may add less than a tenth to Outboard's own launch, which leaves about 20 ns. So
// what every launch needs is compiled as one function, and the rest is kept out of that.

#include <algorithm>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cuda/driver/base/result.h"
#include "client/cuda/driver/code/library.h"
#include "client/cuda/driver/code/module.h"
#include "client/cuda/driver/context/current.h"
#include "client/cuda/driver/context/thread.h"
#include "client/cuda/driver/device/devices.h"
#include "client/cuda/driver/device/platform.h"
#include "client/cuda/driver/stream/captures.h"
#include "client/cuda/driver/stream/stream.h"
#include "cuda_api.inc.h"
#include "outboard/stream.h"

namespace outboard::cuda {
namespace {

using Options = outboard_launch_options;

uint64_t Volume(std::span<const uint32_t, 3> size) { return uint64_t{size[0]} * size[1] * size[2]; }

bool HasCluster(const Options& options) {
  return (options.cluster[0] | options.cluster[1] | options.cluster[2]) != 0;
}

[[gnu::noinline]] CUresult Read(const CUlaunchAttribute& attribute, Options& options) {
  switch (NumberOf(attribute.id)) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
      options.cooperative = attribute.value.cooperative != 0;
      return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
      options.cluster[0] = attribute.value.clusterDim.x;
      options.cluster[1] = attribute.value.clusterDim.y;
      options.cluster[2] = attribute.value.clusterDim.z;
      return CUDA_SUCCESS;
    // These are hints, or permit an early start. A launch is correct without them.
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
    case CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
      return NotSupported(absl::StrCat("launch attribute ", attribute.id));
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

// With __block_size__, a launch's grid counts clusters, so the cluster need not divide it. No
// attribute says so. But both that and __cluster_dims__ fix the cluster's size in the code, and
// only the second also demands an explicit cluster.
bool GridCountsClusters(const Function& function) {
  return function.loaded_attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH) != 0 &&
         function.attribute(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET) == 0;
}

[[gnu::noinline]] CUresult CheckCluster(const Function& function, const Options& options) {
  const auto get = [&](int which) { return static_cast<uint32_t>(function.attribute(which)); };
  const uint32_t required[] = {get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH),
                               get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT),
                               get(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)};
  if (!HasCluster(options) && Volume(required) == 0)
    return get(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET) == 0 ? CUDA_SUCCESS
                                                                : CUDA_ERROR_INVALID_CLUSTER_SIZE;
  const auto& size = HasCluster(options) ? options.cluster : required;
  const uint64_t most = get(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) != 0 ? 16 : 8;
  if (Volume(size) == 0 || Volume(size) > most ||
      (Volume(required) != 0 && !std::ranges::equal(size, required))) {
    return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  const bool divides =
      (options.grid[0] % size[0] | options.grid[1] % size[1] | options.grid[2] % size[2]) == 0;
  return divides || GridCountsClusters(function) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CLUSTER_SIZE;
}

[[gnu::noinline]] CUresult CheckCooperative(Function& function, const Options& options) {
  const DeviceInfo& device = function.session().device().info;
  if (!device.cooperative) return CUDA_SUCCESS;
  int blocks = 0;
  RETURN_IF_FAILED(function.BlocksPerMultiprocessor(static_cast<int>(Volume(options.block)),
                                                    options.shared_bytes, CU_OCCUPANCY_DEFAULT,
                                                    &blocks));
  return Volume(options.grid) <= uint64_t{device.multiprocessors} * blocks
             ? CUDA_SUCCESS
             : CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
}

[[gnu::noinline]] CUresult RefuseBlock(const Function& function, uint64_t threads) {
  const Device& device = function.session().device();
  // Registers are dealt out to warps, eight to a thread at a time.
  const uint64_t registers = (threads + 31) / 32 * 32 * ((function.info().registers + 7) / 8 * 8);
  const bool for_registers =
      threads <= device.info.max_threads_per_block &&
      std::cmp_greater(registers, device.attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK));
  return for_registers ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES : CUDA_ERROR_INVALID_VALUE;
}

// Checks what Outboard would allow, or would refuse without telling one cause from another.
CUresult CheckShape(Function& function, const Options& options) {
  if (Volume(options.grid) == 0 ||
      std::cmp_greater(options.shared_bytes,
                       function.attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (const uint64_t threads = Volume(options.block);
      threads > function.info().max_threads_per_block) {
    return RefuseBlock(function, threads);
  }
  if (HasCluster(options) ||
      (function.attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH) |
       function.attribute(CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)) != 0) {
    RETURN_IF_FAILED(CheckCluster(function, options));
  }
  return options.cooperative ? CheckCooperative(function, options) : CUDA_SUCCESS;
}

// `packed` gets the buffer that `extra` names, at the size that the kernel takes.
CUresult ReadExtra(void** extra, size_t needed, std::string& packed) {
  const char* buffer = nullptr;
  const size_t* size = nullptr;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const char*>(extra[1]);
    } else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) {
      size = static_cast<const size_t*>(extra[1]);
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  if (needed == 0) return CUDA_SUCCESS;
  if (buffer == nullptr || size == nullptr || *size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (*size > needed) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  packed.assign(buffer, *size).resize(needed);
  return CUDA_SUCCESS;
}

std::span<const outboard_parameter> ParametersOf(const Function& function) {
  return {function.info().parameters, function.info().parameter_count};
}

CUresult SubmitAsGiven(Stream& stream, const Function& function, const Options& options,
                       void** values) {
  std::vector<outboard_argument>& arguments = ThisThread().arguments;
  const std::span parameters = ParametersOf(function);
  if (arguments.size() < parameters.size()) arguments.resize(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    arguments[i].value = values[i];
    arguments[i].size = parameters[i].size;
  }
  RETURN_IF_FAILED(stream.Submit([&](const outboard::Stream& queue) {
    return outboard::internal::ToStatus(
        outboard_stream_launch(queue.get(), function.kernel().get(), &options, arguments.data(),
                               parameters.size(), OUTBOARD_FOREVER));
  }));
  if (function.info().may_print) stream.NotePrintingKernel();
  return CUDA_SUCCESS;
}

// A recovery moves globals, and the program may have kept their addresses. So arguments get the
// present addresses. A graph cannot record those, and looks them up at each of its launches.
[[gnu::noinline]] CUresult SubmitWithGlobals(Stream& stream, const Function& function,
                                             const Options& options, void** values) {
  std::vector<std::string> given;
  for (const outboard_parameter& parameter : ParametersOf(function))
    given.emplace_back(static_cast<const char*>(values[given.size()]), parameter.size);
  std::vector<std::string> resolved = given;
  std::vector<void*> pointers;
  bool has_global = false;
  for (std::string& argument : resolved) {
    has_global |= ResolveGlobals(stream.session(), argument);
    pointers.push_back(argument.data());
  }
  if (has_global && TheCaptures().any()) {
    const auto step = [handle = function.handle(), options, given](Stream& later) {
      Function* found = nullptr;
      RETURN_IF_FAILED(Find(FunctionHandles(), handle, &found));
      std::vector<void*> kept;
      kept.reserve(given.size());
      for (const std::string& argument : given) kept.push_back(const_cast<char*>(argument.data()));
      return SubmitWithGlobals(later, *found, options, kept.data());
    };
    if (const Captures::Outcome outcome = TheCaptures().Defer(stream, step)) return *outcome;
  }
  return SubmitAsGiven(stream, function, options, pointers.data());
}

CUresult Submit(Stream& stream, const Function& function, const Options& options, void** values) {
  if (stream.session().has_moved_globals() || TheCaptures().any()) [[unlikely]]
    return SubmitWithGlobals(stream, function, options, values);
  return SubmitAsGiven(stream, function, options, values);
}

[[gnu::noinline]] CUresult SubmitExtra(Stream& stream, const Function& function,
                                       const Options& options, void** extra) {
  const std::span parameters = ParametersOf(function);
  std::string packed;
  RETURN_IF_FAILED(ReadExtra(
      extra, parameters.empty() ? 0 : parameters.back().offset + parameters.back().size, packed));
  std::vector<void*> values;
  for (const outboard_parameter& parameter : parameters)
    values.push_back(&packed[parameter.offset]);
  return Submit(stream, function, options, values.data());
}

CUresult SubmitEither(Stream& stream, const Function& function, const Options& options,
                      void** values, void** extra) {
  if (extra != nullptr)
    return values != nullptr ? CUDA_ERROR_INVALID_VALUE
                             : SubmitExtra(stream, function, options, extra);
  if (values == nullptr && !ParametersOf(function).empty()) return CUDA_ERROR_INVALID_VALUE;
  return Submit(stream, function, options, values);
}

// The launch only repeats the kernel's own cluster, which Outboard would require to divide the
// grid.
[[gnu::noinline]] CUresult SubmitWithoutCluster(Stream& stream, const Function& function,
                                                Options options, void** values, void** extra) {
  std::ranges::fill(options.cluster, 0);
  return SubmitEither(stream, function, options, values, extra);
}

CUresult LaunchIn(Stream& stream, CUfunction handle, const Options& options, void** values,
                  void** extra) {
  Function* function = nullptr;
  RETURN_IF_FAILED(FindFunction(handle, &stream.session(), &function));
  if (&function->session() != &stream.session()) return CUDA_ERROR_INVALID_HANDLE;
  RETURN_IF_FAILED(CheckShape(*function, options));
  return HasCluster(options) && GridCountsClusters(*function)
             ? SubmitWithoutCluster(stream, *function, options, values, extra)
             : SubmitEither(stream, *function, options, values, extra);
}

[[gnu::noinline]] CUresult AwaitLaunch(Stream& stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  RETURN_IF_FAILED(TheCaptures().Describe(stream, &status, nullptr));
  return status == CU_STREAM_CAPTURE_STATUS_NONE ? stream.Synchronize() : CUDA_SUCCESS;
}

[[gnu::flatten]] CUresult CheckAndLaunch(CUfunction function, const Options& options,
                                         CUstream handle, void** values, void** extra) {
  Stream* stream = nullptr;
  RETURN_IF_FAILED(FindStream(handle, &stream));
  const CUresult result = LaunchIn(*stream, function, options, values, extra);
  // A failed launch invalidates the capture, whose graph would lack a kernel. One that has met an
  // idle loss is repeated instead.
  if (result != CUDA_SUCCESS && !stream->session().HasMetIdleLoss(result))
    TheCaptures().Refuse(*stream);
  return result == CUDA_SUCCESS && ThePlatform().launches_block() ? AwaitLaunch(*stream) : result;
}

}  // namespace

// Note: Only the server's driver can refuse some launches, such as one whose block is not the one
// that the kernel requires. Such a launch fails at the next wait. The error is sticky, because
// later work has been skipped.
CUresult api::LaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z,
                           unsigned shared_bytes, CUstream stream, void** values, void** extra) {
  return CheckAndLaunch(function,
                        {.struct_size = sizeof(Options),
                         .grid = {grid_x, grid_y, grid_z},
                         .block = {block_x, block_y, block_z},
                         .shared_bytes = shared_bytes},
                        stream, values, extra);
}

CUresult api::LaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                      unsigned grid_z, unsigned block_x, unsigned block_y,
                                      unsigned block_z, unsigned shared_bytes, CUstream stream,
                                      void** values) {
  return CheckAndLaunch(function,
                        {.struct_size = sizeof(Options),
                         .grid = {grid_x, grid_y, grid_z},
                         .block = {block_x, block_y, block_z},
                         .shared_bytes = shared_bytes,
                         .cooperative = true},
                        stream, values, nullptr);
}

// Note: The cluster and cooperative attributes take effect. Hints are ignored, and no kernel starts
// early. The attributes with events are not supported.
CUresult api::LaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** values,
                             void** extra) {
  if (config == nullptr || (config->numAttrs > 0 && config->attrs == nullptr))
    return CUDA_ERROR_INVALID_VALUE;
  Options options{.struct_size = sizeof options,
                  .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                  .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                  .shared_bytes = config->sharedMemBytes};
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs))
    RETURN_IF_FAILED(Read(attribute, options));
  return CheckAndLaunch(function, options, config->hStream, values, extra);
}

}  // namespace outboard::cuda
