# The fuzz targets share the code for arrays.
file(GLOB array_sources CONFIGURE_DEPENDS arrays/*.c support/*.c)
add_library(cli_arrays STATIC ${array_sources})
target_include_directories(cli_arrays PUBLIC . "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(cli_arrays PUBLIC sprat-static ${system_libraries} "${LIBRARY_zip}")

file(GLOB program_sources CONFIGURE_DEPENDS *.c commands/*.c download/*.c profile/*.c)
embed_file(program_sources "${CMAKE_CURRENT_SOURCE_DIR}/profile/page.html" embedded_page)
add_executable(sprat-cli ${program_sources})
set_target_properties(sprat-cli PROPERTIES OUTPUT_NAME sprat RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_link_libraries(sprat-cli PRIVATE cli_arrays "${LIBRARY_curl}")
target_link_options(sprat-cli PRIVATE ${drop_unused_code})
