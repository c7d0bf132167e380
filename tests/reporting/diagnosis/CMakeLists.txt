gpuaccept_test(diagnosis_test
  SOURCES bytes_test.cpp kernel_log_test.cpp nccl_log_test.cpp tables_test.cpp
  LIBRARIES gpuaccept_diagnosis)
