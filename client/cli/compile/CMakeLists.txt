add_library(outboard_compile STATIC compile.cc)
target_link_libraries(outboard_compile PUBLIC layer::cli absl::status PRIVATE absl::statusor absl::strings)
add_dependencies(outboard_compile outboard_cpu_headers)
