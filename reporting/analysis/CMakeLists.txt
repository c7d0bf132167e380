# From raw records to statistics, rates and outliers. It knows no limit.
gpuaccept_library(analysis
  SOURCES
    energy.cpp gpu_activity.cpp gpu_span.cpp host_analysis.cpp odd_ones_out.cpp outliers.cpp pair_analysis.cpp
    pair_schedule.cpp performance.cpp probe_rates.cpp shifts.cpp slow_causes.cpp statistics.cpp timeline.cpp
  PUBLIC gpuaccept_results
  PRIVATE fmt::fmt)
