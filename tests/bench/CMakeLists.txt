# outboard-bench, and the programs that it starts to run the workloads.

find_package(nlohmann_json REQUIRED)

add_library(bench_services STATIC output.cc plan.cc sampling.cc services.cc)
target_link_libraries(bench_services PUBLIC view::tests outboard_ipc)

add_library(bench_workloads STATIC
  crowd.cc full_card.cc holdings.cc idle.cc launches.cc memory.cc processes.cc recovery.cc
  sequence.cc side.cc solver.cc steps.cc workloads.cc)
target_link_libraries(bench_workloads PUBLIC bench_services absl::cleanup)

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

# One program with three kinds of fatbin. It finds its runtime as outboard-bench-nvcc does.
add_library(bench_runtime_side OBJECT runtime_side.cc)
target_link_libraries(bench_runtime_side PUBLIC bench_services cuda_headers)
set(card_flags ${OUTBOARD_NVCC_FLAGS} --no-compress)
set(compressed_flags ${OUTBOARD_NVCC_FLAGS} -Xfatbin=-compress-all)
set(ptx_flags -std=c++20 -gencode=arch=compute_75,code=compute_75)
foreach(build IN ITEMS card compressed ptx)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/runtime_launch_${build}.o")
  add_custom_command(OUTPUT "${object}"
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} "${OUTBOARD_NVCC}" -c -O2 ${${build}_flags}
            "-I${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}/runtime_launch.cu" -o "${object}"
    DEPENDS runtime_launch.cu runtime_launch.h "${PROJECT_SOURCE_DIR}/kernels/bench_services.cu"
    VERBATIM)
  add_executable(outboard-bench-services-${build} "${object}")
  target_link_libraries(outboard-bench-services-${build} PRIVATE bench_runtime_side outboard_cudart)
endforeach()

foreach(script IN ITEMS pytorch_bench.py pytorch_side.py)
  configure_file(${script} "${OUTBOARD_SHARE_DIR}/bench/${script}" COPYONLY)
endforeach()

add_executable(outboard-bench main.cc mps.cc pytorch.cc report.cc sharing.cc)
target_link_libraries(outboard-bench PRIVATE
  bench_workloads cuda_headers outboard::client nlohmann_json::nlohmann_json)
add_dependencies(outboard-bench outboard-bench-native outboard-bench-client outboard-bench-drop-in
  outboard-bench-nvcc outboard-bench-services-card outboard-bench-services-compressed
  outboard-bench-services-ptx outboard_cuda bench_kernels bench_global_kernels
  bench_services_kernels bench_stamp_kernels poisson_kernels steps_kernels)
