// Turns the runtime's descriptions of copies into the driver's, for streams and graphs alike.

#ifndef OUTBOARD_CLIENT_CUDA_RUNTIME_COPIES_H_
#define OUTBOARD_CLIENT_CUDA_RUNTIME_COPIES_H_

#include <algorithm>
#include <cstddef>

#include "client/cuda/runtime/registry.h"
#include "client/cuda/runtime/result.h"

namespace outboard::cuda::runtime {

// A kernel may hand out a variable's address. The driver cannot read the variables' names in a
// compressed fatbin, so it knows such an address only once the runtime has looked it up.
template <typename Call>
CUresult KnowingVariables(Call call) {
  const CUresult result = call();
  return result == CUDA_ERROR_INVALID_VALUE && LookUpVariables() ? call() : result;
}

struct Side {
  const void* start = nullptr;
  size_t pitch = 0;
  size_t slice_rows = 0;
  cudaPos corner = {};
};

inline Result ToDriversCopy(const Side& to, const Side& from, const cudaExtent& extent,
                            const cudaMemcpyKind& kind, CUDA_MEMCPY3D* copy) {
  // By cudaMemcpyKind: the target's, and the source's.
  constexpr CUmemorytype kHost = CU_MEMORYTYPE_HOST, kDevice = CU_MEMORYTYPE_DEVICE;
  constexpr CUmemorytype kTypes[][2] = {{kHost, kHost},
                                        {kDevice, kHost},
                                        {kHost, kDevice},
                                        {kDevice, kDevice},
                                        {CU_MEMORYTYPE_UNIFIED, CU_MEMORYTYPE_UNIFIED}};
  if (NumberOf(kind) < 0 || NumberOf(kind) > cudaMemcpyDefault)
    return cudaErrorInvalidMemcpyDirection;
  *copy = {.srcXInBytes = from.corner.x,
           .srcY = from.corner.y,
           .srcZ = from.corner.z,
           .srcMemoryType = kTypes[kind][1],
           .srcHost = from.start,
           .srcDevice = AddressOf(from.start),
           .srcPitch = from.pitch,
           .srcHeight = from.slice_rows,
           .dstXInBytes = to.corner.x,
           .dstY = to.corner.y,
           .dstZ = to.corner.z,
           .dstMemoryType = kTypes[kind][0],
           .dstHost = const_cast<void*>(to.start),
           .dstDevice = AddressOf(to.start),
           .dstPitch = to.pitch,
           .dstHeight = to.slice_rows,
           .WidthInBytes = extent.width,
           .Height = extent.height,
           .Depth = extent.depth};
  return cudaSuccess;
}

inline Result CheckPitches(const Side& to, const Side& from, const cudaExtent& extent) {
  if (const size_t pitch = std::min(to.pitch, from.pitch); pitch < extent.width) {
    if (extent.height > 1 || extent.depth > 1) return cudaErrorInvalidPitchValue;
    if (pitch != 0 && extent.height == 1) return cudaErrorInvalidValue;
  }
  return cudaSuccess;
}

template <typename Description>
Result ReadSides(const Description* box, Side* to, Side* from) {
  static Unsupported arrays("a copy to or from an array");
  if (box == nullptr) return cudaErrorInvalidValue;
  if (box->srcArray != nullptr || box->dstArray != nullptr) return arrays.Refuse();
  *to = {box->dstPtr.ptr, box->dstPtr.pitch, box->dstPtr.ysize, box->dstPos};
  *from = {box->srcPtr.ptr, box->srcPtr.pitch, box->srcPtr.ysize, box->srcPos};
  return cudaSuccess;
}

// `usual` is the copy's direction if its other side is host memory.
inline Result FindPartOfVariable(const void* symbol, size_t offset, size_t size,
                                 const cudaMemcpyKind& kind, cudaMemcpyKind usual, Side* part) {
  CUdeviceptr address = 0;
  size_t whole = 0;
  RETURN_IF_FAILED(FindVariable(symbol, &address, &whole));
  if (offset > whole || size > whole - offset) return cudaErrorInvalidValue;
  if (const int given = NumberOf(kind);
      given != usual && given != cudaMemcpyDeviceToDevice && given != cudaMemcpyDefault)
    return cudaErrorInvalidMemcpyDirection;
  *part = {reinterpret_cast<void*>(address + offset)};
  return cudaSuccess;
}

}  // namespace outboard::cuda::runtime

#endif  // OUTBOARD_CLIENT_CUDA_RUNTIME_COPIES_H_
