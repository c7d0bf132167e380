find_package(Catch2 REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

if(Catch2_VERSION VERSION_LESS 3)
  gpuaccept_library(test_main SOURCES support/catch2_main.cpp PUBLIC Catch2::Catch2)
  target_compile_options(gpuaccept_test_main PRIVATE -O0)
else()
  add_library(gpuaccept_test_main INTERFACE)
  target_link_libraries(gpuaccept_test_main INTERFACE gpuaccept_settings Catch2::Catch2WithMain)
endif()

# gpuaccept_test(NAME SOURCES file... LIBRARIES lib... [LAUNCHER word...]) makes the Catch2 program and test NAME.
function(gpuaccept_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES;LAUNCHER" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE gpuaccept_test_main ${arg_LIBRARIES})
  # Optimising Catch2's macros takes far longer than running them.
  target_compile_options(${name} PRIVATE -O0)
  target_compile_definitions(${name} PRIVATE GPUACCEPT_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  add_test(NAME ${name} COMMAND ${arg_LAUNCHER} $<TARGET_FILE:${name}>)
endfunction()

add_subdirectory(reporting)

add_test(NAME e2e COMMAND Python3::Interpreter -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/e2e)
set_tests_properties(e2e PROPERTIES ENVIRONMENT "GPUACCEPT_BUILD=${PROJECT_BINARY_DIR};PYTHONDONTWRITEBYTECODE=1")
