find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

file(GLOB sources CONFIGURE_DEPENDS driver/*.cc)
file(GLOB api_sources CONFIGURE_DEPENDS driver/*_api.cc)
set(generated "${CMAKE_CURRENT_BINARY_DIR}/cuda_api.inc.h"
              "${CMAKE_CURRENT_BINARY_DIR}/cuda_exports.inc.cc")
add_custom_command(OUTPUT ${generated}
  COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/generate.py" code
          "${OUTBOARD_CUDA_INCLUDE}" "${CMAKE_CXX_COMPILER}" "${CMAKE_CURRENT_BINARY_DIR}"
  DEPENDS generate.py ${api_sources} "${OUTBOARD_CUDA_INCLUDE}/cuda.h"
  COMMENT "Deriving the drop-in driver's exports"
  VERBATIM)

add_library(outboard_cuda SHARED ${sources} ${generated})
target_include_directories(outboard_cuda PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
# With this, cuda.h declares each function under all of its names, and renames none.
target_compile_definitions(outboard_cuda PRIVATE __CUDA_API_VERSION_INTERNAL)
target_link_libraries(outboard_cuda PRIVATE
  layer::cuda outboard cuda_headers absl::inlined_vector $<LINK_ONLY:outboard_ipc>)

# It has a folder of its own: in lib/, the worker would find it ahead of the driver.
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/driver/exports.map")
target_link_options(outboard_cuda PRIVATE
  "LINKER:--version-script=${exports},-z,nodelete,-z,defs,-Bsymbolic")
set_target_properties(outboard_cuda PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/outboard"
  INSTALL_RPATH "$ORIGIN/.."
  LINK_DEPENDS "${exports}")
