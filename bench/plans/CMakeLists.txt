foreach(name quick playbook soak)
  file(READ ${name}.toml ${name}_toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.toml)
endforeach()
configure_file(built_in_plans.cpp.in built_in_plans.cpp @ONLY)

gpuaccept_library(plans
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/built_in_plans.cpp ladder.cpp plan.cpp
  PRIVATE gpuaccept_criteria fmt::fmt tomlplusplus::tomlplusplus)
