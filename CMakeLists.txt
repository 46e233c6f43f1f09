cmake_minimum_required(VERSION 3.18)
project(sprat VERSION 0.1.0 LANGUAGES C DESCRIPTION "A tensor compiler and runtime")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla -Wno-missing-field-initializers)
add_compile_options(-ffunction-sections -fdata-sections)
add_compile_definitions(_GNU_SOURCE SPRAT_VERSION="${PROJECT_VERSION}")
find_package(Threads REQUIRED)
option(SPRAT_RUNTIME_ONLY "Build and install only libsprat-rt, which needs no library but C's" ${CMAKE_CROSSCOMPILING})
include(cmake/system.cmake)
include(cmake/dependencies.cmake)

option(SPRAT_SANITIZE "Build with AddressSanitizer and UBSan; with clang, the fuzz targets too" OFF)
if(SPRAT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_compile_definitions(SPRAT_SANITIZE)
  add_link_options(-fsanitize=address,undefined)
  if(CMAKE_C_COMPILER_ID STREQUAL Clang)
    add_compile_options(-fsanitize=fuzzer-no-link)
  endif()
endif()

set(system_libraries Threads::Threads m ${CMAKE_DL_LIBS})

function(glob_sources result)
  list(TRANSFORM ARGN REPLACE "(.+)" "src/\\1/*.c")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "/(embedded|module)/")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()
glob_sources(runtime_sources base artifact device runtime)

# The runtime must stay small. Loading is done once, and a GPU's step spends its time in the driver.
glob_sources(cold_sources artifact device)
list(FILTER cold_sources EXCLUDE REGEX "/device/cpu/")
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

add_library(runtime_objects OBJECT ${runtime_sources})
target_include_directories(runtime_objects PRIVATE include src)

function(add_sprat_library name kind)
  add_library(${name} ${kind} $<TARGET_OBJECTS:runtime_objects> ${ARGN})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${name} PRIVATE ${system_libraries})
  target_link_options(${name} PRIVATE ${drop_unused_code})
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endfunction()
add_sprat_library(sprat-rt SHARED)
add_custom_target(product)
add_dependencies(product sprat-rt)

add_executable(example-run examples/run.c)
target_link_libraries(example-run PRIVATE sprat-rt)
if(SPRAT_RUNTIME_ONLY)
  include(cmake/install.cmake)
  return()
endif()

if(NOT APPLE)
  include(cmake/glsl.cmake)
endif()
glob_sources(compiler_sources graph fit ops gradient onnx schedule kernel backend compile tensor custom files)
list(PREPEND system_libraries "${LIBRARY_jansson}")

# Adds to the list `sources` a generated file that defines the string `symbol` as the contents of `file`.
function(embed_file sources file symbol)
  set(generated "${PROJECT_BINARY_DIR}/embedded/${symbol}.c")
  add_custom_command(OUTPUT "${generated}" DEPENDS "${file}" VERBATIM
    COMMAND "${CMAKE_COMMAND}" "-DINPUT=${file}" "-DOUTPUT=${generated}" "-DSYMBOL=${symbol}"
            -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake")
  set(${sources} ${${sources}} "${generated}" PARENT_SCOPE)
endfunction()

# Kernel source is real files: src/backend/cpu/embedded/vector.h becomes the string embedded_cpu_vector.
file(GLOB embedded_files CONFIGURE_DEPENDS src/backend/*/embedded/* src/compile/embedded/*)
foreach(file IN LISTS embedded_files)
  string(REGEX REPLACE ".*/([a-z]+)/embedded/([a-z0-9_]+)\\..*" "embedded_\\1_\\2" symbol "${file}")
  embed_file(compiler_sources "${file}" ${symbol})
endforeach()

add_library(compiler_objects OBJECT ${compiler_sources})
target_include_directories(compiler_objects PRIVATE include src)
if(TARGET sprat-glsl)
  add_dependencies(compiler_objects sprat-glsl)
endif()
add_sprat_library(sprat SHARED $<TARGET_OBJECTS:compiler_objects>)
add_sprat_library(sprat-static STATIC $<TARGET_OBJECTS:compiler_objects>)

# All of libsprat as one object in which only the public names can be seen. The Python extension links it, and so stands
# alone yet can use nothing private.
if(APPLE) # which has no objcopy
  add_library(sprat-sealed ALIAS sprat-static)
else()
  set(sealed "${PROJECT_BINARY_DIR}/sealed.o")
  add_custom_command(OUTPUT "${sealed}" DEPENDS sprat-static VERBATIM
    COMMAND "${CMAKE_LINKER}" -r --whole-archive $<TARGET_FILE:sprat-static> -o "${sealed}"
    COMMAND "${CMAKE_OBJCOPY}" --localize-hidden "${sealed}")
  add_library(sprat-sealed STATIC "${sealed}")
  set_target_properties(sprat-sealed PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(sprat-sealed PUBLIC include)
  target_link_libraries(sprat-sealed PUBLIC ${system_libraries})
endif()

add_subdirectory(examples)
add_subdirectory(cli)
add_dependencies(product sprat sprat-cli)
include(cmake/install.cmake)

option(SPRAT_PYTHON "Build the Python package, if Python is here" ON)
if(SPRAT_PYTHON)
  add_subdirectory(python)
endif()

find_library(CMOCKA_LIBRARY cmocka)
option(SPRAT_TESTS "Build the tests, if cmocka is here" ON)
if(SPRAT_TESTS AND CMOCKA_LIBRARY)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SPRAT_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL Clang)
  add_subdirectory(tests/fuzz)
endif()
