# The headers and libraries of other projects, each named with the package that has it on Debian and Ubuntu.
function(require_header header package)
  string(MAKE_C_IDENTIFIER "FOLDER_OF_${header}" folder)
  find_path(${folder} ${header} PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
  if(NOT ${folder})
    message(FATAL_ERROR "${header} is missing; Debian and Ubuntu have it in ${package}")
  endif()
  add_compile_options("SHELL:-idirafter \"${${folder}}\"") # searched last, which suits a cross compiler too
endfunction()

# Sets LIBRARY_name.
function(require_library name header package)
  require_header(${header} ${package})
  find_library(LIBRARY_${name} ${name} REQUIRED)
endfunction()

require_header(xxhash.h libxxhash-dev)
require_header(CL/cl.h opencl-c-headers)
require_header(vulkan/vulkan_core.h libvulkan-dev)
require_header(spirv/unified1/spirv.h spirv-headers)
if(NOT SPRAT_RUNTIME_ONLY)
  require_library(jansson jansson.h libjansson-dev)
  require_library(zip zip.h libzip-dev)
  require_library(curl curl/curl.h libcurl4-openssl-dev)
endif()
