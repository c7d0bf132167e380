#include "bench/cli/command.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"

namespace gpuaccept::cli {

Command completion_command() {
  return {.name = "completion",
          .summary = "Print the script that completes commands and flags in bash",
          .example = "source <(gpuaccept completion)",
          .execute = [](const Arguments&) -> int {
            print_result(bash_completion_of(all_commands()));
            return exit_ok;
          }};
}

Command manual_command() {
  return {.name = "manual",
          .summary = "Print the man page",
          .example = "gpuaccept manual | man -l -",
          .execute = [](const Arguments&) -> int {
            print_result(man_page_of(all_commands(), GPUACCEPT_VERSION));
            return exit_ok;
          }};
}

}  // namespace gpuaccept::cli
