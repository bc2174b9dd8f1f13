// outboard_stream_launch

#include "proto/rules/launch.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/src/api/handles.h"
#include "client/src/base/per_thread.h"
#include "proto/base/text.h"

using namespace outboard;          // NOLINT(google-build-using-namespace)
using namespace outboard::client;  // NOLINT(google-build-using-namespace)

namespace {

absl::Status WrongCount(const outboard_kernel& kernel, size_t count) {
  const std::vector<outboard_parameter>& parameters = kernel.parameters;
  const bool like_triton = parameters.size() == count + 2 && parameters[count].size == 8 &&
                           parameters[count + 1].size == 8;
  return absl::InvalidArgumentError(
      absl::StrCat(rules::DescribeParameters(kernel.kernel), ", got ", count,
                   like_triton ? "; Triton kernels end with two scratch pointers" : ""));
}

// Checks an argument that is an address. If a recovery has moved the global that it points into,
// this puts the new address in its place.
absl::Status ResolveAddress(Session& session, std::span<char> argument) {
  outboard_address address = 0;
  if (argument.size() != sizeof address)
    return absl::InvalidArgumentError("an address has 8 bytes");
  std::memcpy(&address, argument.data(), sizeof address);
  if (address == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const rules::Region region, session.regions().Find(address, 0));
  if (region.global != 0) {
    ASSIGN_OR_RETURN(address, session.modules().Resolve(region, address));
    std::memcpy(argument.data(), &address, sizeof address);
  }
  if (region.kernels_can_use) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the driver could not pin this host buffer, so kernels cannot use it; copy it to the device");
}

absl::Status Pack(Session& session, const outboard_kernel& kernel,
                  std::span<const outboard_argument> arguments, std::string& packed) {
  if (arguments.size() != kernel.parameters.size()) return WrongCount(kernel, arguments.size());
  packed.resize(rules::ArgumentsSize(kernel.kernel));
  std::ranges::fill(packed, '\0');
  for (size_t i = 0; i < arguments.size(); ++i) {
    const outboard_argument& argument = arguments[i];
    if (argument.size != kernel.parameters[i].size) {
      return absl::InvalidArgumentError(absl::StrFormat("%s, but argument %d has %d bytes",
                                                        rules::DescribeParameters(kernel.kernel),
                                                        i + 1, argument.size));
    }
    absl::Status status = CheckGiven(argument.value, "value");
    if (status.ok()) {
      const std::span place(&packed[kernel.parameters[i].offset], argument.size);
      std::memcpy(place.data(), argument.value, place.size());
      if (argument.is_address) status = ResolveAddress(session, place);
    }
    if (!status.ok()) {
      return WithContext(status, absl::StrCat("argument ", i + 1, " of ", Quote(kernel.info.name)));
    }
  }
  return absl::OkStatus();
}

std::vector<uint64_t> AddressesIn(std::span<const outboard_argument> arguments) {
  std::vector<uint64_t> addresses;
  for (const outboard_argument& argument : arguments) {
    if (argument.is_address)
      std::memcpy(&addresses.emplace_back(), argument.value, sizeof(uint64_t));
  }
  return addresses;
}

// Trailing dimensions of 1 need not travel.
inline void SetDimensions(const uint32_t (&given)[3],
                          google::protobuf::RepeatedField<uint32_t>& field) {
  const int count = given[2] != 1 ? 3 : given[1] != 1 ? 2 : 1;
  if (field.size() != count) field.Resize(count, 0);
  for (int i = 0; i < count; ++i) field.Set(i, given[i]);
}

}  // namespace

outboard_code outboard_stream_launch(outboard_stream* stream, const outboard_kernel* kernel,
                                     const outboard_launch_options* options,
                                     const outboard_argument* arguments, size_t argument_count,
                                     int64_t timeout_ns) {
  return RunOrRecordOn(stream, timeout_ns, [&](Session& session, Transport& transport) {
    RETURN_IF_ERROR(CheckHandleIn(session, kernel, "kernel"));
    RETURN_IF_ERROR(session.modules().CheckLoaded(kernel->module->id()));
    RETURN_IF_ERROR(CheckGiven(options, "launch's options"));
    if (argument_count > 0) RETURN_IF_ERROR(CheckGiven(arguments, "list of arguments"));
    // The options are used in place if they can be. The caller has just stored their fields one by
    // one, so the wide loads of a copy would stall the CPU.
    outboard_launch_options resized;
    const bool is_whole = options->struct_size == sizeof resized;
    if (!is_whole) {
      ASSIGN_OR_RETURN(resized, ReadStruct(options));
    }
    const outboard_launch_options& known = is_whole ? *options : resized;

    auto& command = PerThread<v1::Command>();  // Reused, so that a launch allocates nothing.
    v1::Launch& launch = *command.mutable_launch();
    RETURN_IF_ERROR(
        Pack(session, *kernel, {arguments, argument_count}, *launch.mutable_arguments()));
    launch.set_kernel(kernel->kernel.id());
    SetDimensions(known.grid, *launch.mutable_grid());
    SetDimensions(known.block, *launch.mutable_block());
    launch.clear_cluster();
    if ((known.cluster[0] | known.cluster[1] | known.cluster[2]) != 0) {
      SetDimensions(known.cluster, *launch.mutable_cluster());
    }
    launch.set_shared_bytes(known.shared_bytes);
    launch.set_cooperative(known.cooperative);
    launch.set_urgency(stream->urgency.load(std::memory_order_relaxed));
    if (launch.has_access_policy()) launch.clear_access_policy();
    if (stream->has_access_policy.load(std::memory_order_relaxed)) [[unlikely]] {
      const MutexLock lock(stream->policy_mutex);
      *launch.mutable_access_policy() = stream->access_policy;
    }
    RETURN_IF_ERROR(rules::CheckLaunch(launch, kernel->kernel, session.device().limits()));
    if (stream->recorder == nullptr)
      RETURN_IF_ERROR(session.modules().BeforeLaunch(kernel->module->id()));
    LaunchChecker* const checker = session.checker();
    if (checker != nullptr) [[unlikely]] {
      checker->NameKernel(launch.kernel(), kernel->info.name);
      if (stream->recorder == nullptr)
        return checker->Submit(transport, stream->id, command, DeadlineOf(timeout_ns));
    }
    if (stream->recorder != nullptr) {
      return stream->recorder->Add(session, transport.epoch(), command,
                                   AddressesIn({arguments, argument_count}), kernel->module);
    }
    return transport.Submit(stream->id, command, DeadlineOf(timeout_ns)).status();
  });
}
