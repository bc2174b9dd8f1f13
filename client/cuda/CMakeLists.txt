find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

file(GLOB generator CONFIGURE_DEPENDS *.py common/supplement.h */names.txt)
file(GLOB api_sources CONFIGURE_DEPENDS driver/api/*_api.cc runtime/*_api.cc)

# The layers of driver/, from the bottom up:
#   base     Results and messages, handle tables, and the reclaimer.
#   device   The server, its visible devices, and their window of addresses.
#   session  A context's session, its losses, kernel output, and the tables that end with it.
#   stream   Streams and events, the legacy stream's order, host tasks, captures and graphs.
#   memory   The allocator, pools, the map of addresses, and the program's own memory.
#   context  Contexts, which join the parts so far, and each thread's current one.
#   code     Modules, functions, libraries and JIT options.
#   copy     Copies and fills between any kinds of memory.
#   graph    What each kind of node does, and executable graphs.
#   api      The functions of cuda.h, and what each of them goes through.
set(driver_layers base device session stream memory context code copy graph api)

# Both libraries may include these folders. common/ has what they share.
set(shared_folders client/cuda/common proto/base proto/image)
outboard_view(cudart client/cuda/runtime ${shared_folders})

# Starts one library of outboard_add_drop_ins, whose variables it reads. The interface target
# PREFIX_NAME_settings has what all of the library's sources are compiled with.
function(outboard_add_drop_in name version folder)
  set(target ${prefix}_${name})
  add_library(${target}_settings INTERFACE)
  add_dependencies(${target}_settings ${prefix}_drop_in_exports)
  target_include_directories(${target}_settings INTERFACE "${code}")
  target_include_directories(${target}_settings SYSTEM INTERFACE "${headers}")

  add_library(${target} SHARED common/print.cc "${code}/${name}_exports.inc.cc")
  set_source_files_properties("${code}/${name}_exports.inc.cc" PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON)
  set(exports "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map")
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${exports},-z,nodelete,-z,defs,-Bsymbolic")
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY "${output}"
    INSTALL_RPATH "$ORIGIN;$ORIGIN/.."
    LINK_DEPENDS "${exports}")
endfunction()

# Defines PREFIX_cuda and PREFIX_cudart, from a toolkit's `headers`. Their generated code goes into
# the folder `code`, and the libraries into `output`.
function(outboard_add_drop_ins prefix headers code output)
  set(generated cuda_api.inc.h cuda_exports.inc.cc cudart_api.inc.h cudart_exports.inc.cc)
  list(TRANSFORM generated PREPEND "${code}/")
  add_custom_command(OUTPUT ${generated}
    COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/generate.py" code
            "${headers}" "${CMAKE_CXX_COMPILER}" "${code}"
    DEPENDS ${generator} ${api_sources} "${headers}/cuda.h"
    COMMENT "Deriving the drop-in libraries' exports"
    VERBATIM)
  add_custom_target(${prefix}_drop_in_exports DEPENDS ${generated})

  outboard_add_drop_in(cuda 1 driver)
  target_sources(${prefix}_cuda PRIVATE common/per_process.cc)
  # With this, cuda.h declares each function under all of its names, and renames none.
  target_compile_definitions(${prefix}_cuda_settings INTERFACE __CUDA_API_VERSION_INTERNAL)
  outboard_add_layers(${prefix}_cuda
    ROOT client/cuda/driver
    LAYERS ${driver_layers}
    USES ${shared_folders} client/cuda/loader
    LIBRARIES ${prefix}_cuda_settings outboard)
  target_link_libraries(${prefix}_cuda PRIVATE $<LINK_ONLY:outboard_ipc>)

  outboard_add_drop_in(cudart 13 runtime)
  file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cc)
  target_sources(${prefix}_cudart PRIVATE ${runtime_sources})
  set_target_properties(${prefix}_cudart PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${prefix}_cudart_settings INTERFACE CUDA_ENABLE_DEPRECATED)
  target_link_libraries(${prefix}_cudart PRIVATE
    view::cudart ${prefix}_cudart_settings ${prefix}_cuda absl::statusor $<LINK_ONLY:outboard_ipc>)
endfunction()

# The vectorizer would load the launch's options as one wide word just after they were stored one by
# one, and that stalls. A source with its own options stays out of its layer's unity build.
set_source_files_properties(driver/api/launch_api.cc PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)

# They have a folder of their own: in lib/, the worker would find ours ahead of the driver.
outboard_add_drop_ins(outboard "${OUTBOARD_CUDA_INCLUDE}" "${CMAKE_CURRENT_BINARY_DIR}"
  "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/outboard")

add_subdirectory(loader)
add_subdirectory(nvml)
add_subdirectory(libraries)

# What `outboard exec --check` compares a program's imports with.
set(unsupported "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/outboard/unsupported.txt")
get_property(exports GLOBAL PROPERTY outboard_forwarded_exports)
foreach(file IN ITEMS cuda_exports.inc.cc cudart_exports.inc.cc nvml/refusals.inc.c)
  list(APPEND exports "${CMAKE_CURRENT_BINARY_DIR}/${file}")
endforeach()
add_custom_command(OUTPUT "${unsupported}"
  COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/list_unsupported.py"
          "${unsupported}" ${exports}
  DEPENDS list_unsupported.py ${exports}
  COMMENT "Listing the functions that are not supported"
  VERBATIM)
add_custom_target(outboard_unsupported DEPENDS "${unsupported}")
add_dependencies(outboard_unsupported outboard_drop_in_exports outboard_library_code)
add_dependencies(outboard_cudart outboard_unsupported)

# tests/toolkits puts the headers of other toolkits there, and asks for this target.
add_custom_target(other_drop_ins)
file(GLOB toolkits CONFIGURE_DEPENDS "${PROJECT_BINARY_DIR}/toolkits/13.*")
file(STRINGS "${OUTBOARD_CUDA_INCLUDE}/cuda.h" own_version REGEX "^#define CUDA_VERSION ")
foreach(toolkit IN LISTS toolkits)
  file(STRINGS "${toolkit}/include/cuda.h" version REGEX "^#define CUDA_VERSION ")
  if(version STREQUAL own_version)
    continue()
  endif()
  cmake_path(GET toolkit FILENAME release)
  outboard_add_drop_ins(for_${release} "${toolkit}/include" "${toolkit}" "${toolkit}/drop-ins")
  add_dependencies(other_drop_ins for_${release}_cuda for_${release}_cudart)
  list(TRANSFORM driver_layers PREPEND for_${release}_cuda_ OUTPUT_VARIABLE layers)
  foreach(target for_${release}_cuda for_${release}_cudart ${layers})
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endforeach()
