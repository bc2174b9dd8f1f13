// Graphs that are built, inspected and updated node by node.

#include "tests/compat/scenarios/graphs.h"

#include <atomic>
#include <random>

namespace outboard::scenario {
namespace {

CUgraphNodeType TypeOf(CUgraphNode node) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  MUST(cuGraphNodeGetType(node, &type));
  return type;
}

uint32_t SecondArgumentOf(CUgraphNode node) {
  CUDA_KERNEL_NODE_PARAMS parameters = {};
  MUST(cuGraphKernelNodeGetParams(node, &parameters));
  return *static_cast<uint32_t*>(parameters.kernelParams[1]);
}

CUDA_MEMCPY3D ToHostCopy(void* to, CUdeviceptr from, size_t size) {
  return {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
          .srcDevice = from,
          .dstMemoryType = CU_MEMORYTYPE_HOST,
          .dstHost = to,
          .WidthInBytes = size,
          .Height = 1,
          .Depth = 1};
}

void AddHundred(void* word) { *static_cast<uint32_t*>(word) += 100; }

SCENARIO(GraphEdges) {
  const Setup setup;
  CUgraph graph = NewGraph(), other = NewGraph(), clone = nullptr;
  CUgraphNode a = AddEmpty(graph, {}), b = AddEmpty(graph, {a}), c = AddEmpty(graph, {a});
  CUgraphNode d = AddEmpty(graph, {b, c}), stranger = AddEmpty(other, {}), found = nullptr;
  SHOW(SizeOf(graph));
  SHOW(DependsOn(d, {b, c}));
  Nodes listed(6, stranger);
  size_t count = listed.size();
  CALL(cuGraphGetNodes(graph, listed.data(), &count));
  SHOW(count);
  SHOW(std::ranges::is_permutation(listed, Nodes{a, b, c, d, nullptr, nullptr}));
  CALL(cuGraphNodeGetDependentNodes(a, nullptr, nullptr, &count));
  SHOW(count);

  CALL(cuGraphAddDependencies(graph, &b, &c, nullptr, 1));
  CALL(cuGraphAddDependencies(graph, &b, &c, nullptr, 1));
  CALL(cuGraphAddDependencies(graph, &stranger, &c, nullptr, 1));
  CALL(cuGraphAddEmptyNode(&found, graph, Nodes{a, a}.data(), 2));
  CALL(cuGraphRemoveDependencies(graph, &a, &c, nullptr, 1));
  CALL(cuGraphRemoveDependencies(graph, &a, &c, nullptr, 1));
  SHOW(DependsOn(c, {b}));

  CALL(cuGraphClone(&clone, graph));
  CALL(cuGraphNodeFindInClone(&found, stranger, clone));
  CALL(cuGraphNodeFindInClone(&found, b, clone));
  CALL(cuGraphDestroyNode(found));
  CALL(cuGraphNodeFindInClone(&found, b, clone));
  SHOW(SizeOf(clone));
  SHOW(SizeOf(graph));

  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {};
  CALL(cuGraphAddDependencies(graph, &d, &a, nullptr, 1));
  CALL(cuGraphInstantiateWithParams(&executable, graph, &parameters));
  SHOW(parameters.result_out);
  CALL(cuGraphCreate(&other, 1));
}

SCENARIO(GraphNodes) {
  const Setup setup;
  CUstream stream = NewStream(), other = NewStream();
  CUevent before = NewEvent(), after = NewEvent(), event = nullptr;
  const CUdeviceptr words = Upload({0, 0});
  void* pinned = nullptr;
  MUST(cuMemAllocHost(&pinned, 8));
  auto* host = static_cast<uint32_t*>(pinned);
  CUgraph graph = NewGraph(), child = NewGraph(), embedded = nullptr;
  AddKernel(child, {AddKernel(child, {}, setup["mix"], words, 3)}, setup["mix"], words, 4);

  CUgraphNode wait = nullptr, fill = nullptr, copy = nullptr, record = nullptr;
  CUDA_MEMSET_NODE_PARAMS ones = {words, 0, 1, 4, 1, 1};
  CUDA_MEMCPY3D box = ToHostCopy(host, words, 8);
  CALL(cuGraphAddEventWaitNode(&wait, graph, nullptr, 0, before));
  CALL(cuGraphAddMemsetNode(&fill, graph, &wait, 1, &ones, setup.context));
  CUgraphNode kernel = AddKernel(graph, {fill}, setup["mix"], words, 2);
  CUgraphNode nested = AddChild(graph, {kernel}, child);
  CALL(cuGraphDestroy(child));
  CALL(cuGraphAddMemcpyNode(&copy, graph, &nested, 1, &box, setup.context));
  CUgraphNode call = AddHost(graph, {copy}, AddHundred, host);
  CALL(cuGraphAddEventRecordNode(&record, graph, &call, 1, after));
  for (CUgraphNode node : {wait, fill, kernel, nested, copy, call, record}) SHOW(TypeOf(node));

  CUDA_HOST_NODE_PARAMS function = {};
  SHOW(SecondArgumentOf(kernel));
  CALL(cuGraphMemsetNodeGetParams(fill, &(ones = {})));
  SHOW(ones.dst == words && ones.value == 1 && ones.elementSize == 4);
  CALL(cuGraphMemcpyNodeGetParams(copy, &(box = {})));
  SHOW(box.srcDevice == words && box.dstHost == host && box.WidthInBytes == 8);
  CALL(cuGraphHostNodeGetParams(call, &function));
  SHOW(function.fn == AddHundred && function.userData == host);
  CALL(cuGraphEventRecordNodeGetEvent(record, &event));
  SHOW(event == after);
  CALL(cuGraphHostNodeGetParams(fill, &function));
  CALL(cuGraphChildGraphNodeGetGraph(nested, &embedded));
  SHOW(SizeOf(embedded));

  // The executable graph keeps the parameters that the graph had.
  CUgraphExec executable = Instantiate(graph);
  ones.value = 0;
  CALL(cuGraphMemsetNodeSetParams(fill, &ones));
  Gate gate(setup);
  gate.Close(other);
  MUST(Launch(setup["mix"], {}, other, words + 4, 9));
  MUST(cuEventRecord(before, other));
  CALL(cuGraphLaunch(executable, stream));
  CALL(cuEventQuery(after));
  gate.Open();
  CALL(cuEventSynchronize(after));
  SHOW(Words(host, host + 2));
  SHOW(RunGraph(Instantiate(graph), stream, words));

  ones.elementSize = 3;
  CALL(cuGraphAddMemsetNode(&fill, graph, nullptr, 0, &ones, setup.context));
  CUgraphNodeParams general = {.type = CU_GRAPH_NODE_TYPE_HOST};
  general.host = {AddHundred, host + 1};
  CALL(cuGraphNodeSetParams(kernel, &general));
  CALL(cuGraphAddNode(&call, graph, &record, nullptr, 1, &general));
  SHOW(RunGraph(Instantiate(graph), stream, words));
  SHOW(Words(host, host + 2));
}

SCENARIO(GraphUpdates) {
  const Setup setup;
  CUstream stream = NewStream();
  CUfunction mix = setup["mix"];
  const CUdeviceptr word = Upload({0});
  CUgraphNode fill = nullptr, kernel = nullptr, nested = nullptr;
  const auto child_with = [&](int value) {
    CUgraph child = NewGraph();
    AddKernel(child, {}, mix, word, value);
    return child;
  };
  const auto build = [&](unsigned first, int second, int third) {
    CUgraph graph = NewGraph();
    const CUDA_MEMSET_NODE_PARAMS parameters = {word, 0, first, 4, 1, 1};
    MUST(cuGraphAddMemsetNode(&fill, graph, nullptr, 0, &parameters, setup.context));
    kernel = AddKernel(graph, {fill}, mix, word, second);
    nested = AddChild(graph, {kernel}, child_with(third));
    return graph;
  };
  CUgraph alike = build(4, 5, 6), longer = build(0, 0, 0);
  AddEmpty(longer, {nested});
  CUgraph rewired = build(0, 0, 0);
  MUST(cuGraphAddDependencies(rewired, &fill, &nested, nullptr, 1));
  CUgraphNode stranger = kernel;
  CUgraphExec executable = Instantiate(build(1, 2, 3));
  SHOW(RunGraph(executable, stream, word));

  CALL(SetKernel(executable, kernel, mix, word, 7));
  SHOW(SecondArgumentOf(kernel));
  for (int i = 0; i < 6; ++i) SHOW(RunGraph(executable, stream, word));
  CALL(SetKernel(executable, stranger, mix, word, 7));
  CALL(SetKernel(executable, fill, mix, word, 7));
  const CUDA_MEMSET_NODE_PARAMS twos = {word, 0, 2, 4, 1, 1};
  CALL(cuGraphExecMemsetNodeSetParams(executable, fill, &twos, setup.context));
  CALL(cuGraphExecChildGraphNodeSetParams(executable, nested, child_with(8)));
  SHOW(RunGraph(executable, stream, word));

  unsigned is_enabled = 1;
  CALL(cuGraphNodeSetEnabled(executable, kernel, 0));
  CALL(cuGraphNodeGetEnabled(executable, kernel, &is_enabled));
  SHOW(is_enabled);
  for (int i = 0; i < 6; ++i) SHOW(RunGraph(executable, stream, word));
  CALL(cuGraphNodeSetEnabled(executable, kernel, 1));

  CUgraphExecUpdateResultInfo outcome = {};
  for (CUgraph graph : {longer, rewired, alike}) {
    CALL(cuGraphExecUpdate(executable, graph, &outcome));
    SHOW(outcome.result);
    SHOW(RunGraph(executable, stream, word));
  }

  // A launch that is queued keeps its parameters.
  Gate gate(setup);
  gate.Close(stream);
  MUST(cuGraphLaunch(executable, stream));
  MUST(SetKernel(executable, kernel, mix, word, 0));
  gate.Open();
  MUST(cuStreamSynchronize(stream));
  SHOW(Download(word));

  CUgraph host = NewGraph();
  uint32_t on_host = 0;
  CUgraphNode call = AddHost(host, {}, AddHundred, &on_host);
  CALL(cuGraphExecUpdate(Instantiate(child_with(1)), host, &outcome));
  SHOW(outcome.result);
  SHOW(outcome.errorNode == call);
}

Nodes TipOf(CUstream stream, CUgraph* graph = nullptr) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  size_t count = 0;
  MUST(cuStreamGetCaptureInfo(stream, &status, nullptr, graph, &nodes, nullptr, &count));
  return {nodes, nodes + count};
}

