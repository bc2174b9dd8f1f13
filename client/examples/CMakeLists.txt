add_executable(outboard-example-c vector_add.c)
target_link_libraries(outboard-example-c PRIVATE outboard)
set_target_properties(outboard-example-c PROPERTIES C_EXTENSIONS OFF)
target_compile_options(outboard-example-c PRIVATE -Wpedantic)

add_executable(outboard-example-cpp vector_add.cc)
target_link_libraries(outboard-example-cpp PRIVATE outboard)

add_executable(outboard-example-service service.cc)
target_link_libraries(outboard-example-service PRIVATE outboard)

# Python stubs for stock gRPC clients: the package outboard.v1, under share/outboard/python.
find_program(OUTBOARD_GRPC_PYTHON_PLUGIN grpc_python_plugin REQUIRED)
set(stub_dir "${OUTBOARD_SHARE_DIR}/python")
set(protos)
set(stubs)
foreach(name command outboard types)
  list(APPEND protos "${PROJECT_SOURCE_DIR}/proto/outboard/v1/${name}.proto")
  foreach(suffix _pb2.py _pb2_grpc.py)
    list(APPEND stubs "${stub_dir}/outboard/v1/${name}${suffix}")
  endforeach()
endforeach()
add_custom_command(OUTPUT ${stubs}
  COMMAND protobuf::protoc "-I${PROJECT_SOURCE_DIR}/proto"
          "--plugin=protoc-gen-grpc=${OUTBOARD_GRPC_PYTHON_PLUGIN}"
          "--python_out=${stub_dir}" "--grpc_out=${stub_dir}" ${protos}
  DEPENDS ${protos}
  COMMENT "Generating the Python stubs"
  VERBATIM)
add_custom_target(outboard_python_stubs ALL DEPENDS ${stubs})
