// Page one of the report, for someone who signs and is no engineer. It fits one sheet of A4 or Letter: each list has a
// bound, and the type gets smaller as the page fills.
#include <array>
#include <cmath>

#include "reporting/render/html/plain_words.hpp"
#include "reporting/render/html/sections.hpp"
#include "reporting/render/wording.hpp"

namespace gpuaccept::render {
namespace {

constexpr std::size_t most_terms_on_sheet = 36;
constexpr std::size_t most_open_items = 8;
constexpr std::size_t most_node_list_bytes = 150;

/// An estimate from above of the height that the page's text takes. A page with no script cannot measure itself.
class SheetSpace {
 public:
  struct Cell {
    std::size_t bytes;
    double share_of_width = 1;
  };

  /// A line of text, or a row of a table. `scale` is its type's size against the page's.
  void add(std::vector<Cell> cells, double scale = 1, double padding_ems = 0.35) {
    rows_.push_back({std::move(cells), scale, padding_ems});
  }
  void add_blank(double ems) { add({}, 1, ems); }

  int largest_type_pixels() const {
    constexpr int largest = 17;
    constexpr int smallest = 10;
    int pixels = largest;
    while (pixels > smallest && height_at(pixels) > height_pixels) --pixels;
    return pixels;
  }

 private:
  // A4's width and Letter's height, less the margins, at the zoom at which style.hpp prints.
  static constexpr double width_pixels = 976;
  static constexpr double height_pixels = 1320;
  static constexpr double letter_ems = 0.58;  // of DejaVu Sans, the widest likely font, with what line breaks waste
  static constexpr double line_ems = 1.3;

  struct SheetRow {
    std::vector<Cell> cells;
    double scale;
    double padding_ems;
  };

  double height_at(int pixels) const {
    double ems = 0;
    for (const auto& [cells, scale, padding_ems] : rows_) {
      double lines = 0;
      for (const auto& [bytes, share] : cells)
        lines = std::max(
            lines, std::ceil(static_cast<double>(bytes + 1) * letter_ems * scale * pixels / (share * width_pixels)));
      ems += lines * scale * line_ems + padding_ems;
    }
    return ems * pixels;
  }

  std::vector<SheetRow> rows_;
};

Html badge_of(Term::State state) {
  struct Look {
    Status status;
    std::string_view words;
  };
  constexpr std::array<Look, 6> looks{{{Status::pass, "Yes"},
                                       {Status::warn, "See below"},
                                       {Status::warn, "Waived"},
                                       {Status::warn, "In part"},
                                       {Status::not_measured, "Not shown"},
                                       {Status::fail, "No"}}};
  const Look& look = looks.at(static_cast<std::size_t>(state));
  return html(R"(<span class="badge {}">{} {}</span>)", name_of(look.status), sign_of(look.status), look.words);
}

/// A line would otherwise break in the middle of a node's number.
Html breaking_at_commas(const std::string& list) {
  Html pieces;
  for (const std::string& piece : split(list, ',')) pieces += pieces.empty() ? Html(piece) : html(",<wbr>{}", piece);
  return pieces;
}

/// The terms that do not hold are the last to be left out.
std::vector<Term> terms_for_sheet(const std::vector<Term>& all) {
  if (all.size() <= most_terms_on_sheet) return all;
  std::vector<Term> terms = all;
  std::ranges::stable_sort(terms, std::greater{}, &Term::state);
  terms.resize(most_terms_on_sheet);
  return terms;
}

class Certificate {
 public:
  explicit Certificate(const Report& report) : report_(report), verdict_(report.verdict) {
    for (const Node& node : verdict_.nodes) {
      nodes_[node.status].push_back(node.name);
      if (node.status > Node::Status::waived) continue;
      ++accepted_;
      accepted_gpus_ += node.serials.size();
    }
  }

  Html markup() {
    add_title();
    add_outcome();
    add_terms();
    add_nodes();
    add_list("What the tests covered", what_was_covered(report_));
    add_open_items();
    add_signatures();
    return html("<section id=\"certificate\" style=\"font-size: {}px\">{}</section>\n", space_.largest_type_pixels(),
                page_);
  }

 private:
  void add_heading(std::string_view text) {
    page_ += html("<h3>{}</h3>", text);
    space_.add_blank(2.45);
  }

  void add_paragraph(const std::string& text) {
    page_ += html("<p>{}</p>", text);
    space_.add({{text.size()}});
  }

  void add_note(const std::string& text) {
    page_ += html("<p class=note>{}</p>", text);
    space_.add({{text.size()}}, 0.85);
  }

