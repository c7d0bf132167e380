include(cli/offline.cmake)
add_subdirectory(energy)
add_subdirectory(fabric)
add_subdirectory(preflight)
add_subdirectory(probes)
add_subdirectory(runtime)
add_subdirectory(telemetry)
add_subdirectory(training)

foreach(name quick playbook soak)
  file(READ plans/${name}.toml ${name}_toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS plans/${name}.toml)
endforeach()
configure_file(plans/built_in_plans.cpp.in built_in_plans.cpp @ONLY)

gpuaccept_library(plans
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/built_in_plans.cpp plans/ladder.cpp plans/plan.cpp
  PRIVATE gpuaccept_criteria fmt::fmt tomlplusplus::tomlplusplus)

gpuaccept_library(bench
  SOURCES
    selftest/selftest.cpp
    speed/bare_steps.cpp
    speed/ceilings.cpp
  PUBLIC gpuaccept_probes gpuaccept_verdict gpuaccept_training
  PRIVATE gpuaccept_telemetry fmt::fmt)

# All of the program but its CUDA back end, for which the tests have an emulated one.
gpuaccept_library(program
  SOURCES
    cli/accept_command.cpp
    cli/accept_dry_run.cpp
    cli/accept_plan.cpp
    cli/checkpoints.cpp
    cli/collectives_command.cpp
    cli/benchmark_command.cpp
    cli/devices.cpp
    cli/dry_run.cpp
    cli/help_commands.cpp
    cli/energy_command.cpp
    cli/fabric_flags.cpp
    cli/job_flags.cpp
    cli/lone_devices.cpp
    cli/main.cpp
    cli/preflight_command.cpp
    cli/provenance.cpp
    cli/recorded_job.cpp
    cli/run_command.cpp
    cli/run_spec.cpp
    cli/selftest_command.cpp
    cli/training_job.cpp
  PRIVATE gpuaccept_bench gpuaccept_cpu_backend gpuaccept_energy gpuaccept_fabric gpuaccept_offline_commands
          gpuaccept_plans gpuaccept_preflight gpuaccept_telemetry fmt::fmt nlohmann_json::nlohmann_json
  OBJECTS)
target_compile_definitions(gpuaccept_program PRIVATE GPUACCEPT_VERSION="${PROJECT_VERSION}")

add_executable(gpuaccept)
target_link_libraries(gpuaccept PRIVATE gpuaccept_program gpuaccept_nccl gpuaccept_cuda_backend)
set_target_properties(gpuaccept PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
