# Each tests/test_*.c is one cmocka program, which may use internal headers and tests/support.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC "${PROJECT_SOURCE_DIR}/src" .)
target_link_libraries(test_support PUBLIC sprat-static cmocka ${system_libraries})

set(CMAKE_BUILD_RPATH "$ORIGIN/..") # for libsprat-glsl
file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS test_sources)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Stand-ins for the GPU drivers, under the real ones' names.
foreach(driver cuda OpenCL)
  string(TOLOWER ${driver} lower)
  string(TOUPPER ${driver} upper)
  add_library(fake_${lower} SHARED fakes/${lower}.c)
  target_include_directories(fake_${lower} PRIVATE "${PROJECT_SOURCE_DIR}/src" .)
  set_target_properties(fake_${lower} PROPERTIES OUTPUT_NAME ${driver} SOVERSION 1 C_VISIBILITY_PRESET default
                                                 LIBRARY_OUTPUT_DIRECTORY fakes)
  target_compile_definitions(test_drivers PRIVATE FAKE_${upper}="$<TARGET_FILE:fake_${lower}>")
  add_dependencies(test_drivers fake_${lower})
endforeach()

find_path(CUDA_HEADERS cuda.h PATHS /usr/local/cuda/include)
if(CUDA_HEADERS)
  target_include_directories(test_declarations SYSTEM PRIVATE "${CUDA_HEADERS}")
endif()

foreach(function malloc calloc posix_memalign free mmap munmap pthread_create job_alloc)
  target_link_options(test_memory PRIVATE -Wl,--wrap=${function})
endforeach()
target_link_options(test_tune PRIVATE -Wl,--wrap=target_compile)
target_compile_definitions(test_onnx_docs PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
