# Links the commands twice; back_ends.hpp says why.
gpuaccept_library(module_loader SOURCES module.cpp PRIVATE gpuaccept_runtime ${CMAKE_DL_LIBS})
set(objects $<TARGET_OBJECTS:gpuaccept_commands> $<TARGET_OBJECTS:gpuaccept_devices>)

# All of the program but its CUDA back end, of which the tests link others.
gpuaccept_library(program OBJECTS SOURCES linked.cpp PUBLIC ${objects}
  PRIVATE gpuaccept_commands gpuaccept_cpu_backend gpuaccept_module_loader gpuaccept_mpi)

add_library(gpuaccept_back_ends MODULE)
target_link_libraries(gpuaccept_back_ends PRIVATE gpuaccept_program gpuaccept_nccl gpuaccept_cuda_backend)
target_link_options(gpuaccept_back_ends PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(gpuaccept_back_ends PROPERTIES
  PREFIX "" OUTPUT_NAME gpuaccept-back-ends LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/gpuaccept)

add_executable(gpuaccept absent.cpp ../../collectives/nccl/no_nccl.cpp ../../models/backend/cuda/no_cuda.cpp ${objects})
target_link_libraries(gpuaccept PRIVATE gpuaccept_commands gpuaccept_module_loader fmt::fmt)
add_dependencies(gpuaccept gpuaccept_back_ends)
set_target_properties(gpuaccept PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin STATIC_HDF5 ON)
set_property(TARGET gpuaccept APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../libexec/gpuaccept")

set_target_properties(gpuaccept gpuaccept_back_ends PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
