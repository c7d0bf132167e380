#include "reporting/rules/peers.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {

analysis::PeerRules peer_rules(const Policy& policy, const Thresholds& thresholds) {
  return {.least_fast_parts = policy.value(peer_limits::least_fast_parts),
          .least_fast_share = policy.value(peer_limits::least_fast_share),
          .agree_within = policy.value(peer_limits::agree_within),
          .least_parts_for_spread = policy.value(peer_limits::least_parts_for_spread),
          .share_of_lead = policy.value(peer_limits::share_of_lead),
          .spread_margin = policy.value(peer_limits::spread_margin),
          .standard_errors = policy.value(peer_limits::standard_errors),
          .lead_factor_of_a_few = policy.value(peer_limits::lead_factor_of_a_few),
          .least_lead = std::ranges::min(thresholds, {}, &Threshold::value).value};
}

std::optional<PartResult> doubt_about(const analysis::PeerGroupRate& peers, std::string_view measure,
                                      const std::function<std::string(std::size_t)>& host_of) {
  if (!peers.is_in_doubt()) return std::nullopt;
  PartResult row{.status = Status::warn, .source = Source::ours, .part = {.kind = Part::Kind::fleet}};
  if (peers.faster_few.empty()) {
    row.part.name = fmt::format("the scatter of {}", measure);
    row.detail = fmt::format("{} scatters so widely that a part {:.0f}% below its peers would not show", measure,
                             100 * peers.scatter);
    row.advice =
        "Drain nothing for this. See that nothing else uses these hosts, and measure again. If it still scatters, give "
        "a site baseline with the rate that you accept.";
    return row;
  }
  row.part.name = "most of the fleet";
  row.detail = fmt::format("in {}, most of the fleet is {:.0f}% below {}, as on {}", measure,
                           100 * (1 - peers.rate.value / peers.faster_rate),
                           counted(peers.faster_few.size(), "faster result"), host_of(peers.faster_few.front()));
  row.advice =
      "So few results may be luck, so drain nothing for this. If that host is as fast again, the others are slow: "
      "compare their settings, firmware and cooling with its own.";
  return row;
}

}  // namespace gpuaccept::acceptance