  void add_list(std::string_view heading, const std::vector<std::string>& items) {
    add_heading(heading);
    Html list;
    for (const std::string& item : items) {
      list += html("<li>{}</li>", item);
      space_.add({{item.size(), 0.97}}, 1, 0);
    }
    page_ += html("<ul>{}</ul>\n", list);
  }

  void add_title() {
    const std::string title = report_.title.empty() ? "GPU cluster acceptance" : clipped(report_.title, 200);
    page_ += html("<h1>{}</h1>", title);
    space_.add({{title.size(), 0.8}}, 1.5);  // bold is wider
    const std::vector<const acceptance::Run*> runs = acceptance::in_order_of_time(report_.evidence);
    const std::string first = runs.front()->results.provenance.start_time.substr(0, 10);
    const std::string last = runs.back()->results.provenance.start_time.substr(0, 10);
    add_note(fmt::format("Certificate of acceptance for {}. Tests began on {}{}.", fleet_in(report_.evidence, "node"),
                         first, last == first ? "" : ", and the last of them on " + last));
  }

  bool is_whole() const { return verdict_.outcome <= Outcome::warn; }
  /// A term of the whole delivery counts for no node's status, and yet no node is to be signed for without it.
  bool has_open_item_of_the_whole() const {
    return std::ranges::any_of(verdict_.parts, [](const PartResult& row) {
      const bool blocks_a_pass = !row.replaced && (row.status == Status::fail || row.is_gap());
      // The GPUs that the fleet lacks in all are those of the nodes that are not accepted.
      const bool counts_gpus = row.id == "inventory";
      return blocks_a_pass && row.hosts.empty() && !row.effect && !counts_gpus;
    });
  }
  bool is_in_part() const {
    return !is_whole() && accepted_ > 0 && accepted_ < verdict_.nodes.size() && !has_open_item_of_the_whole();
  }

  void add_outcome() {
    const bool failed = verdict_.outcome == Outcome::fail;
    const std::string tally =
        fmt::format("{} of {}", grouped(static_cast<double>(accepted_)), counted(verdict_.nodes.size(), "node"));
    Status look = failed ? Status::fail : Status::not_measured;
    std::string headline = failed ? "Not accepted" : "Not yet accepted";
    std::string meaning = failed ? "Something has failed: see the open items." : "Some tests are still missing.";
    if (is_whole()) {
      const bool passed = verdict_.outcome == Outcome::pass;
      look = passed ? Status::pass : Status::warn;
      headline = (passed ? "Accepted: " : "Accepted with reservations: ") + tally;
      meaning = passed ? "Everything that was tested is within its limits." : "The open items say what is reserved.";
    } else if (is_in_part()) {
      look = Status::warn;
      headline = "Accepted in part: " + tally;
      meaning = "The delivery as a whole is not accepted until the open items are settled.";
    } else if (accepted_ > 0) {
      meaning = fmt::format(
          "The tests of single nodes accept {}, but an item that concerns the whole delivery is open.", tally);
    }
    meaning += fmt::format(" The verdict is {}.", name_of(verdict_.outcome));
    if (verdict_.built_in_outcome) {
      meaning += fmt::format(" It rests on the site's own limits; the standard ones give {}.",
                             name_of(*verdict_.built_in_outcome));
    }
    page_ += html("<div class=\"outcome {}\"><strong>{} {}</strong>{}</div>\n", name_of(look), sign_of(look), headline,
                  meaning);
    space_.add({{meaning.size(), 0.95}}, 1, 4);
  }

  void add_terms() {
    add_heading("The order");
    if (verdict_.terms.empty()) {
      return add_paragraph(report_.criteria.order.empty() ? "None was given, so nothing was compared with a contract."
                                                          : "It states nothing that these tests could show.");
    }
    Html rows;
    for (const Term& term : terms_for_sheet(verdict_.terms)) {
      const std::string title = clipped(term.title, 64);
      const std::string ordered = clipped(term.ordered, 40);
      const std::string measured = term.measured.empty() ? "–" : clipped(term.measured, 56);
      rows += html("<tr><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n", title, ordered, measured,
                   badge_of(term.state));
      space_.add({{title.size(), 0.35}, {ordered.size(), 0.2}, {measured.size(), 0.28}});
    }
    page_ += html(
        "<table class=terms><thead><tr><th>Term</th><th>Ordered</th><th>Measured</th><th>Holds?</th></tr></thead>"
        "<tbody>\n{}</tbody></table>",
        rows);
    space_.add_blank(1.7);
    std::string note = fmt::format("Measured is the worst result on the {}nodes.", accepted_ > 0 ? "accepted " : "");
    if (std::ranges::count(verdict_.terms, Term::State::holds_in_part, &Term::state) > 0)
      note += " “In part” means on those nodes, but not on all.";
    if (verdict_.terms.size() > most_terms_on_sheet) {
      note += fmt::format(" The section “The order” has {}, none of them worse than these.",
                          counted(verdict_.terms.size() - most_terms_on_sheet, "more term"));
    }
    add_note(note);
  }

