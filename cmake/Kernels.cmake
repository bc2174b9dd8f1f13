# Builds CUDA C++ into modules for both drivers.

include_guard(GLOBAL)

# outboard_add_kernels(NAME SOURCE DIR) defines the target NAME_kernels, which makes
# DIR/NAME.cpu.so for the CPU driver and DIR/NAME.fatbin for GPUs.
function(outboard_add_kernels name source dir)
  cmake_path(ABSOLUTE_PATH source)
  file(MAKE_DIRECTORY "${dir}")
  file(GLOB cpu_headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/kernels/cpu/*.h")

  # Only the part of the command that compiles is a reason to build the module again.
  add_custom_command(OUTPUT "${dir}/${name}.cpu.so"
    COMMAND outboard-cli compile "${source}" -o "${dir}/${name}.cpu.so" --target cpu
    DEPENDS "${source}" ${cpu_headers} outboard_compile outboard_cpu_headers
    COMMENT "Building ${name}.cpu.so"
    VERBATIM)

  add_custom_command(OUTPUT "${dir}/${name}.fatbin"
    COMMAND "${OUTBOARD_NVCC}" --fatbin ${OUTBOARD_NVCC_FLAGS}
            -o "${dir}/${name}.fatbin" "${source}"
    DEPENDS "${source}"
    COMMENT "Building ${name}.fatbin"
    VERBATIM)

  add_custom_target(${name}_kernels ALL DEPENDS "${dir}/${name}.cpu.so" "${dir}/${name}.fatbin")
endfunction()
