
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"
#include "reporting/loading/evidence_files.hpp"
#include "reporting/render/tables.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::cli {
namespace {

std::vector<std::string> table_names() {
  const auto name_of_table = [](const auto& table) { return std::string(table.name); };
  std::vector<std::string> names = each_of(render::measurement_tables, name_of_table);
  append(names, each_of(render::verdict_tables, name_of_table));
  return names;
}

int execute_export(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.choice("table", table_names());
  if (!name) throw InputError(fmt::format("choose a table with --table {}", fmt::join(table_names(), "|")));
  const CriteriaFlags criteria(arguments);
  const LoadedEvidence loaded = load_evidence(arguments.operands(), arguments.text("gpu"));
  for (const auto& table : render::verdict_tables) {
    if (table.name == *name) table.write(judge_loaded(loaded, criteria.choose(loaded.criteria)), print_result);
  }
  for (const auto& table : render::measurement_tables) {
    if (table.name != *name) continue;
    const auto& files = loaded.evidence.runs.empty() ? loaded.evidence.standalone : loaded.evidence.runs;
    if (arguments.operands().size() > 1 || files.empty()) {
      throw InputError(
          fmt::format("--table {} is made from one HDF5 results file; 'checks' and 'tests' take others too", *name));
    }
    table.write(files[0].results, print_result);
  }
  print_notes(loaded);
  return exit_ok;
}

}  // namespace

Command export_command() {
  return {.name = "export",
          .operands = "FILE...",
          .summary = "Print measurements or checks as tidy CSV",
          .example = "gpuaccept export cluster.h5 --table steps > steps.csv",
          .flags = Flags{{"table", joined(table_names(), "|"), "the table to print"}} + CriteriaFlags::flags() +
                   imported_gpu_flag,
          .execute = execute_export};
}

}  // namespace gpuaccept::cli
