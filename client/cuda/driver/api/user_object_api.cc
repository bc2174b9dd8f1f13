// User objects, by which a program ties its own resources to the life of graphs.

#include <climits>
#include <memory>

#include "client/cuda/driver/base/result.h"
#include "client/cuda/driver/graph/find.h"
#include "client/cuda/driver/graph/user_object.h"
#include "client/cuda/driver/stream/graph.h"
#include "cuda_api.inc.h"

namespace outboard::cuda {
namespace {

bool IsReferenceCount(unsigned count) { return count > 0 && count <= INT_MAX; }

CUresult FindUserObject(CUuserObject handle, unsigned count, std::shared_ptr<UserObject>* object) {
  *object = UserObject::Find(handle);
  return *object != nullptr && IsReferenceCount(count) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult api::UserObjectCreate(CUuserObject* made, void* data, CUhostFn destroy, unsigned count,
                               unsigned flags) {
  if (made == nullptr || destroy == nullptr || !IsReferenceCount(count) ||
      flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    return CUDA_ERROR_INVALID_VALUE;
  return Answer(made, UserObject::Create(destroy, data, count));
}

CUresult api::UserObjectRetain(CUuserObject handle, unsigned count) {
  std::shared_ptr<UserObject> object;
  RETURN_IF_FAILED(FindUserObject(handle, count, &object));
  object->Retain(count);
  return CUDA_SUCCESS;
}

CUresult api::UserObjectRelease(CUuserObject handle, unsigned count) {
  std::shared_ptr<UserObject> object;
  RETURN_IF_FAILED(FindUserObject(handle, count, &object));
  return object->Release(count);
}

CUresult api::GraphRetainUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count,
                                    unsigned flags) {
  Graph* graph = nullptr;
  std::shared_ptr<UserObject> object;
  RETURN_IF_FAILED(FindGraph(graph_handle, &graph));
  RETURN_IF_FAILED(FindUserObject(handle, count, &object));
  if (flags > CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_INVALID_VALUE;
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) RETURN_IF_FAILED(object->Release(count));
  graph->user_objects[object] += count;
  return CUDA_SUCCESS;
}

CUresult api::GraphReleaseUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count) {
  Graph* graph = nullptr;
  std::shared_ptr<UserObject> object;
  RETURN_IF_FAILED(FindGraph(graph_handle, &graph));
  RETURN_IF_FAILED(FindUserObject(handle, count, &object));
  const auto held = graph->user_objects.find(object);
  if (held == graph->user_objects.end() || held->second < count) return CUDA_ERROR_INVALID_VALUE;
  if ((held->second -= count) == 0) graph->user_objects.erase(held);
  return CUDA_SUCCESS;
}

}  // namespace outboard::cuda
