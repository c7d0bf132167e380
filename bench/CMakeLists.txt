# Each folder is one library, and uses only those above it. docs/architecture.md gives their jobs.
add_subdirectory(telemetry)
gpuaccept_library(runtime FOLDER runtime PUBLIC gpuaccept_models gpuaccept_results PRIVATE hwloc::hwloc Threads::Threads)
gpuaccept_library(plans FOLDER plans PRIVATE gpuaccept_criteria tomlplusplus::tomlplusplus)
gpuaccept_library(preflight FOLDER preflight PUBLIC gpuaccept_runtime gpuaccept_telemetry
  PRIVATE gpuaccept_diagnosis Boost::headers nlohmann_json::nlohmann_json pugixml::pugixml)
gpuaccept_library(training FOLDER training PUBLIC gpuaccept_analysis gpuaccept_runtime PRIVATE gpuaccept_criteria)
gpuaccept_library(selftest FOLDER selftest PUBLIC gpuaccept_training)
gpuaccept_library(burn FOLDER burn PUBLIC gpuaccept_runtime)
gpuaccept_library(probes FOLDER probes PUBLIC gpuaccept_burn gpuaccept_rules gpuaccept_telemetry gpuaccept_training)
gpuaccept_library(fabric FOLDER fabric PUBLIC gpuaccept_rules gpuaccept_training PRIVATE gpuaccept_telemetry)
gpuaccept_library(speed FOLDER speed PUBLIC gpuaccept_training PRIVATE gpuaccept_probes)
gpuaccept_library(energy FOLDER energy PUBLIC gpuaccept_training PRIVATE gpuaccept_analysis gpuaccept_telemetry)
gpuaccept_library(session FOLDER session PUBLIC gpuaccept_loading gpuaccept_telemetry gpuaccept_training)
gpuaccept_library(stages FOLDER stages PUBLIC gpuaccept_fabric gpuaccept_session
  PRIVATE gpuaccept_preflight gpuaccept_probes gpuaccept_selftest)
gpuaccept_library(health FOLDER health PUBLIC gpuaccept_telemetry
  PRIVATE gpuaccept_rules gpuaccept_store nlohmann_json::nlohmann_json)
gpuaccept_library(node FOLDER node PUBLIC gpuaccept_health gpuaccept_stages PRIVATE gpuaccept_local gpuaccept_preflight gpuaccept_probes)
# Objects, since each program that uses them links back ends of its own choice: the real ones, emulated ones or none.
gpuaccept_library(devices OBJECTS FOLDER devices PUBLIC gpuaccept_session)
gpuaccept_library(cli FOLDER cli PUBLIC gpuaccept_html gpuaccept_loading gpuaccept_render
  PRIVATE gpuaccept_runtime Boost::program_options)
gpuaccept_library(launch FOLDER launch PUBLIC gpuaccept_loading gpuaccept_runtime)
gpuaccept_library(file_commands FOLDER commands/files
  PRIVATE gpuaccept_cli gpuaccept_compare gpuaccept_health gpuaccept_launch)
gpuaccept_library(job_commands FOLDER commands/jobs
  PRIVATE gpuaccept_cli gpuaccept_energy gpuaccept_node gpuaccept_plans gpuaccept_preflight gpuaccept_speed
          gpuaccept_stages nlohmann_json::nlohmann_json)
gpuaccept_library(commands OBJECTS FOLDER commands
  PRIVATE gpuaccept_cli gpuaccept_devices gpuaccept_file_commands gpuaccept_job_commands)
add_subdirectory(back_ends)
# These only read flags and set work up, and compile a third faster so.
foreach(name plans preflight stages node cli launch file_commands job_commands commands)
  target_compile_options(gpuaccept_${name} PRIVATE "$<$<CONFIG:Release>:-O1>")
endforeach()

gpuaccept_embed(plans built_in_plans quick playbook production soak)
set_property(TARGET gpuaccept_devices gpuaccept_commands gpuaccept_launch
  PROPERTY COMPILE_DEFINITIONS GPUACCEPT_VERSION="${PROJECT_VERSION}")
target_compile_definitions(gpuaccept_launch PRIVATE GPUACCEPT_MPIEXEC="${MPIEXEC_EXECUTABLE}")
