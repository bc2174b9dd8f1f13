#include "server/worker/graphs/graph_cache.h"

#include <algorithm>
#include <iterator>

namespace outboard::worker {
namespace {

// A graph is built when it has been wanted often enough to have paid for itself. That takes more
// misses if the stream must drain for the build.
constexpr uint32_t kMissesForOneWhenIdle = 8;
constexpr uint32_t kMissesForOne = 64;
constexpr uint32_t kMissesForBatch = 3;

// Graphs take memory that no limit counts: about 3 KiB of the device for each node.
constexpr size_t kMaxGraphs = 256;
constexpr size_t kMaxNodes = 8192;
constexpr size_t kMaxMisses = 4096;

// A program that cycles through more graphs than fit would spend its time on building. So after a
// burst that could fill the cache, only one graph is built in each kTimeForBuild.
constexpr Duration kTimeForBuild = std::chrono::milliseconds(20);
constexpr Duration kBurstOfBuilds = int{kMaxGraphs} * kTimeForBuild;

// A try that finds the device busy costs a millisecond, so the pause after it doubles.
constexpr Duration kFirstPauseIfBusy = std::chrono::milliseconds(100);
constexpr Duration kLongestPauseIfBusy = 16 * kFirstPauseIfBusy;

}  // namespace

GraphCache::Outcome GraphCache::Run(Launches launches, uint64_t pattern, const Position& position,
                                    absl::FunctionRef<bool()> is_device_idle) {
  const bool is_brief = launches.size() == 1 && position.idle;
  const bool writes_progress =
      WritesProgress(position) || (is_brief && saves_.follow_kernels() && position.fence != 0);
  const Launches nodes = writes_progress ? WithProgressKernels(launches, position) : launches;
  const Key key(position.stream, nodes.size(), pattern, position.priority);
  auto found = graphs_.find(key);
  if (found == graphs_.end()) {
    const uint32_t misses = launches.size() > 1 ? kMissesForBatch
                            : position.idle     ? kMissesForOneWhenIdle
                                                : kMissesForOne;
    if (!IsWorthBuilding(key, misses)) return Outcome::kNotLaunched;
    if (!position.idle) return Outcome::kLater;
    if (!Build(key, nodes, position.priority, is_device_idle)) return Outcome::kNotLaunched;
    found = graphs_.find(key);
  }
  found->second.last_use = ++uses_;
  const auto run = [&] { return found->second.graph->Run(nodes, position.queue); };
  if ((is_brief && options_.combiner != nullptr ? options_.combiner->Run(run) : run()).ok()) {
    return writes_progress ? Outcome::kLaunchedWithProgress : Outcome::kLaunched;
  }
  discarded_.push_back(std::move(found->second.graph));
  graphs_.erase(found);
  return Outcome::kNotLaunched;
}

Launches GraphCache::WithProgressKernels(Launches launches, const Position& position) {
  const size_t each = saves_.follow_kernels() ? saves_.size() : 1;
  progress_launches_.resize(std::max(progress_launches_.size(), each * launches.size()));
  interleaved_.clear();
  for (size_t i = 0; i < launches.size(); ++i) {
    const std::span following = std::span(progress_launches_).subspan(i * each, each);
    if (saves_.follow_kernels()) {
      std::ranges::copy(saves_.Get(position.fence, position.number + i), following.begin());
    } else {
      following[0].kernel = options_.progress_kernel;
      following[0].grid = following[0].block = {1, 1, 1};
      following[0].SetWords({position.fence, position.number + i});
    }
    interleaved_.push_back(launches[i]);
    for (const Launch& launch : following) interleaved_.push_back(&launch);
  }
  return interleaved_;
}

bool GraphCache::IsWorthBuilding(const Key& key, uint32_t misses) {
  if (misses_.size() >= kMaxMisses) misses_.clear();
  uint32_t& count = misses_[key];
  count = std::min(count + 1, kMissesForOne);
  return count >= misses && builds_paid_until_ <= In(kBurstOfBuilds) && HasPassed(busy_until_);
}

bool GraphCache::Build(const Key& key, Launches nodes, int priority,
                       absl::FunctionRef<bool()> is_device_idle) {
  if (!is_device_idle()) {
    busy_pause_ = std::clamp(2 * busy_pause_, kFirstPauseIfBusy, kLongestPauseIfBusy);
    busy_until_ = In(busy_pause_);
    return false;
  }
  busy_pause_ = {};
  misses_.erase(key);
  builds_paid_until_ = std::max(builds_paid_until_, Clock::now()) + kTimeForBuild;
  MakeRoom(nodes.size());
  auto graph = std::make_unique<LinearGraph>(context_);
  if (!graph->Build(nodes, priority).ok()) return false;
  graphs_.emplace(key, Entry{std::move(graph)});
  return true;
}

void GraphCache::MakeRoom(size_t nodes) {
  discarded_.clear();
  for (const auto& [key, entry] : graphs_) nodes += entry.graph->size();
  while ((nodes > kMaxNodes && !graphs_.empty()) || graphs_.size() >= kMaxGraphs) {
    const auto oldest = std::min_element(graphs_.begin(), graphs_.end(), [](auto& a, auto& b) {
      return a.second.last_use < b.second.last_use;
    });
    nodes -= oldest->second.graph->size();
    graphs_.erase(oldest);
  }
}

void GraphCache::Discard(absl::FunctionRef<bool(const Kernel&)> chosen) {
  for (auto& [key, entry] : graphs_) {
    if (entry.graph->Uses(chosen)) discarded_.push_back(std::move(entry.graph));
  }
  absl::erase_if(graphs_, [](const auto& entry) { return entry.second.graph == nullptr; });
}

void GraphCache::Forget(const Kernel& kernel) {
  Discard([&](const Kernel& used) { return &used == &kernel; });
}

void GraphCache::RetireUnloading() {
  Discard([](const Kernel& kernel) { return kernel.unloading; });
  const MutexLock lock(retired_mutex_);
  std::ranges::move(discarded_, std::back_inserter(retired_));
  discarded_.clear();
}

void GraphCache::DestroyRetired() {
  const MutexLock destroying(destroying_);
  std::vector<std::unique_ptr<LinearGraph>> graphs;
  const MutexLock lock(retired_mutex_);
  graphs.swap(retired_);
}

}  // namespace outboard::worker
