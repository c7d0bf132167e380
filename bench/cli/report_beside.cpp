#include <filesystem>
#include <fstream>

#include <fmt/format.h>

#include "bench/cli/verdict_output.hpp"
#include "reporting/render/html/report.hpp"
#include "reporting/store/input_file.hpp"
#include "reporting/store/pending_file.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::cli {
namespace {

bool is_earlier_report(const std::string& path) {
  std::error_code unreadable;
  std::string start(render::html_opening.size(), '\0');
  if (std::filesystem::is_regular_file(path, unreadable)) std::ifstream(path).read(start.data(), std::ssize(start));
  return start == render::html_opening;
}

}  // namespace

std::string write_report_beside(const acceptance::Evidence& evidence, const acceptance::Criteria& criteria,
                                const Verdict& verdict, bool overwrite) {
  const acceptance::Run& run = evidence.runs.at(0);
  std::string line;
  try {
    const std::string stem = std::filesystem::path(run.file).replace_extension().string();
    std::string path = stem + ".html";
    const auto replaceable = [&] { return overwrite && is_earlier_report(path); };
    for (int number = 2; std::filesystem::exists(std::filesystem::symlink_status(path)) && !replaceable(); ++number) {
      path = fmt::format("{}-{}.html", stem, number);
    }
    const std::string checksum = store::InputFile(run.file == "-" ? "./-" : run.file, store::Checksum::keep).sha256();
    store::write_file(path, render::to_html({evidence, criteria, verdict, {{run.file, checksum}}}), replaceable());
    line = "Report: " + path;
  } catch (const std::exception& error) {
    line = fmt::format("gpuaccept: warning: no report was written ({}); 'gpuaccept report' makes one from the results",
                       error.what());
  }
  return terminal_safe(line) + "\n";
}

}  // namespace gpuaccept::cli
