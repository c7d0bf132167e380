#include "bench/cli/verdict_output.hpp"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "bench/cli/command.hpp"
#include "bench/runtime/terminal.hpp"
#include "reporting/acceptance/judge.hpp"
#include "reporting/render/json.hpp"
#include "reporting/render/terminal.hpp"
#include "reporting/results/input_error.hpp"
#include "reporting/store/input_file.hpp"
#include "reporting/store/results_file.hpp"

namespace gpuaccept::cli {
namespace {

std::FILE* result_stream = stdout;

bool wants_colour() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string_view(value == nullptr ? "" : value);
  };
  return runtime::reaches_terminal(STDOUT_FILENO) && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
}

/// A pipe or a device, such as /dev/null or a shell's >(...), which is written to and never replaced.
bool is_stream(const std::string& path) {
  std::error_code ignored;
  return path == "/dev/stderr" || path.starts_with("/dev/fd/") || std::filesystem::is_other(path, ignored);
}

/// `judge --json a.json b.json` reads as if --json were a switch, and must not cost the user a.json.
void refuse_replacing_foreign_file(const std::string& path) {
  std::error_code error;
  if (std::filesystem::file_size(path, error) == 0 || error) return;
  if (store::InputFile(path).start().starts_with(render::json_opening)) return;
  throw InputError(
      fmt::format("--json {} exists and is not an earlier verdict; give another name, or --overwrite", path));
}

}  // namespace

std::vector<Flag> verdict_flags() {
  std::vector<Flag> flags = CriteriaFlags::flags();
  flags.insert(flags.end(),
               {{"json", "FILE", "write the verdict as JSON; with -, it is all that standard output holds"},
                {"gpu", "NAME", "the GPU model, for a dry run and for imported results that name none"},
                {"strict", "", "exit with 3 on WARN, as on FAIL"},
                {"exit-zero", "", "exit with 0 whatever the verdict"}});
  return flags;
}

void keep_standard_output_for_results() {
  if (std::FILE* copy = ::fdopen(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w")) {
    result_stream = copy;
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
  }
}

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), result_stream) != text.size() || std::fflush(result_stream) != 0) {
    throw InputError(fmt::format("cannot write standard output: {}", std::strerror(errno)));
  }
}

VerdictOutput::VerdictOutput(const Arguments& arguments, const std::vector<std::string>& files)
    : criteria_(arguments),
      json_path_(arguments.text("json")),
      strict_(arguments.has("strict")),
      exit_zero_(arguments.has("exit-zero")) {
  if (json_path_ == "/dev/stdout") json_path_ = "-";
  if (!json_path_ || json_on_standard_output() || is_stream(*json_path_)) return;
  refuse_overwriting_inputs(arguments, "json", files);
  store::check_writable(*json_path_, true);
  if (!arguments.has("overwrite")) refuse_replacing_foreign_file(*json_path_);
}

int VerdictOutput::report(const Verdict& verdict) const {
  if (!json_on_standard_output()) print_result(render::to_terminal(verdict, wants_colour()));
  if (json_path_) write_json(render::to_json(verdict));
  if (exit_zero_) return exit_ok;
  if (verdict.outcome == Outcome::incomplete) return exit_incomplete;
  return verdict.outcome == Outcome::fail || (strict_ && verdict.outcome == Outcome::warn) ? exit_fail : exit_ok;
}

int VerdictOutput::store_and_report(Results results, const std::filesystem::path& output, bool overwrite) const {
  const acceptance::Criteria criteria = criteria_.choose();
  acceptance::Evidence evidence;
  evidence.runs.push_back({output.string(), std::move(results)});
  Verdict verdict;
  try {
    store::PendingFile file(output, overwrite);
    store::write_results(file, evidence.runs[0].results, {criteria.policy.to_toml(), criteria.site.to_toml()});
    try {
      evidence.runs[0].results = store::read_results(file.path()).results;
    } catch (const InputError&) {
      file.publish();  // other tools may still make something of it
      throw;
    }
    verdict = acceptance::judge(evidence, criteria);
    store::write_verdict(file, verdict, render::to_json(verdict));
    file.publish();
  } catch (const InputError&) {
    // The cluster's time is spent, so a full disk must not cost the verdict as well.
    std::fputs(render::to_terminal(acceptance::judge(evidence, criteria), false).c_str(), stderr);
    throw;
  }
  std::fputs(fmt::format("Results: {}\n", output.string()).c_str(), stderr);
  return report(verdict);
}

void VerdictOutput::write_json(const std::string& json) const {
  if (!json_path_) return;
  if (json_on_standard_output()) {
    print_result(json);
  } else if (!is_stream(*json_path_)) {
    store::write_file(*json_path_, json, true);
  } else if (!(std::ofstream(*json_path_, std::ios::app) << json << std::flush)) {
    throw InputError(fmt::format("cannot write {}: {}", *json_path_, std::strerror(errno)));
  }
}

}  // namespace gpuaccept::cli
