set(folder "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/outboard")

# Every process under `exec` loads this into a namespace of its own. It must need only libc, so it
# has no C++ runtime and no sanitizer.
outboard_view(loader client/cuda/loader client/cuda/common)
add_library(outboard_loader MODULE audit.cc files.cc names.cc)
target_link_libraries(outboard_loader PRIVATE view::loader)
target_compile_options(outboard_loader PRIVATE -O2 -fno-exceptions -fno-sanitize=all)
target_link_options(outboard_loader PRIVATE -fno-sanitize=all LINKER:-z,defs)
set_target_properties(outboard_loader PROPERTIES
  PREFIX ""
  OUTPUT_NAME loader
  LIBRARY_OUTPUT_DIRECTORY "${folder}"
  INSTALL_RPATH "")
add_dependencies(outboard-cli outboard_loader)

# Redirecting a static runtime writes machine code.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(outboard_loader PRIVATE
    elf_file.cc nvidia_libraries.cc redirect.cc slots.cc static_runtime.cc)
endif()

# A 32-bit program prints an error if LD_AUDIT names a 64-bit module. On a host that can run such
# programs, `exec` names loader-$PLATFORM.so. These are the values that glibc gives $PLATFORM.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(outboard_loader_32 MODULE decline.c)
  target_compile_options(outboard_loader_32 PRIVATE -m32 -fno-sanitize=all)
  target_link_options(outboard_loader_32 PRIVATE -m32 -nostdlib -fno-sanitize=all)
  set_target_properties(outboard_loader_32 PROPERTIES
    PREFIX ""
    OUTPUT_NAME loader-i686
    LIBRARY_OUTPUT_DIRECTORY "${folder}"
    INSTALL_RPATH "")
  add_dependencies(outboard_loader outboard_loader_32)
  file(MAKE_DIRECTORY "${folder}")
  foreach(platform IN ITEMS x86_64 haswell xeon_phi)
    file(CREATE_LINK loader.so "${folder}/loader-${platform}.so" SYMBOLIC)
  endforeach()
endif()
