// Tells NVIDIA's own libraries from the user's. Some of them, such as NCCL, contain the static
// runtime and have a symbol table.

#ifndef OUTBOARD_CLIENT_CUDA_LOADER_NVIDIA_LIBRARIES_H_
#define OUTBOARD_CLIENT_CUDA_LOADER_NVIDIA_LIBRARIES_H_

#include <string_view>

#include "client/cuda/loader/elf_file.h"

namespace outboard::cuda::loader {

// Gives the product that a library belongs to, such as "cuFFT", by its soname or its file's name.
// It gives null for any other file, and for NVIDIA's compilers, which need no driver.
const char* NvidiaProductOf(const ElfFile& file, std::string_view path);

}  // namespace outboard::cuda::loader

#endif  // OUTBOARD_CLIENT_CUDA_LOADER_NVIDIA_LIBRARIES_H_
