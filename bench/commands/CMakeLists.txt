add_subdirectory(files)
add_subdirectory(jobs)

# All of the program but its CUDA back end, for which the tests have an emulated one.
gpuaccept_library(program OBJECTS SOURCES help_commands.cpp main.cpp
  PUBLIC $<TARGET_OBJECTS:gpuaccept_devices>
  PRIVATE gpuaccept_cli gpuaccept_devices gpuaccept_file_commands gpuaccept_job_commands)
target_compile_definitions(gpuaccept_program PRIVATE GPUACCEPT_VERSION="${PROJECT_VERSION}")
