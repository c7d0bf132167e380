#include <array>

#include <fmt/format.h>

#include "bench/cli/command.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

constexpr std::string_view purpose = "tells whether a GPU cluster is fit for production, and which part is not";
constexpr std::array exit_code_meanings{"PASS or WARN", "the program broke", "bad flag or input", "FAIL", "INCOMPLETE"};

std::string summary_of(const Command& command) { return command.summary + (command.summary.ends_with('.') ? "" : "."); }

std::string usage_of(const Command& command) {
  return fmt::format("gpuaccept {}{}{}{}", command.name, command.flags.empty() ? "" : " [FLAGS]",
                     command.operands.empty() ? "" : " ", command.operands);
}

/// A line that roff prints as it is, and whose hyphens and quotes can be pasted into a shell.
std::string roff_text(std::string_view text) {
  std::string escaped = text.starts_with('.') ? "\\&" : "";
  for (const char letter : text) {
    escaped += letter == '\\' ? "\\e" : letter == '-' ? "\\-" : letter == '\'' ? "\\(aq" : std::string(1, letter);
  }
  return escaped;
}

std::string man_section_of(const Command& command) {
  std::string text = fmt::format(".SS {}\n{}\n.PP\n.RS\n.EX\n{}\n.EE\n.RE\n", roff_text(usage_of(command)),
                                 roff_text(summary_of(command)), roff_text(command.example));
  for (const Flag& flag : command.flags) {
    text +=
        fmt::format(".TP\n\\fB{}\\-\\-{}\\fR{}\n{}\n", flag.letter == 0 ? "" : fmt::format("\\-{}, ", flag.letter),
                    roff_text(flag.name), flag.value_name.empty() ? "" : " \\fI" + roff_text(flag.value_name) + "\\fR",
                    roff_text(flag.help));
  }
  return text;
}

/// What may follow a flag, by its value's name: "quick|soak|FILE.toml" gives two words, and files.
std::string value_completion(const Flag& flag) {
  std::string words;
  std::string paths;
  for (const std::string& choice : split(flag.value_name, '|')) {
    if (choice.starts_with("FILE") || choice == "DIR") paths = choice == "DIR" ? "-d" : "-f";
    if (choice.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos) {
      words += (words.empty() ? "" : " ") + choice;
    }
  }
  return fmt::format("words='{}' paths='{}'", words, paths);
}

}  // namespace

std::string overview_of(const std::vector<Command>& commands) {
  std::string text =
      fmt::format("gpuaccept {}.\n\nUsage: [mpirun -np N | srun --mpi=pmix] gpuaccept COMMAND [FLAGS]\n", purpose);
  for (const bool parallel : {true, false}) {
    text += parallel ? "\nUnder a launcher, with one rank for each GPU:\n" : "\nWithout a launcher:\n";
    for (const Command& command : commands) {
      if (command.parallel == parallel) text += fmt::format("  {:<13}{}\n", command.name, summary_of(command));
    }
  }
  text +=
      "\n'run' is implied when only flags are given.\n"
      "'gpuaccept COMMAND --help' gives a command's flags and an example, and 'gpuaccept --version' the versions.\n"
      "Exit codes:";
  for (std::size_t code = 0; code < exit_code_meanings.size(); ++code) {
    text += fmt::format("{} {} {}", code == 0 ? "" : ",", code, exit_code_meanings[code]);
  }
  return text + ".\n";
}

std::string help_of(const Command& command) {
  return fmt::format("{}\n\nUsage: {}\n\n{}Example: {}\n", summary_of(command), usage_of(command),
                     command.flags.empty() ? "" : describe(command.flags) + "\n", command.example);
}

std::string man_page_of(const std::vector<Command>& commands, const std::string& version) {
  std::string text = fmt::format(R"(.TH GPUACCEPT 1 "" "gpuaccept {}" "User Commands"
.nh
.ad l
.SH NAME
gpuaccept \- {}
.SH SYNOPSIS
[\fBmpirun \-np\fR \fIN\fR | \fBsrun \-\-mpi=pmix\fR] \fBgpuaccept\fR \fICOMMAND\fR [\fIFLAGS\fR]
.SH DESCRIPTION
Started with one rank for each GPU, it trains real models on synthetic data, measures every GPU and link,
stores the raw measurements in HDF5, and gives a verdict that names the culprits: PASS, WARN, FAIL or INCOMPLETE.
What was not measured is said, and blocks a pass.
.PP
The commands that read files need neither a launcher nor a GPU.
A file's kind is told from its content, and \fB\-\fR is standard input.
Defaults are shown in brackets.
.SH COMMANDS
)",
                                 version, purpose);
  for (const Command& command : commands) text += man_section_of(command);
  text += ".SH EXIT STATUS\n";
  for (std::size_t code = 0; code < exit_code_meanings.size(); ++code) {
    text += fmt::format(".TP\n.B {}\n{}\n", code, exit_code_meanings[code]);
  }
  return text + R"(.SH ENVIRONMENT
.TP
.B NO_COLOR
Any value but the empty one turns colour off. So do \fBTERM=dumb\fR, and output to a pipe or a file.
.TP
.BR CUDA_* ", " NCCL_* ", " OFI_NCCL_* ", " FI_* ", " UCX_*
Obeyed by NVIDIA's libraries and the network's, and recorded with the results.
.SH SEE ALSO
.BR mpirun (1),
.BR srun (1),
.BR nvidia\-smi (1),
and the pages in \fIshare/doc/gpuaccept\fR.
)";
}

std::string bash_completion_of(const std::vector<Command>& commands) {
  std::string names;
  std::string command_cases;
  std::string value_cases;
  for (const Command& command : commands) {
    names += command.name + " ";
    std::string flags;
    for (const Flag& flag : command.flags) {
      flags += fmt::format("--{} ", flag.name);
      if (flag.value_name.empty()) continue;
      value_cases += fmt::format("  '{} --{}') {} ;;\n", command.name, flag.name, value_completion(flag));
    }
    command_cases += fmt::format("  {}) flags='{}--help' paths='{}' ;;\n", command.name, flags,
                                 command.operands.empty() ? "" : "-f");
  }
  return fmt::format(R"sh(# shellcheck shell=bash
# Completion for gpuaccept, as printed by 'gpuaccept completion'.
_gpuaccept() {{
  local command=${{COMP_WORDS[1]}} typed=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}}
  local flags='' words='' paths=''
  # Bash splits --flag=value into three words.
  if [[ $typed == = ]]; then typed=''; elif [[ $previous == = ]]; then previous=${{COMP_WORDS[COMP_CWORD - 2]}}; fi
  if [[ $command == -* ]]; then command=run; fi
  case $command in
{1}  esac
  if [[ $typed == -* || -z $paths ]]; then words=$flags paths=''; fi
  case "$command $previous" in
{2}  'help help') words='{0}' ;;
  esac
  if ((COMP_CWORD == 1)); then
    if [[ $typed == -* ]]; then words+=' --version'; else words='{0}help' paths=''; fi
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$typed")
  if [[ -n $paths ]]; then
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${{#COMPREPLY[@]}}" COMPREPLY < <(compgen "$paths" -- "$typed")
  fi
}}
complete -F _gpuaccept gpuaccept
)sh",
                     names, command_cases, value_cases);
}

}  // namespace gpuaccept::cli
