#pragma once

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "reporting/diagnosis/diagnosis.hpp"
#include "tests/support/catch.hpp"

// What the tests of the readers share.

namespace gpuaccept::testing {

using Words = std::vector<std::string>;

inline Diagnosis diagnose_files(const Words& texts) {
  Diagnoser diagnoser;
  for (const std::string& text : texts) {
    diagnoser.begin("job.log");
    diagnoser.feed(text);
    diagnoser.end();
  }
  return diagnoser.diagnosis();
}

inline Diagnosis diagnose(const std::string& text) { return diagnose_files({text}); }

/// "id@host,host id@": each finding, and whom it blames.
inline std::string blames(const Diagnosis& diagnosis) {
  std::string text;
  for (const Finding& finding : diagnosis.findings) {
    text.append(text.empty() ? "" : " ").append(finding.id).append("@");
    for (const std::string& host : finding.hosts) text.append(text.ends_with('@') ? "" : ",").append(host);
  }
  return text;
}

inline std::string blames(const std::string& text) { return blames(diagnose(text)); }

inline std::string sample_case(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream(GPUACCEPT_FIXTURES "/cases/" + name).rdbuf();
  return text.str();
}

}  // namespace gpuaccept::testing
