// Stream capture, and the graphs that it makes.

#include "cudart_api.inc.h"

namespace outboard::cuda::runtime {

Result api::StreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return cuStreamBeginCapture(stream, As<CUstreamCaptureMode>(mode));
}

Result api::StreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return cuStreamEndCapture(stream, graph);
}

Result api::StreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cuStreamIsCapturing(stream, As<CUstreamCaptureStatus*>(status));
}

Result api::StreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                 unsigned long long* id, cudaGraph_t* graph,
                                 const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                                 size_t* count) {
  return cuStreamGetCaptureInfo(stream, As<CUstreamCaptureStatus*>(status), As<cuuint64_t*>(id),
                                graph, nodes, As<const CUgraphEdgeData**>(edges), count);
}

Result api::ThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return cuThreadExchangeStreamCaptureMode(As<CUstreamCaptureMode*>(mode));
}

Result api::GraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return cuGraphGetNodes(graph, nodes, count);
}

Result api::GraphClone(cudaGraph_t* clone, cudaGraph_t graph) { return cuGraphClone(clone, graph); }

Result api::GraphDestroy(cudaGraph_t graph) { return cuGraphDestroy(graph); }

Result api::GraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long flags) {
  return cuGraphInstantiateWithFlags(made, graph, flags);
}

Result api::GraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph,
                                      unsigned long long flags) {
  return cuGraphInstantiateWithFlags(made, graph, flags);
}

Result api::GraphInstantiateWithParams(cudaGraphExec_t* made, cudaGraph_t graph,
                                       cudaGraphInstantiateParams* parameters) {
  return cuGraphInstantiateWithParams(made, graph, As<CUDA_GRAPH_INSTANTIATE_PARAMS*>(parameters));
}

Result api::GraphExecGetFlags(cudaGraphExec_t graph, unsigned long long* flags) {
  return cuGraphExecGetFlags(graph, As<cuuint64_t*>(flags));
}

Result api::GraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                            cudaGraphExecUpdateResultInfo* outcome) {
  return cuGraphExecUpdate(executable, graph, As<CUgraphExecUpdateResultInfo*>(outcome));
}

Result api::GraphUpload(cudaGraphExec_t graph, cudaStream_t stream) {
  return cuGraphUpload(graph, stream);
}

Result api::GraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return cuGraphLaunch(graph, stream);
}

Result api::GraphExecDestroy(cudaGraphExec_t graph) { return cuGraphExecDestroy(graph); }

}  // namespace outboard::cuda::runtime
