# Each folder is one program, build/example-FOLDER.
function(add_example name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  add_executable(example-${name} ${sources} ${ARGN})
  set_target_properties(example-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  target_link_libraries(example-${name} PRIVATE sprat m)
endfunction()

add_example(modeld)

add_example(train)
set_target_properties(example-train PROPERTIES LINK_LIBRARIES sprat-rt)

embed_file(kernel_sources "${CMAKE_CURRENT_SOURCE_DIR}/kernels/matmul.cu" matmul_source)
embed_file(kernel_sources "${CMAKE_CURRENT_SOURCE_DIR}/kernels/matvec.cl" matvec_source)
add_example(kernels ${kernel_sources})

find_path(STB_INCLUDE_DIR stb/stb_image.h)
find_library(STB_LIBRARY stb)
if(STB_INCLUDE_DIR AND STB_LIBRARY)
  add_example(resnet)
  target_link_libraries(example-resnet PRIVATE "${STB_LIBRARY}")
else()
  message(STATUS "stb_image was not found (Debian has it in libstb-dev): examples/resnet is not built")
endif()
