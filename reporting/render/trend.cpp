#include <nlohmann/json.hpp>

#include "reporting/render/formats.hpp"
#include "reporting/render/text_page.hpp"
#include "reporting/render/wording.hpp"

namespace gpuaccept::render {

std::string to_terminal(const Trend& trend) {
  constexpr std::size_t most_listed = 20;
  constexpr std::size_t most_declines = 3;
  Page page(false);
  page.paragraph(scope_of(trend));
  for (const DecliningPart& part : std::span(trend.culprits).first(std::min(trend.culprits.size(), most_listed))) {
    page.blank_line();
    page.paragraph(title_of(part));
    for (const Decline& decline : std::span(part.declines).first(std::min(part.declines.size(), most_declines)))
      page.paragraph(describe(decline), "  ");
    if (!part.changes.empty()) page.paragraph("Changed at that time: " + first_few(part.changes), "  ");
  }
  if (!trend.changes.empty()) {
    std::vector<Row> rows{{"Seen on", "Changed", "From", "To", "Hosts"}};
    for (const SetupChange& change : std::span(trend.changes).last(std::min(trend.changes.size(), most_listed))) {
      const std::string hosts = slurm_host_list(change.hosts);
      rows.push_back({change.date.substr(0, 10), change.what, change.before, change.after,
                      hosts.size() > 40 ? counted(change.hosts.size(), "host") : hosts});
    }
    page.blank_line();
    page.table(rows, "<<<<<");
  }
  page.blank_line();
  if (std::max(trend.culprits.size(), trend.changes.size()) > most_listed)
    page.paragraph("These lists are cut short; --json has them whole.");
  for (const std::string& note : trend.notes) page.paragraph(note);
  page.paragraph(conclusion_of(trend));
  return page.text();
}

std::string to_json(const Trend& trend) {
  using Json = nlohmann::ordered_json;
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json document{{"runs", trend.runs},
                {"first_date", or_null(trend.first_date)},
                {"last_date", or_null(trend.last_date)},
                {"followed", {{"gpus", trend.gpus}, {"adapters", trend.adapters}, {"hosts", trend.hosts}}},
                {"culprits", Json::array()},
                {"changes", Json::array()},
                {"notes", trend.notes}};
  for (const DecliningPart& part : trend.culprits) {
    const auto declines = transformed(part.declines, [](const Decline& each) {
      return Json{{"measure", each.measure}, {"unit", each.unit},   {"before", each.before},        {"now", each.now},
                  {"change", each.change},   {"since", each.since}, {"runs_since", each.runs_since}};
    });
    document["culprits"].push_back({{"kind", name_of(part.kind)},
                                    {"name", part.name},
                                    {"hosts", part.hosts},
                                    {"serial", or_null(part.serial)},
                                    {"checks", Json::array({"trend"})},
                                    {"declines", declines},
                                    {"changes", part.changes}});
  }
  for (const auto& [date, what, before, after, hosts] : trend.changes)
    document["changes"].push_back({{"date", date}, {"what", what}, {"old", before}, {"new", after}, {"hosts", hosts}});
  return document.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace gpuaccept::render
