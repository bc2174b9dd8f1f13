// A device's properties.

#include "cudart_api.inc.h"

namespace outboard::cuda::runtime {

// Note: The fields of features that the library lacks are 0.
Result api::GetDeviceProperties(cudaDeviceProp* all, int device) {
  RETURN_IF_FAILED(Answer(all, cudaDeviceProp{}));
  RETURN_IF_FAILED(cuDeviceGetName(all->name, sizeof all->name, device));
  RETURN_IF_FAILED(cuDeviceGetUuid(&all->uuid, device));
  CUresult result = cuDeviceTotalMem(&all->totalGlobalMem, device);
  const auto get = [&](auto& field, CUdevice_attribute which) {
    int value = 0;
    if (result == CUDA_SUCCESS) result = cuDeviceGetAttribute(&value, which, device);
    field = value;
  };
  get(all->sharedMemPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  get(all->regsPerBlock, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
  get(all->warpSize, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  get(all->memPitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH);
  get(all->maxThreadsPerBlock, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  get(all->maxThreadsDim[0], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X);
  get(all->maxThreadsDim[1], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y);
  get(all->maxThreadsDim[2], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z);
  get(all->maxGridSize[0], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
  get(all->maxGridSize[1], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
  get(all->maxGridSize[2], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
  get(all->totalConstMem, CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY);
  get(all->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  get(all->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  get(all->textureAlignment, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
  get(all->texturePitchAlignment, CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT);
  get(all->multiProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  get(all->integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED);
  get(all->canMapHostMemory, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY);
  get(all->surfaceAlignment, CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT);
  get(all->concurrentKernels, CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS);
  get(all->ECCEnabled, CU_DEVICE_ATTRIBUTE_ECC_ENABLED);
  get(all->pciBusID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
  get(all->pciDeviceID, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
  get(all->pciDomainID, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID);
  get(all->tccDriver, CU_DEVICE_ATTRIBUTE_TCC_DRIVER);
  get(all->asyncEngineCount, CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT);
  get(all->unifiedAddressing, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
  get(all->memoryBusWidth, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  get(all->l2CacheSize, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  get(all->maxThreadsPerMultiProcessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  get(all->globalL1CacheSupported, CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED);
  get(all->localL1CacheSupported, CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED);
  get(all->sharedMemPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  get(all->regsPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  get(all->isMultiGpuBoard, CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD);
  get(all->multiGpuBoardGroupID, CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD_GROUP_ID);
  get(all->hostNativeAtomicSupported, CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED);
  get(all->computePreemptionSupported, CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED);
  get(all->cooperativeLaunch, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
  get(all->sharedMemPerBlockOptin, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  get(all->maxBlocksPerMultiProcessor, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
  get(all->reservedSharedMemPerBlock, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
  get(all->hostRegisterSupported, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED);
  get(all->memoryPoolsSupported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
  get(all->gpuDirectRDMAWritesOrdering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
  get(all->clusterLaunch, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
  get(all->deviceNumaConfig, CU_DEVICE_ATTRIBUTE_NUMA_CONFIG);
  get(all->deviceNumaId, CU_DEVICE_ATTRIBUTE_NUMA_ID);
  get(all->mpsEnabled, CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
  get(all->hostNumaId, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID);
  get(all->gpuPciDeviceID, CU_DEVICE_ATTRIBUTE_GPU_PCI_DEVICE_ID);
  get(all->gpuPciSubsystemID, CU_DEVICE_ATTRIBUTE_GPU_PCI_SUBSYSTEM_ID);
  return result;
}

}  // namespace outboard::cuda::runtime
