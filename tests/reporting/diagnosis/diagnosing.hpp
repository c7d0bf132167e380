#pragma once

#include <algorithm>
#include <filesystem>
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
    diagnoser.begin(&text == texts.data() ? "job.log" : "other.log");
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

inline std::string info(const std::string& host, const std::string& message, int pid = 10) {
  return host + ":" + std::to_string(pid) + ":11 [0] NCCL INFO " + message + "\n";
}

inline std::string warn(const std::string& host, const std::string& message) {
  return "\n" + host + ":10:11 [0] misc/socket.cc:49 NCCL WARN " + message + "\n";
}

inline std::string init(const std::string& host, int rank, int world_size, const std::string& event, int pid = 10) {
  return info(host,
              "comm 0x55 rank " + std::to_string(rank) + " nranks " + std::to_string(world_size) +
                  " cudaDev 0 busId 18000 - " + event,
              pid);
}

/// Host nK has the address 192.0.2.K.
inline std::string bootstrap(int hosts) {
  std::string text;
  for (int k = 1; k <= hosts; ++k) {
    text += info("n" + std::to_string(k), "Bootstrap : Using eth0:192.0.2." + std::to_string(k) + "<0>");
  }
  return text;
}

inline std::string sample_case(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream(GPUACCEPT_FIXTURES "/cases/" + name).rdbuf();
  return text.str();
}

/// The texts of all the cases in these folders, in the order of their names.
inline Words sample_cases(const Words& folders = {"documents", "field", "field-2", "kernel", "nccl", "nccl-tests",
                                                  "telemetry"}) {
  Words names;
  for (const std::string& folder : folders) {
    for (const auto& entry : std::filesystem::directory_iterator(GPUACCEPT_FIXTURES "/cases/" + folder)) {
      if (entry.path().filename() != "expected.json") names.push_back(folder + "/" + entry.path().filename().string());
    }
  }
  std::ranges::sort(names);
  std::ranges::transform(names, names.begin(), sample_case);
  return names;
}

inline Words lines_of(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// The text with one part of it replaced, which it must have.
inline std::string with(std::string text, const std::string& part, const std::string& other) {
  return text.replace(text.find(part), part.size(), other);
}

}  // namespace gpuaccept::testing
