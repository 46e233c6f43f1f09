# Install script: copies the shared libraries that `program` needs, but for those that Python needs too, into
# a wheel's sprat/lib.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${program}" RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|z|dl|pthread|rt|resolv|gcc_s|stdc\\+\\+)[.]")
foreach(library IN LISTS libraries)
  get_filename_component(name "${library}" NAME)
  get_filename_component(contents "${library}" REALPATH) # a wheel holds no links
  file(INSTALL "${contents}" RENAME "${name}" DESTINATION "${CMAKE_INSTALL_PREFIX}/sprat/lib")
endforeach()
