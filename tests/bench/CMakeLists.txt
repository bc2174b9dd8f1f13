# outboard-bench, and the programs that it starts to run the workloads.

find_package(nlohmann_json REQUIRED)

add_library(bench_workloads STATIC
  crowd.cc full_card.cc holdings.cc idle.cc launches.cc memory.cc plan.cc processes.cc recovery.cc
  sampling.cc sequence.cc side.cc solver.cc steps.cc workloads.cc)
target_link_libraries(bench_workloads PUBLIC view::tests outboard_ipc absl::cleanup)

add_library(bench_driver_backend STATIC driver_backend.cc)
target_link_libraries(bench_driver_backend PUBLIC bench_workloads cuda_headers ${CMAKE_DL_LIBS})

add_executable(outboard-bench-native native_side.cc)
target_link_libraries(outboard-bench-native PRIVATE bench_driver_backend)

add_executable(outboard-bench-drop-in drop_in_side.cc)
target_link_libraries(outboard-bench-drop-in PRIVATE bench_driver_backend outboard::client)

add_executable(outboard-bench-client client_side.cc)
target_link_libraries(outboard-bench-client PRIVATE bench_workloads outboard::client)

# It has no path to the runtime that it is linked with, so it gets whichever the loader finds.
add_custom_command(OUTPUT nvcc_side.o
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} "${OUTBOARD_NVCC}" -c -O2 ${OUTBOARD_NVCC_FLAGS}
          "-I${PROJECT_SOURCE_DIR}"
          "${CMAKE_CURRENT_SOURCE_DIR}/nvcc_side.cu" -o nvcc_side.o
  DEPENDS nvcc_side.cu poisson.h "${PROJECT_SOURCE_DIR}/kernels/poisson.cu"
  VERBATIM)
add_executable(outboard-bench-nvcc "${CMAKE_CURRENT_BINARY_DIR}/nvcc_side.o")
set_target_properties(outboard-bench-nvcc PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(outboard-bench-nvcc PRIVATE outboard_cudart)

foreach(script IN ITEMS pytorch_bench.py pytorch_side.py)
  configure_file(${script} "${OUTBOARD_SHARE_DIR}/bench/${script}" COPYONLY)
endforeach()

add_executable(outboard-bench main.cc mps.cc pytorch.cc report.cc sharing.cc)
target_link_libraries(outboard-bench PRIVATE
  bench_workloads cuda_headers outboard::client nlohmann_json::nlohmann_json)
add_dependencies(outboard-bench outboard-bench-native outboard-bench-client outboard-bench-drop-in
  outboard-bench-nvcc outboard_cuda bench_kernels bench_global_kernels bench_stamp_kernels
  poisson_kernels steps_kernels)
