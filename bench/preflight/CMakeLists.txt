# What a host is made of, and the checks of passthrough.
gpuaccept_library(preflight
  SOURCES
    definition_checks.cpp
    fleet_inventory.cpp
    guest_checks.cpp
    guest_definition.cpp
    host_files.cpp
    host_inventory.cpp
    hypervisor_checks.cpp
  PUBLIC gpuaccept_runtime gpuaccept_telemetry
  PRIVATE gpuaccept_diagnosis Boost::headers fmt::fmt nlohmann_json::nlohmann_json)
