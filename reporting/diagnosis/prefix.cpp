#include "reporting/diagnosis/prefix.hpp"

#include <algorithm>

#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {
namespace {

/// Whether the word before ": " is a host, and not "RuntimeError", "NVRM", "srun" or a driver's name.
bool is_host_label(std::string_view word, std::string_view rest) {
  if (begins(word, "nvidia") || begins(word, "mlx") || begins(word, "python") || word.ends_with(".py")) {
    return false;
  }
  if (std::ranges::any_of(word, is_digit)) return true;
  return word != "kernel" && word != "NVRM" && (rest.starts_with('[') || begins(rest, "Test "));
}

bool take_bracketed_label(Prefix& prefix) {
  std::string_view text = prefix.rest;
  if (!skip(text, "[")) return false;
  const std::size_t close = text.substr(0, 128).find(']');
  if (close == npos) return false;
  std::string_view label = text.substr(0, close);
  text.remove_prefix(close + 1);
  // Open MPI 5 may add "[host:pid]" before the stream's name.
  if (text.starts_with('[') && contains(text.substr(0, 128), "]<std")) text = after(text, "]");
  if (skip(text, "<stdout>:") || skip(text, "<stderr>:")) {
    prefix.task = leading_integer(after(label, ","));
  } else if (skip(label, "rank") || skip(label, "Rank ")) {
    prefix.rank = leading_integer(trim(label));
    skip(text, ":");
  } else if (begins(label, "default") && skip(text, ":")) {
    // torchrun's local rank, which every host has.
  } else if (!label.empty() && std::ranges::all_of(label, is_digit) && skip(text, " ")) {
    prefix.task = leading_integer(label);  // MPICH and Intel MPI
  } else {
    return false;
  }
  prefix.rest = text;
  return true;
}

bool take_plain_label(Prefix& prefix) {
  const std::string_view word = leading(prefix.rest.substr(0, 128), is_host_character);
  std::string_view text = prefix.rest.substr(word.size());
  if (word.empty() || !(skip(text, ": ") || text == ":")) return false;
  if (std::ranges::all_of(word, is_digit)) {
    prefix.task = leading_integer(word);
  } else if (prefix.host.empty() && is_host_label(word, text)) {
    prefix.host = word;
  } else {
    return false;
  }
  prefix.rest = text == ":" ? std::string_view() : text;
  return true;
}

/// Removes ":digits" from the end of `text`.
std::optional<int> take_last_number(std::string_view& text) {
  const std::string_view digits = trailing(text, is_digit);
  text.remove_suffix(digits.size());
  if (!text.ends_with(':')) return std::nullopt;
  text.remove_suffix(1);
  return leading_integer(digits);
}

}  // namespace

Prefix split_prefix(std::string_view line) {
  constexpr int deepest_nesting = 4;
  Prefix prefix{.rest = trim(line)};
  for (int depth = 0; depth < deepest_nesting && (take_bracketed_label(prefix) || take_plain_label(prefix)); ++depth) {
    prefix.rest = trim(prefix.rest);
  }
  return prefix;
}

std::optional<NcclStamp> find_nccl_stamp(std::string_view text) {
  const std::size_t device = text.rfind('[');
  if (device == npos || device == 0) return std::nullopt;
  text = text.substr(0, device - 1);
  if (!take_last_number(text)) return std::nullopt;
  const std::optional<int> pid = take_last_number(text);
  const std::string_view host = trailing(text, is_host_character);
  if (!pid || host.empty()) return std::nullopt;
  return NcclStamp{text.substr(0, text.size() - host.size()), host, *pid};
}

}  // namespace gpuaccept::logs
