// The operation of a kernel node.

#ifndef OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_KERNEL_LAUNCH_H_
#define OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_KERNEL_LAUNCH_H_

#include <cuda.h>

#include <map>
#include <string>

#include "client/cuda/driver/code/module.h"
#include "client/cuda/driver/stream/graph.h"
#include "client/cuda/driver/stream/operation.h"
#include "outboard/outboard.h"

namespace outboard::cuda {

struct KernelLaunch {
  outboard_launch_options options = {.struct_size = sizeof options};
  std::map<int, CUlaunchAttributeValue> hints;  // They are kept only for the program to read.
  std::string arguments;                        // Each is at its parameter's offset.
};

// Checks a launch, and copies its arguments. `handle` is the program's name for the function.
CUresult DescribeLaunch(CUfunction handle, Function& function, KernelLaunch launch, void** values,
                        void** extra, Operation& operation);

// The same for a node's parameters. The launch keeps the attributes of `before`, if that is given.
CUresult DescribeKernelNode(const CUDA_KERNEL_NODE_PARAMS_v3& given, const Operation* before,
                            Operation& operation);

// These fail for a node that holds no kernel of the program's.
CUresult ReadKernelNode(Node& node, CUDA_KERNEL_NODE_PARAMS_v3* parameters);
CUresult GetKernelAttribute(const Node& node, const CUlaunchAttributeID& id,
                            CUlaunchAttributeValue* value);
CUresult SetKernelAttribute(Node& node, const CUlaunchAttribute& attribute);
CUresult CopyKernelAttributes(Node& to, const Node& from);

}  // namespace outboard::cuda

#endif  // OUTBOARD_CLIENT_CUDA_DRIVER_GRAPH_KERNEL_LAUNCH_H_
