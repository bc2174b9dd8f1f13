#include "server/worker/graphs.h"

#include <fstream>
#include <iterator>
#include <span>
#include <string>

#include "proto/base/host.h"
#include "server/worker/device.h"

namespace outboard::worker {
namespace {

// Building a graph costs as much as several launches save.
constexpr uint32_t kLaunchesBeforeGraph = 8;

// Graphs take memory that no limit counts.
constexpr size_t kMaxGraphs = 256;

using Launches = std::span<const CUDA_KERNEL_NODE_PARAMS>;

}  // namespace

absl::StatusOr<CUfunction> LoadMarkKernel(Context& context) {
  const bool cpu = context.device().architecture() == kCpuArchitecture;
  std::ifstream file(InstallRoot() / "share/outboard/kernels" /
                     (cpu ? "mark.cpu.so" : "mark.fatbin"));
  const std::string image(std::istreambuf_iterator<char>(file), {});
  Modules modules(context, [] {});
  std::string log;
  RETURN_IF_ERROR(modules.Load({}, image, log).status());
  wire::WorkerRequest::Lookup lookup;
  lookup.set_name("mark");
  ASSIGN_OR_RETURN(const Kernel* kernel, modules.GetKernel(lookup));
  return kernel->function;
}

// An executable graph of kernels that run one after another.
class Graphs::Chain {
 public:
  explicit Chain(Context& context) : context_(context) {}
  Chain(const Chain&) = delete;
  ~Chain() {
    if (executable_ != nullptr)
      OUTBOARD_CU(context_, cuGraphExecDestroy(executable_)).IgnoreError();
    if (graph_ != nullptr) OUTBOARD_CU(context_, cuGraphDestroy(graph_)).IgnoreError();
  }

  absl::Status Build(Launches launches, const Options& options) {
    uint64_t flags = 0;
    RETURN_IF_ERROR(OUTBOARD_CU(context_, cuGraphCreate(&graph_, 0)));
    for (const CUDA_KERNEL_NODE_PARAMS& launch : launches) {
      const CUgraphNode* before = nodes_.empty() ? nullptr : &nodes_.back();
      CUgraphNode node = nullptr;
      RETURN_IF_ERROR(OUTBOARD_CU(
          context_, cuGraphAddKernelNode(&node, graph_, before, before != nullptr, &launch)));
      nodes_.push_back(node);
      const int priority =
          launch.func == options.mark_kernel ? options.mark_priority : options.priority;
      if (priority == 0) continue;
      flags = CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
      const CUkernelNodeAttrValue value = {.priority = priority};
      RETURN_IF_ERROR(OUTBOARD_CU(
          context_, cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value)));
    }
    return OUTBOARD_CU(context_, cuGraphInstantiateWithFlags(&executable_, graph_, flags));
  }

  // After a failure it is in no known state.
  absl::Status Launch(Launches launches, CUstream queue) {
    if (launches.size() != nodes_.size()) return absl::InvalidArgumentError("another length");
    for (size_t i = 0; i < nodes_.size(); ++i) {
      RETURN_IF_ERROR(OUTBOARD_CU(
          context_, cuGraphExecKernelNodeSetParams(executable_, nodes_[i], &launches[i])));
    }
    return OUTBOARD_CU(context_, cuGraphLaunch(executable_, queue));
  }

 private:
  Context& context_;
  CUgraph graph_ = nullptr;
  std::vector<CUgraphNode> nodes_;
  CUgraphExec executable_ = nullptr;
};

Graphs::Graphs(Context& context, const Options& options)
    : context_(context),
      options_(options),
      supported_(context.cuGraphCreate && context.cuGraphAddKernelNode &&
                 context.cuGraphKernelNodeSetAttribute && context.cuGraphInstantiateWithFlags &&
                 context.cuGraphExecKernelNodeSetParams && context.cuGraphLaunch &&
                 context.cuGraphExecDestroy && context.cuGraphDestroy) {}

Graphs::~Graphs() = default;

Graphs::Outcome Graphs::Launch(Kernel& kernel, const CUDA_KERNEL_NODE_PARAMS& launch,
                               const Position& position) {
  const void* mark_arguments[] = {&position.fence, &position.number};
  const CUDA_KERNEL_NODE_PARAMS both[] = {
      launch, {options_.mark_kernel, 1, 1, 1, 1, 1, 1, 0, const_cast<void**>(mark_arguments)}};
  const bool marks = options_.mark_kernel != nullptr && position.fence != 0;
  const Launches launches(both, marks ? 2 : 1);

  auto found = chains_.find({position.stream, &kernel});
  if (found == chains_.end()) {
    if (!supported_ || kernel.unloading || chains_.size() >= kMaxGraphs ||
        ++kernel.launches_without_graph < kLaunchesBeforeGraph) {
      return Outcome::kNotLaunched;
    }
    kernel.launches_without_graph = 0;
    auto chain = std::make_unique<Chain>(context_);
    if (!chain->Build(launches, options_).ok()) return Outcome::kNotLaunched;
    found = chains_.emplace(std::pair(position.stream, &kernel), std::move(chain)).first;
  }
  if (found->second->Launch(launches, position.queue).ok())
    return marks ? Outcome::kMarked : Outcome::kLaunched;
  chains_.erase(found);
  return Outcome::kNotLaunched;
}

void Graphs::Forget(const Kernel& kernel) {
  absl::erase_if(chains_, [&](const auto& entry) { return entry.first.second == &kernel; });
}

void Graphs::RetireUnloading() {
  const std::lock_guard lock(retired_mutex_);
  for (auto& [key, chain] : chains_) {
    if (key.second->unloading) retired_.push_back(std::move(chain));
  }
  absl::erase_if(chains_, [](const auto& entry) { return entry.second == nullptr; });
}

void Graphs::DestroyRetired() {
  const std::lock_guard destroying(destroying_);
  std::vector<std::unique_ptr<Chain>> chains;
  const std::lock_guard lock(retired_mutex_);
  chains.swap(retired_);
}

}  // namespace outboard::worker
