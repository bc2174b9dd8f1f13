find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

file(GLOB generator CONFIGURE_DEPENDS *.py)
file(GLOB api_sources CONFIGURE_DEPENDS */*_api.cc)
set(generated cuda_api.inc.h cuda_exports.inc.cc cudart_api.inc.h cudart_exports.inc.cc)
add_custom_command(OUTPUT ${generated}
  COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/generate.py" code
          "${OUTBOARD_CUDA_INCLUDE}" "${CMAKE_CXX_COMPILER}" "${CMAKE_CURRENT_BINARY_DIR}"
  DEPENDS ${generator} ${api_sources} "${OUTBOARD_CUDA_INCLUDE}/cuda.h"
  COMMENT "Deriving the drop-in libraries' exports"
  VERBATIM)
add_custom_target(outboard_drop_in_exports DEPENDS ${generated})

# They have a folder of their own: in lib/, the worker would find ours ahead of the driver.
function(outboard_add_drop_in name version folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(outboard_${name} SHARED ${sources} print.cc ${name}_api.inc.h ${name}_exports.inc.cc)
  add_dependencies(outboard_${name} outboard_drop_in_exports)
  target_include_directories(outboard_${name} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(outboard_${name} PRIVATE layer::cuda cuda_headers)
  set(exports "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/exports.map")
  target_link_options(outboard_${name} PRIVATE
    "LINKER:--version-script=${exports},-z,nodelete,-z,defs,-Bsymbolic")
  set_target_properties(outboard_${name} PROPERTIES
    OUTPUT_NAME ${name}
    SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/outboard"
    INSTALL_RPATH "$ORIGIN;$ORIGIN/.."
    LINK_DEPENDS "${exports}")
endfunction()

outboard_add_drop_in(cuda 1 driver)
# With this, cuda.h declares each function under all of its names, and renames none.
target_compile_definitions(outboard_cuda PRIVATE __CUDA_API_VERSION_INTERNAL)
target_link_libraries(outboard_cuda PRIVATE outboard $<LINK_ONLY:outboard_ipc>)

# A wide load of fields that the caller has just stored one by one stalls.
set_source_files_properties(driver/launch_api.cc PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)

outboard_add_drop_in(cudart 13 runtime)
target_compile_definitions(outboard_cudart PRIVATE CUDA_ENABLE_DEPRECATED)
target_link_libraries(outboard_cudart PRIVATE outboard_cuda absl::statusor $<LINK_ONLY:outboard_ipc>)
