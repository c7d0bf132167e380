gpuaccept_test(models_test SOURCES plan_test.cpp training_test.cpp
  LIBRARIES gpuaccept_cpu_backend nlohmann_json::nlohmann_json)

if(GPUACCEPT_HAS_CUDA)
  add_subdirectory(cuda)
else()
  add_test(NAME cuda_tests COMMAND sh -c "echo 'skipped: built without CUDA'; exit 77")
  set_tests_properties(cuda_tests PROPERTIES SKIP_RETURN_CODE 77)
endif()
