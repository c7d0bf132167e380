# A rule for each check, and the table of them all.
gpuaccept_library(rules
  SOURCES
    collective_integrity.cpp corruption.cpp culprits.cpp decision_tree.cpp energy_rules.cpp expectations.cpp
    fabric_rule.cpp fabric_wording.cpp fault_rules.cpp findings.cpp gpu_rules.cpp inventory_peers.cpp
    inventory_remarks.cpp inventory_rule.cpp plan_rules.cpp probe_rules.cpp run_rules.cpp speed_rules.cpp
    survey_rules.cpp suspects.cpp transport_rule.cpp
  PUBLIC gpuaccept_evidence
  PRIVATE fmt::fmt)
