// Stream capture, and the graphs that it makes.

#include "client/cuda/driver/api/recovery.h"
#include "client/cuda/driver/base/result.h"
#include "client/cuda/driver/context/current.h"
#include "client/cuda/driver/context/thread.h"
#include "client/cuda/driver/session/context_table.h"
#include "client/cuda/driver/stream/captures.h"
#include "client/cuda/driver/stream/graph.h"
#include "client/cuda/driver/stream/stream.h"
#include "cuda_api.inc.h"
#include "outboard/event.h"
#include "outboard/sequence.h"
#include "outboard/stream.h"
#include "proto/base/mutex.h"

namespace outboard::cuda {
namespace {

bool IsMode(const CUstreamCaptureMode& mode) {
  return NumberOf(mode) >= 0 && NumberOf(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED;
}

template <typename Handle>
CUresult FindGraph(const OwnedHandles<Handle, Graph>& graphs, Handle handle, Graph** graph) {
  const CUresult found = Find(graphs, handle, graph);
  return *graph != nullptr ? found : CUDA_ERROR_INVALID_VALUE;
}

CUresult SubmitStep(const GraphStep& step, Stream& stream) {
  if (const auto* function = std::get_if<GraphFunction>(&step)) return (*function)(stream);
  const Sequence& sequence = *std::get<std::shared_ptr<const Sequence>>(step);
  return stream.Submit([&](const outboard::Stream& queue) { return queue.Replay(sequence); });
}

// Launches of one graph never overlap.
CUresult Replay(const Graph& graph, Stream& stream) {
  Graph::LastLaunch& last = *graph.last_launch;
  const MutexLock lock(last.mutex);
  if (last.stream != 0 && last.stream != stream.id()) {
    stream.NoteWait();
    RETURN_IF_FAILED(stream.Submit([&](const outboard::Stream& queue) {
      return stream.session().QueueWait(queue, last.end);
    }));
  }
  RETURN_IF_FAILED(stream.gate().Hold([&] {
    for (const GraphStep& step : graph.steps) RETURN_IF_FAILED(SubmitStep(step, stream));
    return CUDA_SUCCESS;
  }));
  RETURN_IF_FAILED(stream.session().Check(stream.queue().Record(last.end)));
  last.stream = stream.id();
  if (graph.may_print) stream.NotePrintingKernel();
  return CUDA_SUCCESS;
}

}  // namespace

// Note: Launches, copies, fills, host functions and events can be captured, also across several
// streams.
CUresult api::StreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  Stream* stream = nullptr;
  RETURN_IF_FAILED(FindStream(handle, &stream));
  return IsMode(mode) ? TheCaptures().Begin(*stream, mode) : CUDA_ERROR_INVALID_VALUE;
}

// Note: The graph belongs to the stream's context, and is destroyed when that context ends.
CUresult api::StreamEndCapture(CUstream handle, CUgraph* made) {
  Stream* stream = nullptr;
  FindStream(handle, &stream);
  if (stream != nullptr) RecoverFromIdleLoss(stream->session());
  if (const CUresult found = FindStream(handle, &stream); found != CUDA_SUCCESS) {
    if (stream != nullptr) TheCaptures().Leave(*stream);  // It must not outlast a recovery.
    return found;
  }
  AnswerIfAsked(made, nullptr);
  auto graph = std::make_shared<Graph>();
  RETURN_IF_FAILED(TheCaptures().End(*stream, graph.get()));
  if (made != nullptr) *made = GraphHandles().Add(std::move(graph));
  return CUDA_SUCCESS;
}

CUresult api::StreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return StreamGetCaptureInfoV1(stream, status, nullptr);
}

CUresult api::StreamGetCaptureInfoV1(CUstream handle, CUstreamCaptureStatus* status,
                                     cuuint64_t* id) {
  Stream* stream = nullptr;
  RETURN_IF_FAILED(FindStream(handle, &stream));
  return TheCaptures().Describe(*stream, status, id);
}

CUresult api::StreamGetCaptureInfoV2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                     CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
  return StreamGetCaptureInfo(stream, status, id, graph, nodes, nullptr, count);
}

// Note: For a capture that is under way, it gives only the status and the id.
CUresult api::StreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes,
                                   const CUgraphEdgeData** edges, size_t* count) {
  RETURN_IF_FAILED(StreamGetCaptureInfoV1(stream, status, id));
  const bool more = graph != nullptr || nodes != nullptr || edges != nullptr || count != nullptr;
  return more && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE
             ? NotSupported("looking into a graph while it is captured")
             : CUDA_SUCCESS;
}

CUresult api::ThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  if (mode == nullptr || !IsMode(*mode)) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, ThisThread().capture_mode);
  return CUDA_SUCCESS;
}

