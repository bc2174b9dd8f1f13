// The runtime's calls on the nodes of graphs.

#include "tests/compat/scenarios/runtime.h"

namespace outboard::scenario {
namespace {

SCENARIO(RuntimeGraphNodes) {
  RegisterModule();
  uint32_t *word = ToDevice({0}), value = 2, result = 0;
  void* arguments[] = {&word, &value};
  cudaStream_t stream = cudaStreamPerThread;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaGraphNode_t fill = nullptr, kernel = nullptr, in = nullptr, out = nullptr, last = nullptr;
  cudaMemsetParams ones = {word, 0, 1, 4, 1, 1};
  cudaKernelNodeParams mix = {&g_on_host.mix, 1, 1, 0, arguments};
  const auto run = [&] {
    MUST(cudaGraphLaunch(executable, stream));
    MUST(cudaStreamSynchronize(stream));
    return result;
  };
  CALL(cudaGraphCreate(&graph, 0));
  CALL(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &ones));
  CALL(cudaGraphAddKernelNode(&kernel, graph, &fill, 1, &mix));
  CALL(cudaGraphAddMemcpyNodeToSymbol(&in, graph, &kernel, 1, &g_on_host.table, word, 4, 4,
                                      cudaMemcpyDeviceToDevice));
  CALL(cudaGraphAddMemcpyNodeFromSymbol(&out, graph, &in, 1, &result, &g_on_host.table, 4, 4,
                                        cudaMemcpyDeviceToHost));
  cudaGraphNodeParams general = {.type = cudaGraphNodeTypeHost};
  general.host = {[](void* number) { *static_cast<uint32_t*>(number) += 100; }, &result};
  CALL(cudaGraphAddNode(&last, graph, &out, nullptr, 1, &general));
  CALL(cudaGraphInstantiate(&executable, graph, 0));
  SHOW(run());

  cudaKernelNodeParams seen = {};
  cudaMemcpy3DParms box = {};
  CALL(cudaGraphKernelNodeGetParams(kernel, &seen));
  SHOW(seen.func == &g_on_host.mix && *static_cast<uint32_t*>(seen.kernelParams[1]) == 2);
  CALL(cudaGraphMemsetNodeGetParams(fill, &(ones = {})));
  SHOW(ones.dst == word && ones.value == 1);
  CALL(cudaGraphMemcpyNodeGetParams(out, &box));
  SHOW(box.dstPtr.ptr == &result && box.extent.width == 4);

  value = 5;
  CALL(cudaGraphExecKernelNodeSetParams(executable, kernel, &mix));
  SHOW(run());
  CALL(cudaGraphExecMemcpyNodeSetParamsFromSymbol(executable, out, &result, &g_on_host.table, 4, 12,
                                                  cudaMemcpyDeviceToHost));
  SHOW(run());
  CALL(cudaGraphMemcpyNodeSetParams1D(out, &result, word, 4, cudaMemcpyDeviceToHost));
  CALL(cudaGraphInstantiate(&executable, graph, 0));
  CALL(cudaGraphNodeSetEnabled(executable, kernel, 0));
  SHOW(run());

  general = {.type = cudaGraphNodeTypeMemAlloc};
  general.alloc.poolProps.allocType = cudaMemAllocationTypePinned;
  general.alloc.poolProps.location.type = cudaMemLocationTypeDevice;
  general.alloc.bytesize = 4;
  CALL(cudaGraphCreate(&graph, 0));
  CALL(cudaGraphAddNode(&in, graph, nullptr, nullptr, 0, &general));
  ones.dst = general.alloc.dptr;
  CALL(cudaGraphAddMemsetNode(&fill, graph, &in, 1, &ones));
  CALL(cudaGraphAddMemcpyNode1D(&out, graph, &fill, 1, &result, ones.dst, 4, cudaMemcpyDefault));
  CALL(cudaGraphAddMemFreeNode(&last, graph, &out, 1, ones.dst));
  CALL(cudaGraphInstantiate(&executable, graph, 0));
  SHOW(run());
}

}  // namespace

}  // namespace outboard::scenario
