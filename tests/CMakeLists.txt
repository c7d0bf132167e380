find_package(Catch2 REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

if(Catch2_VERSION VERSION_LESS 3)
  gpuaccept_library(test_main SOURCES support/catch2_main.cpp PUBLIC Catch2::Catch2)
  target_compile_options(gpuaccept_test_main PRIVATE -O0)
else()
  add_library(gpuaccept_test_main INTERFACE)
  target_link_libraries(gpuaccept_test_main INTERFACE gpuaccept_settings Catch2::Catch2WithMain)
endif()

# Ranks may outnumber cores, CI runs as root, and no test's traffic leaves this machine.
set(mpirun ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -np)
set(test_environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
  OMPI_MCA_oob_tcp_if_include=lo NCCL_SOCKET_IFNAME=lo)

# gpuaccept_test(NAME SOURCES file... LIBRARIES lib... [LAUNCHER word...] [ARGUMENTS word...]) makes the Catch2
# program and test NAME. Those with the label "fast" must together take under 2 minutes.
function(gpuaccept_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES;LAUNCHER;ARGUMENTS" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE gpuaccept_test_main ${arg_LIBRARIES})
  # Optimising Catch2's macros takes far longer than running them.
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE GPUACCEPT_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  # Catch2 3 shuffles the cases, in each rank differently.
  add_test(NAME ${name} COMMAND ${arg_LAUNCHER} $<TARGET_FILE:${name}> --order decl ${arg_ARGUMENTS})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_environment}" TIMEOUT 900 LABELS fast)
endfunction()

if(GPUACCEPT_HAS_CUDA)
  add_subdirectory(support/cuda)
  # What GPUACCEPT_CUDA=OFF links, from the objects that are built already.
  add_executable(gpuaccept_without_cuda ../collectives/nccl/no_nccl.cpp ../models/backend/cuda/no_cuda.cpp)
  target_link_libraries(gpuaccept_without_cuda PRIVATE gpuaccept_program)
  # The end-to-end tests use both, so neither may be older than the other.
  add_dependencies(gpuaccept gpuaccept_without_cuda)
endif()
add_subdirectory(bench)
add_subdirectory(collectives)
add_subdirectory(models)
add_subdirectory(reporting)
add_subdirectory(bench/telemetry)

# e2e_test(NAME FILE MARKS) runs those of the file's tests that fit pytest's expression MARKS.
function(e2e_test name file marks)
  add_test(NAME ${name} COMMAND Python3::Interpreter -m pytest -q -rs -p no:cacheprovider -m ${marks} ${file})
  # Exit code 77 is conftest.py's way to report skips.
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200
    ENVIRONMENT "GPUACCEPT_BUILD=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1;${test_environment}")
endfunction()

# One test for each file, so that they run side by side.
file(GLOB e2e_files CONFIGURE_DEPENDS e2e/test_*.py)
foreach(file ${e2e_files})
  string(REGEX REPLACE ".*/test_(.*)\\.py" "e2e_\\1" name ${file})
  e2e_test(${name} ${file} "not idle_machine")
  file(STRINGS ${file} idle_marks REGEX "mark\\.idle_machine")
  if(idle_marks)
    e2e_test(${name}_idle ${file} idle_machine)
    set_tests_properties(${name}_idle PROPERTIES RUN_SERIAL ON LABELS idle_machine)
  endif()
endforeach()
# The longest start first, so that none is left to run by itself at the end.
set_tests_properties(e2e_on_slurm e2e_on_ssh e2e_health_on_slurm e2e_bundle e2e_emulated_gpus e2e_finding_faults e2e_survival e2e_run e2e_accept
  PROPERTIES COST 100)
