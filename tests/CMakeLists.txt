# Each tests/test_*.c is one cmocka program, which may use internal headers and tests/support.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC "${PROJECT_SOURCE_DIR}/src" .)
target_link_libraries(test_support PUBLIC sprat-static cmocka ${system_libraries})

set(CMAKE_BUILD_RPATH "$ORIGIN/..") # for libsprat-glsl
file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
if(APPLE) # these need the fakes, or what only Linux and its linker have
  list(FILTER test_sources EXCLUDE REGEX "test_(drivers|failed_launch|memory|pool|tune|vulkan)\\.c")
endif()
# clang 14 can misjudge where a driver's thread-local storage lies, and then crashes while it looks for leaks.
set(sanitizer_options ASAN_OPTIONS=intercept_tls_get_addr=0
                      "LSAN_OPTIONS=suppressions='${CMAKE_CURRENT_SOURCE_DIR}/data/driver-leaks.txt'")
foreach(source IN LISTS test_sources)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${sanitizer_options}")
endforeach()
set_tests_properties(test_random_graphs PROPERTIES COST 1) # the longest starts first

target_compile_definitions(test_onnx_docs PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
if(APPLE)
  return()
endif()

# Stand-ins for the GPU drivers and their compilers, under the real ones' names, and the emulator behind them.
function(add_fake target name version)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE ../include ../src .)
  target_link_libraries(${target} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version} C_VISIBILITY_PRESET default
                                             LIBRARY_OUTPUT_DIRECTORY fakes BUILD_RPATH "$ORIGIN")
endfunction()
add_fake(emulator sprat-emulator 1 emulator/memory.c emulator/threads.c emulator/warp.c)
add_fake(fake_cuda cuda 1 fakes/cuda.c)
add_fake(fake_nvrtc nvrtc 13 fakes/rtc.c fakes/compiler.c)
add_fake(fake_hip amdhip64 7 fakes/hip.c)
add_fake(fake_hiprtc hiprtc 7 fakes/rtc.c fakes/compiler.c)
add_fake(fake_metal Metal 1 fakes/metal.c fakes/compiler.c)
add_fake(fake_opencl OpenCL 1 fakes/opencl.c)
set_target_properties(fake_opencl PROPERTIES LIBRARY_OUTPUT_DIRECTORY fakes/opencl) # off the emulator's library path
target_link_libraries(fake_cuda PRIVATE emulator)
target_link_libraries(fake_hip PRIVATE emulator)
target_link_libraries(fake_metal PRIVATE emulator)
file(GLOB driver_tests CONFIGURE_DEPENDS drivers/*.c)
target_sources(test_drivers PRIVATE ${driver_tests})
target_compile_definitions(test_drivers PRIVATE FAKE_CUDA="$<TARGET_FILE:fake_cuda>"
                                                FAKE_OPENCL="$<TARGET_FILE:fake_opencl>")
add_dependencies(test_drivers fake_cuda fake_opencl)

file(GLOB emulator_files CONFIGURE_DEPENDS emulator/*.py emulator/*.h emulator/*.cuh)
foreach(file IN LISTS emulator_files)
  get_filename_component(name "${file}" NAME)
  configure_file("${file}" "fakes/${name}" COPYONLY)
  file(READ "${file}" text)
  string(MD5 checksum "${checksum}${text}")
endforeach()
string(SUBSTRING ${checksum} 0 7 checksum)
set_source_files_properties(fakes/rtc.c PROPERTIES COMPILE_DEFINITIONS EMULATOR_CHECKSUM=0x${checksum})

find_path(CUDA_HEADERS cuda.h PATHS /usr/local/cuda/include)
if(CUDA_HEADERS)
  target_include_directories(test_declarations SYSTEM PRIVATE "${CUDA_HEADERS}")
endif()
find_path(HIP_HEADERS hip/hip_runtime_api.h PATHS /opt/rocm/include)
if(HIP_HEADERS)
  target_include_directories(test_declarations SYSTEM PRIVATE "${HIP_HEADERS}")
endif()

foreach(function malloc calloc posix_memalign free mmap munmap pthread_create job_alloc)
  target_link_options(test_memory PRIVATE -Wl,--wrap=${function})
endforeach()
target_link_options(test_tune PRIVATE -Wl,--wrap=target_compile)
