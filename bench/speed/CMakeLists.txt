gpuaccept_library(speed SOURCES bare_steps.cpp ceilings.cpp PUBLIC gpuaccept_training PRIVATE gpuaccept_probes)
