# Finds cuda.h and nvcc. Nothing links to any library of the toolkit.

set(OUTBOARD_CUDA_ROOT "" CACHE PATH "The CUDA Toolkit's folder, if it is not in a usual place")
find_program(OUTBOARD_NVCC nvcc
  HINTS "${OUTBOARD_CUDA_ROOT}" ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda
  PATH_SUFFIXES bin
  REQUIRED)
file(REAL_PATH "${OUTBOARD_NVCC}" nvcc)
cmake_path(GET nvcc PARENT_PATH nvcc_folder)
find_path(OUTBOARD_CUDA_INCLUDE cudaTypedefs.h HINTS "${nvcc_folder}/../include" REQUIRED)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE "${OUTBOARD_CUDA_INCLUDE}")
