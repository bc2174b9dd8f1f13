# What `cmake --install` copies. Programs find each other by relative paths, so bin/, lib/ and
# share/ are fixed, and the tree can be moved.

install(TARGETS outboard LIBRARY DESTINATION lib COMPONENT client NAMELINK_COMPONENT development)

if(NOT OUTBOARD_CLIENT_ONLY)
  install(TARGETS outboard-cli RUNTIME DESTINATION bin COMPONENT client)
  install(TARGETS outboard_cuda outboard_cudart LIBRARY DESTINATION lib/outboard COMPONENT client)
  install(DIRECTORY "${OUTBOARD_SHARE_DIR}/include" "${OUTBOARD_SHARE_DIR}/kernels"
    DESTINATION share/outboard COMPONENT client)
  install(TARGETS outboard-server outboard-worker outboard_cpu_driver
    RUNTIME DESTINATION bin COMPONENT server
    LIBRARY DESTINATION lib COMPONENT server)
endif()

if(SKBUILD)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND \"${PROJECT_SOURCE_DIR}/deploy/carry-libraries\" \"\${CMAKE_INSTALL_PREFIX}\")"
    COMPONENT python)
endif()
