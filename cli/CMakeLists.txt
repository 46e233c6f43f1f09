# The Python extension shares the support code, and the fuzz targets share the readers.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(cli_support STATIC ${support_sources})
target_include_directories(cli_support PUBLIC . "${PROJECT_SOURCE_DIR}/include")

file(GLOB array_sources CONFIGURE_DEPENDS arrays/*.c)
add_library(cli_arrays STATIC ${array_sources})
target_link_libraries(cli_arrays PUBLIC cli_support sprat-sealed)

# zlib is linked statically where it can be, so that the program needs only the C library.
find_library(ZLIB_LIBRARY NAMES libz.a z)
find_package(ZLIB QUIET)
if(ZLIB_FOUND)
  target_compile_definitions(cli_arrays PRIVATE HAVE_ZLIB)
  target_link_libraries(cli_arrays PRIVATE ZLIB::ZLIB)
else()
  message(STATUS "zlib was not found: the program will refuse compressed .npz files")
endif()

file(GLOB program_sources CONFIGURE_DEPENDS *.c commands/*.c profile/*.c)
embed_file(program_sources "${CMAKE_CURRENT_SOURCE_DIR}/profile/page.html" embedded_page)
add_executable(sprat-cli ${program_sources})
set_target_properties(sprat-cli PROPERTIES OUTPUT_NAME sprat RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_link_libraries(sprat-cli PRIVATE cli_arrays)
target_link_options(sprat-cli PRIVATE -Wl,--gc-sections)
