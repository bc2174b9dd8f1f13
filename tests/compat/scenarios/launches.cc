// Launches, and the attributes that bound them.

#include <array>
#include <cstring>

#include "tests/compat/scenarios/scenario.h"

namespace outboard::scenario {
namespace {

constexpr CUfunction_attribute kMaxDynamic = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

CUlaunchAttribute Cluster(unsigned blocks) {
  return {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value = {.clusterDim = {blocks, 1, 1}}};
}

CUresult LaunchWith(CUlaunchAttribute attribute, CUfunction function, unsigned grid,
                    CUdeviceptr out) {
  const CUlaunchConfig config = {grid, 1, 1, 1, 1, 1, 0, nullptr, &attribute, 1};
  void* values[] = {&out};
  return cuLaunchKernelEx(&config, function, values, nullptr);
}

SCENARIO(Launches) {
  const Setup setup;
  CUfunction count = setup["count"];
  CUdeviceptr counter = Upload({0});
  void* values[] = {&counter};
  CALL(cuLaunchKernel(count, 2, 3, 4, 5, 6, 7, 0, nullptr, values, nullptr));
  CALL(Launch(count, {0, 1}, nullptr, counter));
  CALL(Launch(count, {1, 0}, nullptr, counter));
  CALL(Launch(count, {1, 1025}, nullptr, counter));
  CALL(Launch(count, {0x80000000, 1}, nullptr, counter));
  CALL(cuLaunchKernel(count, 1, 65536, 1, 1, 1, 1, 0, nullptr, values, nullptr));
  CALL(cuLaunchKernel(count, 1, 1, 1, 1, 1, 65, 0, nullptr, values, nullptr));
  CALL(cuLaunchKernel(count, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  CALL(Launch(nullptr, {}, nullptr, counter));
  CALL(Launch(setup["bounded"], {1, 129}, nullptr, counter));
  CALL(Launch(setup["bounded"], {1, 128}, nullptr, counter));
  CALL(cuLaunchKernel(setup["nothing"], 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  CALL(cuLaunchKernelEx(nullptr, count, values, nullptr));
  CALL(LaunchWith({.id = CU_LAUNCH_ATTRIBUTE_IGNORE}, count, 1, counter));
  CALL(LaunchWith({.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, .value = {.priority = -1}}, count, 1,
                  counter));
  CALL(LaunchWith({.id = CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY,
                   .value = {.syncPolicy = CU_SYNC_POLICY_SPIN}},
                  count, 1, counter));
  SHOW(Download(counter));
}

SCENARIO(PackedArguments) {
  const Setup setup;
  struct {
    char letter = 1;
    double real = 20;
    int16_t small = 300;
    CUdeviceptr sum = Upload({0, 0});
    uint64_t more = 0;
  } packed;
  size_t size = 32;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   CU_LAUNCH_PARAM_END};
  void* values[] = {&packed.letter, &packed.real, &packed.small, &packed.sum};
  const auto launch = [&](void** list, void** buffer) {
    return cuLaunchKernel(setup["mixed"], 1, 1, 1, 1, 1, 1, 0, nullptr, list, buffer);
  };
  double sum = 0;
  CALL(launch(nullptr, extra));
  CALL(cuMemcpyDtoH(&sum, packed.sum, sizeof sum));
  SHOW(sum);
  CALL(launch(values, extra));
  size = 40;
  CALL(launch(nullptr, extra));
  extra[2] = PointerTo(77);
  CALL(launch(nullptr, extra));
  extra[2] = CU_LAUNCH_PARAM_END;
  CALL(launch(nullptr, extra));
}

SCENARIO(FunctionAttributes) {
  const Setup setup;
  CUfunction share = setup["share"];
  const CUdeviceptr out = Upload({0});
  int value = 0;
  CALL(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_MAX, share));
  CALL(cuFuncGetAttribute(nullptr, kMaxDynamic, share));
  CALL(cuFuncGetAttribute(&value, kMaxDynamic, nullptr));
  CALL(cuFuncGetAttribute(&value, kMaxDynamic, share));
  SHOW(value);
  CALL(Launch(share, {1, 32, 65536}, nullptr, out, 16384));
  CALL(cuFuncSetAttribute(share, kMaxDynamic, 1 << 20));
  CALL(cuFuncSetAttribute(share, kMaxDynamic, -1));
  CALL(cuFuncSetAttribute(share, CU_FUNC_ATTRIBUTE_NUM_REGS, 8));
  CALL(cuFuncSetAttribute(share, kMaxDynamic, 65536));
  CALL(Launch(share, {1, 32, 65536}, nullptr, out, 16384));
  SHOW(Download(out));
  CALL(cuFuncSetAttribute(share, kMaxDynamic, 1024));
  CALL(Launch(share, {1, 32, 2048}, nullptr, out, 512));
  CALL(cuFuncSetCacheConfig(share, CU_FUNC_CACHE_PREFER_L1));
  CALL(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, share));
  SHOW(value);
  CALL(cuFuncSetAttribute(share, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 101));
  CALL(cuFuncSetAttribute(share, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 50));
  CALL(cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, share));
  SHOW(value);

  if (!GoOnWithGpu()) return;
  for (const char* name : {"bounded", "hungry", "own_cluster", "fetch_tile"}) {
    Words all;
    for (int attribute = 0; attribute < CU_FUNC_ATTRIBUTE_MAX; ++attribute) {
      MUST(cuFuncGetAttribute(&value, static_cast<CUfunction_attribute>(attribute), setup[name]));
      all.push_back(value);
    }
    Report(name, Text(all));
  }
  CALL(Launch(setup["hungry"], {1, 1024}, nullptr, Upload(Words(120))));
  CALL(Launch(setup["hungry"], {1, 1025}, nullptr, Upload(Words(120))));
}

SCENARIO(Occupancy) {
  const Setup setup;
  CUfunction share = setup["share"];
  int blocks = 0, threads = 0;
  size_t bytes = 0;
  CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, share, 0, 0));
  CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(nullptr, share, 32, 0));
  CALL(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, share, 32, 0, 8));
  CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, share, 32, 60000));
  SHOW(blocks);
  CALL(cuOccupancyMaxPotentialBlockSize(&blocks, &threads, setup["bounded"], nullptr, 0, 0));
  SHOW(threads);
  CALL(cuOccupancyMaxPotentialBlockSize(&blocks, &threads, share, nullptr, 0, -1));

  if (!GoOnWithGpu()) return;
  const auto answer = [&](CUresult result) {
    return Words{result, static_cast<uint32_t>(blocks), static_cast<uint32_t>(threads)};
  };
  MUST(cuFuncSetAttribute(share, kMaxDynamic, 100000));
  for (CUfunction function : {share, setup["hungry"]}) {
    for (const int limit : {0, 20, 100, 700, 5000}) {
      SHOW(answer(
          cuOccupancyMaxPotentialBlockSize(&blocks, &threads, function, nullptr, 20000, limit)));
      SHOW(answer(cuOccupancyMaxPotentialBlockSize(
          &blocks, &threads, function, [](int size) { return size_t{200} * size; }, 0, limit)));
    }
    SHOW(answer(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, 96, 60000)));
    SHOW(answer(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, 1024, 0)));
  }
  CALL(cuOccupancyAvailableDynamicSMemPerBlock(&bytes, share, 4, 128));
  SHOW(bytes);
  CUlaunchAttribute cluster = Cluster(4);
  const CUlaunchConfig config = {16, 1, 1, 128, 1, 1, 0, nullptr, &cluster, 1};
  SHOW(answer(cuOccupancyMaxActiveClusters(&blocks, setup["any_cluster"], &config)));
  SHOW(answer(cuOccupancyMaxPotentialClusterSize(&blocks, setup["any_cluster"], &config)));
}

