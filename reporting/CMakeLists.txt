# A file gives the same verdict on any machine. On Arm, GCC would otherwise fuse products into sums.
add_compile_options(-ffp-contract=off)

# Each folder is one library, and uses only those above it. docs/architecture.md gives their jobs.
gpuaccept_library(text FOLDER text PUBLIC fmt::fmt PRIVATE Boost::headers ICU::uc pugixml::pugixml)
gpuaccept_library(results FOLDER results PUBLIC gpuaccept_text)
gpuaccept_library(diagnosis FOLDER diagnosis diagnosis/health diagnosis/job diagnosis/kernel diagnosis/nccl_tests
  PUBLIC gpuaccept_results PRIVATE Boost::headers nlohmann_json::nlohmann_json pugixml::pugixml simdjson::simdjson
  ZLIB::ZLIB)
gpuaccept_library(store FOLDER store PUBLIC gpuaccept_results
  PRIVATE Boost::headers gpuaccept_hdf5 nlohmann_json::nlohmann_json OpenSSL::Crypto Threads::Threads)
gpuaccept_library(analysis FOLDER analysis analysis/network PUBLIC gpuaccept_results PRIVATE Boost::headers)
gpuaccept_library(criteria FOLDER criteria PUBLIC gpuaccept_analysis PRIVATE Boost::headers tomlplusplus::tomlplusplus)
gpuaccept_library(evidence FOLDER evidence PUBLIC gpuaccept_criteria gpuaccept_diagnosis Threads::Threads)
gpuaccept_library(render FOLDER render render/trace PUBLIC gpuaccept_analysis PRIVATE nlohmann_json::nlohmann_json)
gpuaccept_library(html FOLDER render/html PUBLIC gpuaccept_evidence PRIVATE gpuaccept_render)
gpuaccept_library(rules FOLDER rules rules/host rules/network PUBLIC gpuaccept_evidence)
gpuaccept_library(verdict FOLDER verdict PUBLIC gpuaccept_rules)
gpuaccept_library(loading FOLDER loading PUBLIC gpuaccept_store gpuaccept_verdict)
gpuaccept_library(compare FOLDER compare PUBLIC gpuaccept_verdict)

gpuaccept_embed(criteria built_in baselines hardware)
target_compile_definitions(gpuaccept_html PRIVATE GPUACCEPT_VERSION="${PROJECT_VERSION}")
# It reads every byte of logs that run to gigabytes.
# Vector copies of its many string views stall on the stores that have just made them.
target_compile_options(gpuaccept_diagnosis PRIVATE
  "$<$<CONFIG:Release>:-O3;-fno-semantic-interposition;-fno-tree-slp-vectorize>")
