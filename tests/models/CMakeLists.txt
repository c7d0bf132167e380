gpuaccept_test(models_test SOURCES budget_test.cpp checked_step_test.cpp experts_test.cpp gemm_test.cpp plan_test.cpp
  recipe_test.cpp training_test.cpp LIBRARIES gpuaccept_cpu_backend nlohmann_json::nlohmann_json)
# The CPU's loops are compiled for several sets of vector instructions, and a node uses only its widest.
foreach(instructions SSE41 AVX2)
  add_test(NAME models_test_${instructions} COMMAND models_test "*product is exact*,*PyTorch's")
  set_tests_properties(models_test_${instructions} PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=${instructions})
endforeach()

if(GPUACCEPT_HAS_CUDA)
  add_subdirectory(cuda)
else()
  add_test(NAME cuda_tests COMMAND sh -c "echo 'skipped: built without CUDA'; exit 77")
  set_tests_properties(cuda_tests PROPERTIES SKIP_RETURN_CODE 77)
endif()
