# Finds nvcc and cuda.h of a CUDA Toolkit 13, passing over any other version. Nothing links to any
# library of the toolkit. deploy/setup runs this file as a script, to learn if it must install one.

cmake_minimum_required(VERSION 3.25)

# Sets `result` to the folder with the driver's headers that belong to `nvcc`, if they are 13's.
function(outboard_cuda_include result nvcc)
  set(${result} "" PARENT_SCOPE)
  file(REAL_PATH "${nvcc}" nvcc)
  cmake_path(GET nvcc PARENT_PATH bin)
  cmake_path(GET bin PARENT_PATH root)
  file(GLOB by_target "${root}/targets/*/include")
  foreach(folder "${root}/include" ${by_target})
    if(EXISTS "${folder}/cuda.h" AND EXISTS "${folder}/cudaTypedefs.h")
      file(STRINGS "${folder}/cuda.h" version REGEX "^#define CUDA_VERSION 13[0-9][0-9][0-9]")
      if(version)
        set(${result} "${folder}" PARENT_SCOPE)
        return()
      endif()
    endif()
  endforeach()
endfunction()

function(outboard_check_nvcc usable nvcc)
  execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE version ERROR_QUIET)
  outboard_cuda_include(include "${nvcc}")
  if(NOT version MATCHES "release 13\\." OR NOT include)
    set(${usable} FALSE PARENT_SCOPE)
  endif()
endfunction()

# The toolkit that an earlier run found may have been removed or replaced since.
if(OUTBOARD_NVCC)
  set(still_usable TRUE)
  outboard_check_nvcc(still_usable "${OUTBOARD_NVCC}")
  if(NOT still_usable)
    unset(OUTBOARD_NVCC CACHE)
  endif()
endif()

set(OUTBOARD_CUDA_ROOT "" CACHE PATH "The CUDA Toolkit's folder, if it is not in a usual place")
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH repository)
file(GLOB versioned_toolkits /usr/local/cuda-13*)
find_program(OUTBOARD_NVCC nvcc
  HINTS ${OUTBOARD_CUDA_ROOT} "${repository}/build/cuda" ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda ${versioned_toolkits}
  PATH_SUFFIXES bin
  VALIDATOR outboard_check_nvcc)
if(NOT OUTBOARD_NVCC)
  message(FATAL_ERROR "Found no CUDA Toolkit 13. Run deploy/setup, which puts NVIDIA's compiler "
                      "into build/cuda, or name a toolkit with -DOUTBOARD_CUDA_ROOT=FOLDER.")
endif()
if(CMAKE_SCRIPT_MODE_FILE)
  return()
endif()

outboard_cuda_include(OUTBOARD_CUDA_INCLUDE "${OUTBOARD_NVCC}")
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE "${OUTBOARD_CUDA_INCLUDE}")

# Code for Hopper, and PTX from which the driver makes code for any other GPU since Turing.
set(OUTBOARD_NVCC_FLAGS -std=c++20 "-gencode=arch=compute_75,code=compute_75"
  "-gencode=arch=compute_90,code=[sm_90,compute_90]")
