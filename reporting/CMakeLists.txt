add_subdirectory(text)
add_subdirectory(results)
add_subdirectory(store)

foreach(name policy baselines hardware)
  file(READ acceptance/${name}.toml ${name}_toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS acceptance/${name}.toml)
endforeach()
configure_file(acceptance/built_in.cpp.in built_in.cpp @ONLY)

gpuaccept_library(acceptance
  SOURCES
    ${CMAKE_CURRENT_BINARY_DIR}/built_in.cpp
    acceptance/baseline.cpp
    acceptance/collective_integrity.cpp
    acceptance/combine.cpp
    acceptance/corruption.cpp
    acceptance/culprits.cpp
    acceptance/decision_tree.cpp
    acceptance/energy_rules.cpp
    acceptance/expectations.cpp
    acceptance/fabric_rule.cpp
    acceptance/fabric_wording.cpp
    acceptance/fault_rules.cpp
    acceptance/findings.cpp
    acceptance/gpu_rules.cpp
    acceptance/hardware.cpp
    acceptance/inputs.cpp
    acceptance/inventory_peers.cpp
    acceptance/inventory_remarks.cpp
    acceptance/inventory_rule.cpp
    acceptance/judge.cpp
    acceptance/limits.cpp
    acceptance/plan_rules.cpp
    acceptance/policy.cpp
    acceptance/probe_rules.cpp
    acceptance/retest.cpp
    acceptance/retest_peers.cpp
    acceptance/retest_replacement.cpp
    acceptance/run_rules.cpp
    acceptance/self_test_rule.cpp
    acceptance/site_baseline.cpp
    acceptance/speed_rules.cpp
    acceptance/survey_rules.cpp
    acceptance/suspects.cpp
    acceptance/toml_document.cpp
    acceptance/transport_rule.cpp
    analysis/energy.cpp
    analysis/gpu_activity.cpp
    analysis/gpu_span.cpp
    analysis/host_analysis.cpp
    analysis/odd_ones_out.cpp
    analysis/outliers.cpp
    analysis/pair_analysis.cpp
    analysis/pair_schedule.cpp
    analysis/performance.cpp
    analysis/probe_rates.cpp
    analysis/slow_causes.cpp
    analysis/statistics.cpp
  PUBLIC gpuaccept_results
  PRIVATE gpuaccept_diagnosis fmt::fmt tomlplusplus::tomlplusplus)

gpuaccept_library(render
  SOURCES
    render/comparison.cpp
    render/csv.cpp
    render/energy_tables.cpp
    render/fabric_tables.cpp
    render/inventory_table.cpp
    render/json.cpp
    render/junit.cpp
    render/prometheus.cpp
    render/terminal.cpp
    render/wording.cpp
  PUBLIC gpuaccept_results
  PRIVATE gpuaccept_acceptance fmt::fmt nlohmann_json::nlohmann_json)

gpuaccept_library(comparison
  SOURCES acceptance/compare.cpp acceptance/compare_rates.cpp analysis/shifts.cpp
  PUBLIC gpuaccept_acceptance
  PRIVATE fmt::fmt)

gpuaccept_library(html
  SOURCES
    analysis/timeline.cpp
    render/html/chart.cpp
    render/html/checks.cpp
    render/html/culprits.cpp
    render/html/energy.cpp
    render/html/fabric.cpp
    render/html/first_screen.cpp
    render/html/gpus.cpp
    render/html/heat_map.cpp
    render/html/inventory.cpp
    render/html/markup.cpp
    render/html/record.cpp
    render/html/report.cpp
    render/html/scaling.cpp
    render/html/timeline.cpp
  PUBLIC gpuaccept_acceptance
  PRIVATE gpuaccept_render fmt::fmt)
target_compile_definitions(gpuaccept_html PRIVATE GPUACCEPT_VERSION="${PROJECT_VERSION}")

add_subdirectory(diagnosis)
