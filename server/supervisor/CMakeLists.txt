find_package(spdlog REQUIRED)
find_library(OUTBOARD_GRPC_REFLECTION grpc++_reflection HINTS ${GRPC_LIBRARY_DIRS} REQUIRED)

add_executable(outboard-server
  accounts.cc
  buffers.cc
  channel.cc
  context_limits.cc
  devices.cc
  driver_search.cc
  epoch.cc
  exit_status.cc
  flags.cc
  groups.cc
  grpc_gate.cc
  grpc_server.cc
  grpc_service.cc
  launcher.cc
  linking.cc
  listener.cc
  log.cc
  main.cc
  meter.cc
  modules.cc
  placement.cc
  publications.cc
  relay.cc
  seat.cc
  sequences.cc
  session.cc
  sessions.cc
  side_service.cc
  tokens.cc
  upload.cc
  watchdog.cc
  worker.cc
  worker_pool.cc)
set_source_files_properties(flags.cc grpc_service.cc PROPERTIES
  COMPILE_DEFINITIONS OUTBOARD_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimize, and runs once.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(outboard-server PRIVATE
  layer::supervisor outboard_messages_full ${OUTBOARD_GRPC_REFLECTION} spdlog::spdlog CLI11::CLI11
  absl::cleanup absl::synchronization)
