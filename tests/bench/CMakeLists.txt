gpuaccept_test(bench_test SOURCES drill_test.cpp plan_test.cpp runtime_test.cpp workload_test.cpp
  LIBRARIES gpuaccept_bench gpuaccept_plans)
gpuaccept_test(allocation_test SOURCES allocation_test.cpp
  LIBRARIES gpuaccept_bench gpuaccept_cpu_backend ${CMAKE_DL_LIBS})
