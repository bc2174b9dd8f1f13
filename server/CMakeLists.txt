add_subdirectory(cpu_driver)
add_subdirectory(supervisor)
add_subdirectory(worker)
