#include <fmt/format.h>

#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"
#include "bench/health/brake.hpp"
#include "reporting/store/input_file.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

int execute_brake(const Arguments& arguments) {
  constexpr std::size_t most_bytes = std::size_t{256} << 20U;
  const health::Brake brake =
      health::brake_of(store::InputFile("-").read_all(most_bytes), arguments.text("limit").value_or("5%"));
  print_result(fmt::format("The brake is {}: {} of {} drained for soft faults, and the limit is {}.\n",
                           brake.allows_another() ? "off" : "on", brake.drained, counted(brake.nodes, "GPU node"),
                           brake.limit));
  return brake.allows_another() ? exit_ok : exit_fail;
}

}  // namespace

Command brake_command() {
  return {.name = "brake",
          .summary = "Read sinfo's list of nodes, and exit with 3 if no more may be drained for a soft fault",
          .example = "sinfo -a -h -N -o '%N|%G|%T|%E' | gpuaccept brake",
          .flags = {{"limit", "N|N%", "the most nodes that may be drained for soft faults (5%)"}},
          .execute = execute_brake};
}

}  // namespace gpuaccept::cli
