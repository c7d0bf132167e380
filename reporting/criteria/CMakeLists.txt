# What evidence is held to: limits, a site's policy, baselines and the table of GPU models.
foreach(name baselines hardware)
  file(READ ${name}.toml ${name}_toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.toml)
endforeach()
configure_file(built_in.cpp.in built_in.cpp @ONLY)

gpuaccept_library(criteria
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/built_in.cpp baseline.cpp hardware.cpp limits.cpp policy.cpp toml_document.cpp
  PUBLIC gpuaccept_analysis
  PRIVATE fmt::fmt tomlplusplus::tomlplusplus)
