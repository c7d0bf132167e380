#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuaccept::launching {

/// The words of the command that the ranks will run. Only the ranks know all of its flags, and they check them. The
/// few that matter here can be found without that list, since no flag's value starts with "--".
class Words {
 public:
  Words() = default;
  Words(std::vector<std::string> words) : words_(std::move(words)) {}  // NOLINT(*-explicit-*): it is only that list

  const std::vector<std::string>& all() const { return words_; }
  /// The first word; empty without one.
  std::string command() const { return words_.empty() ? "" : words_.front(); }

  bool has(std::string_view flag) const;
  /// Of "--flag VALUE" or "--flag=VALUE". Throws InputError if the value is missing, or is given twice.
  std::optional<std::string> value(std::string_view flag) const;

  /// Removes a flag that has a value, wherever it is given, and returns those values.
  std::vector<std::string> take(std::string_view flag);
  void set(std::string_view flag, const std::string& value);
  void set(std::string_view flag);
  /// For a job that goes on by itself. Its results hold the plan, whose file may have been edited since.
  void set_to_resume();

  /// Those of these flags that are given, as words for another command.
  std::vector<std::string> copy_of(const std::vector<std::string>& with_values,
                                   const std::vector<std::string>& switches = {}) const;
  /// Takes those of these flags that `other` has and this lacks.
  void add_missing(const Words& other, const std::vector<std::string>& with_values,
                   const std::vector<std::string>& switches);

 private:
  std::vector<std::string> words_;
};

/// The flags whose values may be files of criteria.
inline const std::vector<std::string> criteria_flags{"policy", "baseline", "order", "topology", "waivers"};

}  // namespace gpuaccept::launching
