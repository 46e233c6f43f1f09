# Leaves the package in build/python, so that PYTHONPATH=build/python imports it.
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Python's headers are missing; Debian has them in python3-dev")
  endif()
  message(STATUS "Python 3.10 or later and its headers were not found: the Python package is not built")
  return()
endif()

require_header(dlpack/dlpack.h libdlpack-dev)
set(package "${PROJECT_BINARY_DIR}/python/sprat")
file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
if(Python_VERSION VERSION_GREATER_EQUAL 3.11)
  # The stable ABI, which has had the buffer protocol since 3.11, lets one build serve every later Python.
  Python_add_library(sprat-python MODULE ${extension_sources})
  target_compile_definitions(sprat-python PRIVATE Py_LIMITED_API=0x030b0000)
  set_target_properties(sprat-python PROPERTIES SUFFIX .abi3.so)
else()
  Python_add_library(sprat-python MODULE WITH_SOABI ${extension_sources})
endif()
set_target_properties(sprat-python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}"
                                              BUILD_RPATH "${origin}/../..")
target_link_libraries(sprat-python PRIVATE sprat-sealed)
target_link_options(sprat-python PRIVATE ${drop_unused_code} ${hide_static_libraries})
add_dependencies(product sprat-python)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/sprat" sprat/*.py sprat/*.pyi sprat/py.typed
     sprat/METADATA)
foreach(module IN LISTS modules)
  configure_file("sprat/${module}" "${package}/${module}" COPYONLY)
endforeach()

file(MAKE_DIRECTORY "${package}/bin")
file(CREATE_LINK ../../../sprat "${package}/bin/sprat" SYMBOLIC)

if(SKBUILD)
  install(PROGRAMS "${PROJECT_SOURCE_DIR}/packaging/launcher.py" RENAME sprat DESTINATION "${SKBUILD_SCRIPTS_DIR}"
          COMPONENT python)

  # A wheel installs alone, so it takes its libraries. Unlike a RUNPATH, an RPATH serves what they need too.
  set_target_properties(sprat-python PROPERTIES INSTALL_RPATH "${origin}/lib")
  set_target_properties(sprat-cli PROPERTIES INSTALL_RPATH "${origin}/../lib")
  install(TARGETS sprat-python DESTINATION sprat COMPONENT python)
  install(TARGETS sprat-cli DESTINATION sprat/bin COMPONENT python)
endif()
if(SKBUILD AND NOT APPLE) # a wheel for macOS uses Homebrew's libraries
  target_link_options(sprat-cli PRIVATE -Wl,--disable-new-dtags)
  install(FILES $<TARGET_FILE:sprat-glsl> RENAME libsprat-glsl.so.0 DESTINATION sprat/lib
          COMPONENT python)
  install(CODE "set(program \"$<TARGET_FILE:sprat-cli>\")" COMPONENT python)
  install(SCRIPT "${PROJECT_SOURCE_DIR}/cmake/bundle.cmake" COMPONENT python)
endif()
