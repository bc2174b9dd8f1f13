// Memory in stream order, and its pools.

#include "cudart_api.inc.h"

namespace outboard::cuda::runtime {

Result api::MallocAsync(void** pointer, size_t size, cudaStream_t stream) {
  return cuMemAllocAsync(As<CUdeviceptr*>(pointer), size, stream);
}

Result api::MallocFromPoolAsync(void** pointer, size_t size, cudaMemPool_t pool,
                                cudaStream_t stream) {
  return cuMemAllocFromPoolAsync(As<CUdeviceptr*>(pointer), size, pool, stream);
}

Result api::FreeAsync(void* pointer, cudaStream_t stream) {
  return cuMemFreeAsync(AddressOf(pointer), stream);
}

Result api::MemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return cuMemPoolCreate(pool, As<const CUmemPoolProps*>(properties));
}

Result api::MemPoolDestroy(cudaMemPool_t pool) { return cuMemPoolDestroy(pool); }

Result api::MemPoolTrimTo(cudaMemPool_t pool, size_t size) { return cuMemPoolTrimTo(pool, size); }

Result api::MemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  return cuMemPoolGetAttribute(pool, As<CUmemPool_attribute>(which), value);
}

Result api::MemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  return cuMemPoolSetAttribute(pool, As<CUmemPool_attribute>(which), value);
}

Result api::MemPoolGetAccess(cudaMemAccessFlags* flags, cudaMemPool_t pool,
                             cudaMemLocation* location) {
  return cuMemPoolGetAccess(As<CUmemAccess_flags*>(flags), pool, As<CUmemLocation*>(location));
}

Result api::DeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return cuDeviceGetDefaultMemPool(pool, device);
}

Result api::DeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return cuDeviceGetMemPool(pool, device);
}

Result api::DeviceSetMemPool(int device, cudaMemPool_t pool) {
  return cuDeviceSetMemPool(device, pool);
}

Result api::MemGetDefaultMemPool(cudaMemPool_t* pool, cudaMemLocation* location,
                                 cudaMemAllocationType type) {
  return cuMemGetDefaultMemPool(pool, As<CUmemLocation*>(location), As<CUmemAllocationType>(type));
}

Result api::MemGetMemPool(cudaMemPool_t* pool, cudaMemLocation* location,
                          cudaMemAllocationType type) {
  return cuMemGetMemPool(pool, As<CUmemLocation*>(location), As<CUmemAllocationType>(type));
}

Result api::MemSetMemPool(cudaMemLocation* location, cudaMemAllocationType type,
                          cudaMemPool_t pool) {
  return cuMemSetMemPool(As<CUmemLocation*>(location), As<CUmemAllocationType>(type), pool);
}

}  // namespace outboard::cuda::runtime
