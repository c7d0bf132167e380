#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuaccept::cli {

/// One `--name VALUE`, or a switch when `value_name` is empty.
struct Flag {
  std::string name;
  std::string value_name;
  std::string help;
  bool repeatable = false;
  char letter = 0;  ///< 'b' also allows `-b VALUE`
};

using Flags = std::vector<Flag>;

// Commands share lists of flags, and take what they need of each.
Flags operator+(Flags flags, const Flags& more);
Flags only(Flags flags, const std::vector<std::string_view>& names);
Flags all_but(Flags flags, const std::vector<std::string_view>& names);

/// A command's arguments, split by its flags. Every accessor throws InputError that names the flag and what it takes.
class Arguments {
 public:
  Arguments(const std::vector<std::string>& words, const Flags& flags);

  /// These arguments, and those of `defaults` for the flags that were not given.
  Arguments over(const Arguments& defaults) const;
  Arguments without(const std::vector<std::string>& names) const;

  bool has(const std::string& name) const { return values_.contains(name); }
  std::optional<std::string> text(const std::string& name) const;
  std::vector<std::string> texts(const std::string& name) const;
  std::optional<std::int64_t> integer(const std::string& name, std::int64_t least, std::int64_t most) const;
  /// The same, for each of a list with commas.
  std::vector<std::int64_t> integers(const std::string& name, std::int64_t least, std::int64_t most) const;
  /// A number in (0, most].
  std::optional<double> positive(const std::string& name, double most) const;
  /// "90", "90s", "15m" or "24h", in seconds.
  std::optional<double> duration_seconds(const std::string& name, double most_seconds) const;
  /// "512", "64K", "1.5M" or "8GiB", in bytes. K, M and G are powers of 1,024, as in nccl-tests.
  std::optional<std::int64_t> size_bytes(const std::string& name, std::int64_t least, std::int64_t most_gib) const;
  /// One of `choices`, in any letter case.
  std::optional<std::string> choice(const std::string& name, const std::vector<std::string>& choices) const;
  /// The words that belong to no flag.
  const std::vector<std::string>& operands() const { return operands_; }

 private:
  std::map<std::string, std::vector<std::string>> values_;
  std::vector<std::string> operands_;
};

/// The flags as `--help` lists them.
std::string describe(const Flags& flags);

}  // namespace gpuaccept::cli