SCENARIO(ClustersAndCooperation) {
  const Setup setup;
  if (!GoOnWithGpu()) return;
  CUfunction any = setup["any_cluster"], own = setup["own_cluster"];
  CUdeviceptr out = Upload(Words(32));
  CALL(LaunchWith(Cluster(4), any, 8, out));
  SHOW(Download(out, 9));
  CALL(LaunchWith(Cluster(4), any, 6, out));
  CALL(LaunchWith(Cluster(0), any, 8, out));
  CALL(LaunchWith(Cluster(16), any, 16, out));
  CALL(cuFuncSetAttribute(any, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  CALL(LaunchWith(Cluster(16), any, 16, out));
  CALL(LaunchWith(Cluster(32), any, 32, out));
  CALL(Launch(own, {3}, nullptr, out));
  CALL(LaunchWith(Cluster(4), own, 4, out));
  CALL(Launch(own, {2}, nullptr, out));
  SHOW(Download(out, 3));
  CALL(LaunchWith({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                   .value = {.programmaticStreamSerializationAllowed = 1}},
                  any, 1, out));
  CALL(LaunchWith({.id = CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING}, any, 1, out));

  int multiprocessors = 0;
  MUST(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  void* values[] = {&out};
  CALL(cuLaunchCooperativeKernel(setup["count"], 2 * multiprocessors, 1, 1, 1024, 1, 1, 0, nullptr,
                                 values));
  CALL(cuLaunchCooperativeKernel(setup["count"], 2 * multiprocessors + 1, 1, 1, 1024, 1, 1, 0,
                                 nullptr, values));
  CALL(LaunchWith({.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = 1}},
                  setup["count"], 60000, out));
  SHOW(Download(out));
}

SCENARIO(TensorMaps) {
  const Setup setup;
  if (!GoOnWithGpu()) return;
  const CUdeviceptr tensor = Upload(Counting(4096)), out = Upload(Words(32));
  const cuuint64_t sizes[] = {32, 16, 2}, strides[] = {128, 2048};
  const cuuint32_t box[] = {8, 4}, steps[] = {1, 1, 1};
  const int corner[] = {0};
  CUtensorMap map = {};
  const auto encode = [&](CUdeviceptr address, cuuint32_t rank) {
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, rank, PointerTo(address),
                                  sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                  CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CALL(encode(tensor + 4, 2));
  CALL(encode(tensor, 0));
  CALL(encode(tensor, 6));
  for (const CUdeviceptr address : {tensor, tensor + 1024, tensor}) {
    CALL(encode(address, 2));
    CALL(Launch(setup["fetch_tile"], {}, nullptr, map, 8, 2, out));
    SHOW(Download(out, 10));
  }
  CALL(cuTensorMapReplaceAddress(&map, PointerTo(tensor + 4096)));
  CALL(Launch(setup["fetch_tile"], {}, nullptr, map, 0, 0, out));
  SHOW(Download(out, 10));
  CALL(cuTensorMapEncodeIm2col(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 3, PointerTo(tensor), sizes,
                               strides, corner, corner, 8, 4, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                               CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  Words rest(30);
  std::memcpy(rest.data(), &map.opaque[1], sizeof map - 8);
  SHOW(rest);
}

// What kernels print comes out at the next wait.
SCENARIO(Printing) {
  const Setup setup;
  CUstream stream = NewStream();
  CUevent event = NewEvent();
  const CUdeviceptr word = Upload({0});
  CUfunction greet = setup["greet"];
  MUST(Launch(greet, {}, stream, 1));
  CALL(cuStreamSynchronize(stream));
  MUST(Launch(greet, {}, stream, 2));
  CALL(cuCtxSynchronize());
  MUST(Launch(greet, {}, nullptr, 3));
  SHOW(Download(word));
  MUST(Launch(greet, {}, stream, 4));
  MUST(cuEventRecord(event, stream));
  CALL(cuEventSynchronize(event));
  MUST(Launch(greet, {}, stream, 5));
  CALL(cuDevicePrimaryCtxReset(0));
}

}  // namespace
}  // namespace outboard::scenario
