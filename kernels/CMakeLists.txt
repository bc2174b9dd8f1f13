include(Kernels)

# `outboard compile --target cpu` finds these beside itself.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/cpu" cpu/*.h)
set(copies)
foreach(header IN LISTS headers)
  set(copy "${OUTBOARD_SHARE_DIR}/include/kernels/cpu/${header}")
  add_custom_command(OUTPUT "${copy}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_CURRENT_SOURCE_DIR}/cpu/${header}" "${copy}"
    DEPENDS "cpu/${header}"
    VERBATIM)
  list(APPEND copies "${copy}")
endforeach()
add_custom_target(outboard_cpu_headers ALL DEPENDS ${copies})

# The toolkit's headers that a source may include, although it gets their contents anyway.
foreach(header IN ITEMS cuda.h cuda_runtime.h cuda_runtime_api.h device_atomic_functions.h
                        device_functions.h device_launch_parameters.h math_functions.h
                        vector_functions.h vector_types.h)
  file(CONFIGURE OUTPUT "${OUTBOARD_SHARE_DIR}/include/${header}"
    CONTENT "#include \"kernels/cpu/language.h\"\n")
endforeach()
file(CONFIGURE OUTPUT "${OUTBOARD_SHARE_DIR}/include/math_constants.h"
  CONTENT "#include \"kernels/cpu/math_constants.h\"\n")

foreach(name demo bench)
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu" AND EXISTS "${PROJECT_SOURCE_DIR}/client/cli/main.cc")
    outboard_add_kernels(${name} ${name}.cu "${OUTBOARD_SHARE_DIR}/kernels")
  endif()
endforeach()
