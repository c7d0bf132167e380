gpuaccept_library(models SOURCES
  backend/executor.cpp backend/transfer.cpp
  graph/attention_layers.cpp graph/builder.cpp graph/dense_layers.cpp graph/image_layers.cpp graph/op_traits.cpp
  graph/recurrent_layers.cpp
  nets/lstm.cpp nets/resnet50.cpp nets/transformer.cpp
  plan/buckets.cpp plan/cost.cpp plan/hazards.cpp plan/memory_plan.cpp plan/program.cpp plan/timeline.cpp
  verify/case_run.cpp verify/op_cases.cpp verify/op_checks.cpp verify/step_checks.cpp verify/tuned_step.cpp)

add_subdirectory(backend/cpu)
add_subdirectory(backend/cuda)
