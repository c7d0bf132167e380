# A stand-in for the driver's library. Put this folder of the build on LD_LIBRARY_PATH.
add_library(nvml_double SHARED nvml_double.cpp nvml_inventory.cpp nvml_power.cpp)
target_link_libraries(nvml_double PRIVATE gpuaccept_settings)
target_include_directories(nvml_double SYSTEM PRIVATE ${GPUACCEPT_NVML_INCLUDE_DIR})
set_target_properties(nvml_double PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
