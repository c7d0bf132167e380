#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/analysis/threshold.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

/// It sets the range of a policy's value: 0 to 2 for a fraction, a whole number for a count or MiB, and so on.
enum class Unit { fraction, count, mib, celsius, gbps, rate, on_off };

/// A number that a rule declares, and a site's policy may change.
struct Limit {
  std::string_view key;  ///< "stability.fail_above"
  double built_in;
  Unit unit;
  Source source;
  std::optional<Effect> effect;  ///< none for a number that only enters a formula. inf turns an upper limit off
  std::string_view comment;      ///< `gpuaccept policy` prints it above the key
};

/// The limits under one heading of a policy file. They live as long as the program.
struct PolicySection {
  std::string_view name;
  std::string_view comment;
  std::span<const Limit> limits;
};

/// The limits that a site has changed. The rules declare the limits themselves, so all_rules.hpp has the functions
/// that read and write a whole policy.
class Policy {
 public:
  /// The built-in one.
  Policy() = default;
  /// Throws InputError.
  Policy(std::string_view toml_bytes, const std::string& file, const std::vector<PolicySection>& sections);

  double value(const Limit& limit) const;
  bool enabled(const Limit& limit) const { return value(limit) != 0; }
  Source source(const Limit& limit) const { return changed_.contains(limit.key) ? Source::overridden : limit.source; }
  Threshold threshold(const Limit& limit) const { return {limit.effect.value(), value(limit), source(limit)}; }
  Thresholds thresholds(const Limit& failing, const Limit& warning) const {
    return {threshold(failing), threshold(warning)};
  }

  std::vector<Override> overrides() const;
  /// Every value, with comments; reading it back gives this policy.
  std::string to_toml(const std::vector<PolicySection>& sections) const;

  bool operator==(const Policy&) const = default;

 private:
  std::map<std::string_view, std::pair<const Limit*, double>> changed_;  ///< by key
};

}  // namespace gpuaccept::acceptance