SCENARIO(GraphCapturedEdges) {
  const Setup setup;
  CUstream stream = NewStream(), side = NewStream();
  CUfunction mix = setup["mix"];
  const CUdeviceptr words = Upload({1, 1});
  const auto launch = [&](CUstream on, CUdeviceptr word, int value) {
    MUST(Launch(mix, {}, on, word, value));
    return TipOf(on).at(0);
  };
  CUgraph graph = nullptr;
  CALL(cuStreamUpdateCaptureDependencies(stream, nullptr, nullptr, 0, 0));
  MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  SHOW(TipOf(stream, &graph).size());
  CUgraphNode first = launch(stream, words, 2);
  Link(stream, side);
  CUgraphNode left = launch(stream, words, 3), right = launch(side, words + 4, 4);
  Link(side, stream);
  SHOW(TipOf(stream).size());
  CUgraphNode added = AddKernel(graph, TipOf(stream), mix, words, 5);
  CALL(cuStreamUpdateCaptureDependencies(stream, &added, nullptr, 1,
                                         CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  CUgraphNode last = launch(stream, words, 6);
  SHOW(EndCapture(stream) == graph);
  SHOW(SizeOf(graph));
  SHOW(DependsOn(left, {first}) && DependsOn(right, {first}));
  SHOW(DependsOn(added, {left, right}) && DependsOn(last, {added}));
  SHOW(SecondArgumentOf(right));

  CALL(cuStreamBeginCaptureToGraph(side, graph, &right, nullptr, 1, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CALL(cuStreamUpdateCaptureDependencies(side, &last, nullptr, 1,
                                         CU_STREAM_ADD_CAPTURE_DEPENDENCIES));
  SHOW(DependsOn(launch(side, words + 4, 7), {right, last}));
  SHOW(EndCapture(side) == graph);
  SHOW(RunGraph(Instantiate(graph), stream, words, 2));
}

// Each kernel combines the words of two earlier ones. Some edges pass through empty nodes, and some
// kernels are in graphs of their own.
SCENARIO(GraphOrder) {
  constexpr unsigned kNodes = 300;
  const Setup setup;
  CUfunction combine = setup["combine"];
  CUstream streams[] = {NewStream(), NewStream(CU_STREAM_DEFAULT), CU_STREAM_LEGACY};
  std::minstd_rand random(1);
  for (const unsigned reach : {2, 10, 100}) {
    const CUdeviceptr words = Upload(Words(kNodes + 1, 1));
    CUgraph graph = NewGraph();
    Nodes nodes;
    std::vector<Words> inputs;
    for (unsigned i = 0; i < kNodes; ++i) {
      Words from = {kNodes, kNodes};  // No kernel writes that word.
      Nodes after;
      for (uint32_t& input : from) {
        const unsigned back = 1 + random() % reach;
        if (back > i || random() % 3 == 0 || i - back == from[0]) continue;
        input = i - back;
        after.push_back(nodes[input]);
      }
      if (random() % 8 == 0) after = {AddEmpty(graph, after)};
      if (random() % 8 == 0) {
        CUgraph child = NewGraph();
        AddKernel(child, {}, combine, words, i, from[0], from[1]);
        nodes.push_back(AddChild(graph, after, child));
      } else {
        nodes.push_back(AddKernel(graph, after, combine, words, i, from[0], from[1]));
      }
      inputs.push_back(from);
    }
    CUgraphExec executable = Instantiate(graph);
    Words model(kNodes + 1, 1);
    constexpr int kLaunches = 7;
    for (int launch = 0; launch < kLaunches; ++launch) {
      if (launch > 0) MUST(cuGraphLaunch(executable, streams[launch / 2 % 3]));
      for (unsigned i = 0; i < kNodes; ++i)
        model[i] = (model[i] * 31 + model[inputs[i][0]]) * 31 + model[inputs[i][1]] + i;
    }
    SHOW(RunGraph(executable, streams[1], words, kNodes + 1) == model);
  }
}

SCENARIO(GraphMemory) {
  const Setup setup;
  CUstream stream = NewStream();
  CUfunction mix = setup["mix"];
  const CUdeviceptr word = Upload({0});
  CUdeviceptr inner = 0, kept = 0, freed = 0;
  MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CALL(cuMemAllocAsync(&inner, 64, stream));
  SHOW(TypeOf(TipOf(stream).at(0)));
  MUST(cuMemsetD32Async(inner, 1, 16, stream));
  MUST(Launch(mix, {}, stream, inner, 2));
  MUST(cuMemcpyDtoDAsync(word, inner, 4, stream));
  CALL(cuMemFreeAsync(inner, stream));
  CALL(cuGraphMemFreeNodeGetParams(TipOf(stream).at(0), &freed));
  SHOW(freed == inner);
  CALL(cuMemAllocAsync(&kept, 64, stream));
  MUST(cuMemcpyDtoDAsync(kept, word, 4, stream));
  MUST(Launch(mix, {}, stream, kept, 3));
  CUgraph graph = EndCapture(stream), freeing = NewGraph();
  CUgraphExec executable = Instantiate(graph);
  SHOW(RunGraph(executable, stream, kept));
  CALL(cuMemFreeAsync(kept, stream));
  SHOW(RunGraph(executable, stream, kept));

  CUgraphNode node = nullptr;
  CALL(cuGraphAddMemFreeNode(&node, freeing, nullptr, 0, word));
  CALL(cuGraphAddMemFreeNode(&node, freeing, nullptr, 0, kept));
  CALL(cuGraphAddMemFreeNode(&node, freeing, nullptr, 0, kept));
  CALL(cuGraphLaunch(Instantiate(freeing), stream));
  SHOW(RunGraph(executable, stream, kept));
  CALL(cuMemFree(kept));

  // This allocation outlasts its graph.
  CUDA_MEM_ALLOC_NODE_PARAMS allocation = {.bytesize = 4};
  allocation.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  allocation.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  graph = NewGraph();
  CALL(cuGraphAddMemAllocNode(&node, graph, nullptr, 0, &allocation));
  const CUDA_MEMSET_NODE_PARAMS sevens = {allocation.dptr, 0, 7, 4, 1, 1};
  CALL(cuGraphAddMemsetNode(&node, graph, Nodes{node}.data(), 1, &sevens, setup.context));
  executable = Instantiate(graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
  for (int i = 0; i < 2; ++i) SHOW(RunGraph(executable, stream, allocation.dptr));
  MUST(cuGraphExecDestroy(executable));
  MUST(cuGraphDestroy(graph));
  SHOW(Download(allocation.dptr));
  CALL(cuMemFree(allocation.dptr));
}

// The last reference is that of a launch, whose graphs have all been destroyed.
SCENARIO(GraphUserObjects) {
  const Setup setup;
  CUstream stream = NewStream();
  static std::atomic<int> destroyed = 0;
  const CUhostFn destroy = [](void*) {
    ++destroyed;
    destroyed.notify_all();
  };
  CUuserObject object = nullptr;
  CUgraph graph = NewGraph(), outer = NewGraph();
  AddKernel(graph, {}, setup["nothing"]);
  CALL(cuUserObjectCreate(&object, &destroyed, destroy, 1, 0));
  CALL(cuUserObjectCreate(&object, &destroyed, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  CALL(cuUserObjectRetain(object, 2));
  CALL(cuGraphRetainUserObject(graph, object, 2, CU_GRAPH_USER_OBJECT_MOVE));
  CALL(cuUserObjectRelease(object, 1));
  CALL(cuGraphReleaseUserObject(graph, object, 1));
  AddChild(outer, {}, graph);
  CUgraphExec executable = Instantiate(outer);
  Gate gate(setup);
  gate.Close(stream);
  MUST(cuGraphLaunch(executable, stream));
  MUST(cuGraphDestroy(graph));
  MUST(cuGraphDestroy(outer));
  MUST(cuGraphExecDestroy(executable));
  SHOW(destroyed.load());
  gate.Open();
  MUST(cuStreamSynchronize(stream));
  destroyed.wait(0);
  SHOW(destroyed.load());
}

}  // namespace

}  // namespace outboard::scenario
