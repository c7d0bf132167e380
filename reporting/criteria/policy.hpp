#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

/// Every limit, by its key in policy.toml ("stability.fail_above"). That file is also the schema: a new limit is a new
/// line there. A number is a fraction unless its key ends in _count, _c or _gbps.
class Policy {
 public:
  /// The built-in one.
  Policy();
  /// The built-in one with a TOML file's values in place of its own. Throws InputError.
  Policy(std::string_view toml_bytes, const std::string& file);

  double number(const std::string& key) const { return setting(key).value; }
  bool enabled(const std::string& key) const { return setting(key).value != 0; }
  Source source(const std::string& key) const;
  std::vector<Override> overrides() const;
  /// Every value, with comments; reading it back gives this policy.
  std::string to_toml() const;

  bool operator==(const Policy&) const = default;

 private:
  struct Setting {
    double value = 0;
    double built_in = 0;
    bool is_switch = false;
    bool ours = false;
    std::size_t line = 0;  ///< in policy.toml, from 0

    std::string spelled(double number) const;
    bool operator==(const Setting&) const = default;
  };

  const Setting& setting(const std::string& key) const;
  std::string suggestion(const std::string& typed) const;

  std::map<std::string, Setting> settings_;
};

}  // namespace gpuaccept::acceptance
