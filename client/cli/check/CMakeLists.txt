# It is part of outboard-cli. It judges files with the loader module's own code, so that the two agree.
outboard_view(check client/cli client/cuda/loader proto/base)
set(loader "${PROJECT_SOURCE_DIR}/client/cuda/loader")
add_library(outboard_check STATIC
  check.cc loaded_files.cc needs.cc runtime_calls.cc
  "${loader}/elf_file.cc" "${loader}/nvidia_libraries.cc" "${loader}/static_runtime.cc")
target_link_libraries(outboard_check PRIVATE
  view::check outboard outboard_compile absl::statusor absl::strings ${CMAKE_DL_LIBS})