  void add_nodes() {
    using enum Node::Status;
    add_heading("The nodes");
    Html rows;
    for (const auto& [status, title] :
         {std::pair{accepted, "Accepted"}, {waived, "Waived"}, {rejected, "Rejected"}, {untested, "Untested"}}) {
      const std::vector<std::string>& names = nodes_[status];
      const std::string list = names.empty() ? "" : some_nodes(names, most_node_list_bytes);
      rows += html("<tr><th>{}</th><td class=n>{}</td><td>{}</td></tr>\n", title,
                   grouped(static_cast<double>(names.size())), breaking_at_commas(list));
      space_.add({{list.size(), 0.7}});
    }
    page_ += html("<table class=tally><tbody>\n{}</tbody></table>", rows);
    if (!nodes_[waived].empty()) add_note("A waived node has a known fault, and the owner takes it all the same.");
  }

  void add_open_items() {
    std::vector<std::string> items = open_items(verdict_);
    if (const std::size_t count = items.size(); count > most_open_items) {
      items.resize(most_open_items - 1);
      items.push_back(fmt::format("And {} more, which the following pages give.",
                                  grouped(static_cast<double>(count - items.size()))));
    }
    if (!items.empty()) return add_list("Open items", items);
    add_heading("Open items");
    add_paragraph("None.");
  }

  std::string what_is_signed() const {
    if (!is_whole() && !is_in_part())
      return "By signing, both parties record these results. The owner does not accept the delivery by this.";
    const std::string gpus = accepted_gpus_ == 0 ? ""
                                                 : fmt::format(", with the {} whose serial numbers end this report",
                                                               counted(accepted_gpus_, "GPU"));
    const std::string nodes = fmt::format("the {} counted above as accepted{}{}", counted(accepted_, "node"),
                                          nodes_.at(Node::Status::waived).empty() ? "" : " or waived", gpus);
    if (verdict_.outcome == Outcome::pass)
      return fmt::format("By signing, the owner accepts {}, and the supplier agrees with these results.", nodes);
    return fmt::format(
        "By signing, the owner accepts {}{}. The supplier agrees with these results, and that the open items remain "
        "open.",
        nodes, is_in_part() ? ", and no others" : "");
  }

  void add_signatures() {
    add_heading("What is signed");
    add_paragraph(what_is_signed());
    const std::vector<Input>& inputs = verdict_.inputs;
    const auto checksum =
        inputs.empty() ? report_.sha256_by_file.end() : report_.sha256_by_file.find(inputs.front().file);
    if (checksum != report_.sha256_by_file.end()) {
      add_note(fmt::format("The evidence is {} (SHA-256 {:.16}…){}. The section “Record” identifies each file in full.",
                           clipped(checksum->first, 60), checksum->second,
                           inputs.size() == 1 ? "" : " and " + counted(inputs.size() - 1, "more file")));
    }
    page_ += signature_lines();
    space_.add_blank(8.5);
  }

  const Report& report_;
  const Verdict& verdict_;
  std::map<Node::Status, std::vector<std::string>> nodes_;
  std::size_t accepted_ = 0;  ///< with the waived ones
  std::size_t accepted_gpus_ = 0;
  Html page_;
  SheetSpace space_;
};

}  // namespace

Html certificate(const Report& report) { return report.verdict.nodes.empty() ? Html() : Certificate(report).markup(); }

Html signature_lines() {
  return html(
      "<div class=signatures><span>For the owner: name</span><span>Signature</span><span>Date</span>"
      "<span>For the supplier: name</span><span>Signature</span><span>Date</span></div>");
}

Html order_section(const Report& report) {
  const std::vector<Term>& terms = report.verdict.terms;
  const auto plainly_holds = [](const Term& term) { return term.state == Term::State::holds; };
  if (terms.size() <= most_terms_on_sheet && std::ranges::all_of(terms, plainly_holds))
    return {};  // page one says it all
  Table table({"Holds?", "Term", "Ordered", "Measured", "Not plainly on"}, 1000);
  for (const Term& term : terms)
    table.add({badge_of(term.state), term.title, term.ordered, term.measured, slurm_host_list(term.hosts)});
  return table.markup();
}

}  // namespace gpuaccept::render
