# libsprat-glsl, which libsprat opens by name to compile for Vulkan. Each binary's search path leads to it.
require_header(glslang/Include/glslang_c_interface.h glslang-dev)

# Which of these a distribution's glslang is made of depends on its version.
foreach(name glslang SPIRV MachineIndependent GenericCodeGen OSDependent OGLCompiler HLSL
             glslang-default-resource-limits SPIRV-Tools-opt SPIRV-Tools)
  find_library(LIBRARY_${name} ${name})
  if(LIBRARY_${name})
    list(APPEND glslang_libraries "${LIBRARY_${name}}")
  endif()
endforeach()

add_library(sprat-glsl SHARED src/backend/vulkan/module/glsl.c)
target_link_libraries(sprat-glsl PRIVATE -Wl,--start-group ${glslang_libraries} -Wl,--end-group -l:libstdc++.so.6
                                         ${system_libraries})
target_link_options(sprat-glsl PRIVATE -Wl,--gc-sections -Wl,--exclude-libs,ALL -Wl,--strip-all)
set_target_properties(sprat-glsl PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

if(SPRAT_SANITIZE) # whose dlopen follows only the program's RPATH
  add_link_options(-Wl,--disable-new-dtags)
endif()