// Note: It gives the number of nodes, but cannot list them.
CUresult api::GraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  Graph* graph = nullptr;
  RETURN_IF_FAILED(FindGraph(GraphHandles(), handle, &graph));
  return nodes == nullptr ? Answer(count, graph->nodes) : NotSupported("listing a graph's nodes");
}

CUresult api::GraphClone(CUgraph* clone, CUgraph handle) {
  Graph* graph = nullptr;
  RETURN_IF_FAILED(FindGraph(GraphHandles(), handle, &graph));
  if (clone == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return Answer(clone, GraphHandles().Add(std::make_shared<Graph>(*graph)));
}

CUresult api::GraphDestroy(CUgraph handle) {
  return GraphHandles().Remove(handle) != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Note: Graphs that the device launches are not supported.
CUresult api::GraphInstantiateWithFlags(CUgraphExec* made, CUgraph handle,
                                        unsigned long long flags) {
  constexpr unsigned long long kHarmless = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                                           CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  Graph* graph = nullptr;
  RETURN_IF_FAILED(FindGraph(GraphHandles(), handle, &graph));
  if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0)
    return NotSupported("a graph that the device launches");
  if (made == nullptr || (flags & ~kHarmless) != 0) return CUDA_ERROR_INVALID_VALUE;
  auto executable = std::make_shared<Graph>(*graph);
  absl::StatusOr<outboard::Event> end = graph->owner->client().CreateEvent();
  RETURN_IF_FAILED(graph->owner->Check(end.status()));
  executable->flags = flags;
  executable->last_launch = std::make_shared<Graph::LastLaunch>(*std::move(end));
  return Answer(made, ExecutableGraphHandles().Add(std::move(executable)));
}

CUresult api::GraphInstantiate(CUgraphExec* made, CUgraph graph, CUgraphNode* faulty, char* log,
                               size_t log_size) {
  AnswerIfAsked(faulty, nullptr);
  if (log_size > 0) AnswerIfAsked(log, '\0');
  return GraphInstantiateWithFlags(made, graph, 0);
}

CUresult api::GraphInstantiateWithParams(CUgraphExec* made, CUgraph graph,
                                         CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  if (parameters == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = GraphInstantiateWithFlags(
      made, graph, parameters->flags & ~cuuint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD});
  parameters->hErrNode_out = nullptr;
  parameters->result_out =
      result == CUDA_SUCCESS ? CUDA_GRAPH_INSTANTIATE_SUCCESS : CUDA_GRAPH_INSTANTIATE_ERROR;
  return result;
}

CUresult api::GraphExecGetFlags(CUgraphExec handle, cuuint64_t* flags) {
  Graph* graph = nullptr;
  RETURN_IF_FAILED(FindGraph(ExecutableGraphHandles(), handle, &graph));
  return Answer(flags, graph->flags);
}

// Note: It accepts any graph of the same context that has the same number of nodes.
CUresult api::GraphExecUpdate(CUgraphExec handle, CUgraph source,
                              CUgraphExecUpdateResultInfo* outcome) {
  Graph *executable = nullptr, *graph = nullptr;
  RETURN_IF_FAILED(Answer(outcome, CUgraphExecUpdateResultInfo{CU_GRAPH_EXEC_UPDATE_ERROR}));
  RETURN_IF_FAILED(FindGraph(ExecutableGraphHandles(), handle, &executable));
  RETURN_IF_FAILED(FindGraph(GraphHandles(), source, &graph));
  if (graph->owner != executable->owner || graph->nodes != executable->nodes) {
    outcome->result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  }
  executable->steps = graph->steps;
  executable->may_print = graph->may_print;
  return Answer(&outcome->result, CU_GRAPH_EXEC_UPDATE_SUCCESS);
}

// There is nothing to upload, as the server has had the graph's sequences since the capture.
CUresult api::GraphUpload(CUgraphExec handle, CUstream stream_handle) {
  Graph* graph = nullptr;
  Stream* stream = nullptr;
  RETURN_IF_FAILED(FindStream(stream_handle, &stream));
  return FindGraph(ExecutableGraphHandles(), handle, &graph);
}

// Note: A graph's branches run one after another, in the order of their capture.
CUresult api::GraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  Graph* graph = nullptr;
  Stream* stream = nullptr;
  RETURN_IF_FAILED(FindStream(stream_handle, &stream));
  RETURN_IF_FAILED(FindGraph(ExecutableGraphHandles(), handle, &graph));
  if (graph->owner != &stream->session()) return NotSupported("a graph across contexts");
  RETURN_IF_FAILED(TheCaptures().Refuse(*stream));
  return Replay(*graph, *stream);
}

CUresult api::GraphExecDestroy(CUgraphExec handle) {
  return ExecutableGraphHandles().Remove(handle) != nullptr ? CUDA_SUCCESS
                                                            : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace outboard::cuda
