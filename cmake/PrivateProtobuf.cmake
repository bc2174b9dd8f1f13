# Keeps our copy of protobuf's lite runtime apart from any other in the process.
#
# liboutboard.so lives in other people's programs. Protobuf's symbols carry no version, so the loader
# would bind ours to the program's own, which is another release with other layouts. Debian's static
# library cannot go into a shared one. So we ship the shared one with its namespace renamed, and
# rename the same in whatever we link to it.
#
# The new name has the same length, and the same GNU hash: that is h = 33 h + c, and 'h' is 'g' + 1
# as 'N' is 'o' - 33. So only the strings change, and every table stays right.

set(rename_protobuf env LC_ALL=C sed --null-data
  -e "s/6google8protobuf/6hNogle8protobuf/g" -e "s/^libprotobuf-lite\\.so/liboutboard-lite.so/")

get_target_property(lite protobuf::libprotobuf-lite LOCATION)
file(REAL_PATH "${lite}" lite)
execute_process(COMMAND "${CMAKE_OBJDUMP}" -p "${lite}" OUTPUT_VARIABLE headers ERROR_QUIET)
if(headers MATCHES "SONAME +libprotobuf(-lite\\.so[.0-9]*)")
  set(OUTBOARD_PRIVATE_PROTOBUF "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liboutboard${CMAKE_MATCH_1}")
  add_custom_command(OUTPUT "${OUTBOARD_PRIVATE_PROTOBUF}"
    COMMAND install -D -m 755 "${lite}" "${OUTBOARD_PRIVATE_PROTOBUF}"
    COMMAND ${rename_protobuf} --in-place "${OUTBOARD_PRIVATE_PROTOBUF}"
    DEPENDS "${lite}"
    VERBATIM)
  add_custom_target(outboard_private_protobuf DEPENDS "${OUTBOARD_PRIVATE_PROTOBUF}")
endif()

# Call it where the target is defined. A static runtime is hidden already.
function(outboard_use_private_protobuf target)
  if(OUTBOARD_PRIVATE_PROTOBUF)
    add_dependencies(${target} outboard_private_protobuf)
    add_custom_command(TARGET ${target} POST_BUILD
      COMMAND ${rename_protobuf} --in-place "$<TARGET_FILE:${target}>" VERBATIM)
  endif()
endfunction()
