#include "reporting/render/html/markup.hpp"

#include <algorithm>
#include <array>

#include "reporting/render/wording.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::render {

Html::Html(std::string_view text) : markup_(markup_safe(clipped(text, 1500))) {}

Html Html::trusted(std::string markup) {
  Html piece;
  piece.markup_ = std::move(markup);
  return piece;
}

Html& Html::operator+=(const Html& more) {
  markup_ += more.markup_;
  return *this;
}

std::string clipped(std::string_view text, std::size_t most_bytes) {
  if (text.size() <= most_bytes) return std::string(text);
  return std::string(first_bytes(text, most_bytes)) + "…";
}

std::string without_domain(const std::string& host) {
  return host.find_first_not_of("0123456789.") == std::string::npos ? host : host.substr(0, host.find('.', 1));
}

std::string_view sign_of(Status status) {
  constexpr std::array<std::string_view, 5> signs{"✓", "▲", "✕", "?", "–"};
  return signs.at(static_cast<std::size_t>(status));
}

Html badge(Status status) {
  std::string words(name_of(status));
  std::ranges::replace(words, '_', ' ');
  return html(R"(<span class="badge {}">{} {}</span>)", name_of(status), sign_of(status), words);
}

Html subsection(std::string_view title, const Html& body) {
  return body.empty() ? body : html("<h3>{}</h3>\n{}", title, body);
}

Html figure(std::string_view title, const Html& body, const Html& caption) {
  if (body.empty()) return body;
  return html("<figure><h4>{}</h4>{}<figcaption>{}</figcaption></figure>\n", title, body, caption);
}

Table::Table(std::vector<std::string_view> headings, std::size_t most_rows)
    : headings_(std::move(headings)), most_rows_(most_rows) {}

void Table::add(const std::vector<Html>& cells) {
  if (++rows_ > most_rows_) return;
  Html row;
  for (std::size_t column = 0; column < cells.size(); ++column) {
    row += headings_.at(column).starts_with('>') ? html("<td class=n>{}</td>", cells[column])
                                                 : html("<td>{}</td>", cells[column]);
  }
  body_ += html("<tr>{}</tr>\n", row);
}

Html Table::markup() const {
  if (rows_ == 0) return {};
  Html head;
  for (const std::string_view heading : headings_) {
    head += heading.starts_with('>') ? html("<th class=n>{}</th>", heading.substr(1)) : html("<th>{}</th>", heading);
  }
  Html table =
      html("<div class=scroll><table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>\n", head, body_);
  if (rows_ > most_rows_) table += html("<p class=note>And {}.</p>\n", counted(rows_ - most_rows_, "more row"));
  return table;
}

}  // namespace gpuaccept::render
