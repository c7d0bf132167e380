// A collector's log has a JSON object on each of millions of lines. So it is read with simdjson, which unlike
// nlohmann_json allocates nothing for a line.
#include <simdjson.h>

#include "reporting/diagnosis/wrappers.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::logs {
namespace {

/// A string's text. The journal writes a string that holds a control character as a list of bytes, which go to
/// `buffer`.
std::optional<std::string_view> string_or_bytes(simdjson::dom::element value, std::string& buffer) {
  if (std::string_view text; value.get(text) == simdjson::SUCCESS) return text;
  simdjson::dom::array bytes;
  if (value.get(bytes) != simdjson::SUCCESS) return std::nullopt;
  buffer.clear();
  for (const simdjson::dom::element byte : bytes) {
    std::uint64_t code = 0;
    if (byte.get(code) != simdjson::SUCCESS) return std::nullopt;
    buffer += static_cast<char>(code);
  }
  return buffer;
}

bool names_the_kernel(simdjson::dom::element value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS && text == "kernel";
}

}  // namespace

struct Envelope::Parser {
  /// The object lives until the next call.
  std::optional<simdjson::dom::object> object_in(std::string_view text) {
    // In a list of entries, a comma follows each.
    text = text.substr(0, text.rfind('}') + 1);
    simdjson::dom::object object;
    simdjson::error_code error = json.parse(text.data(), text.size()).get(object);
    // Some collectors copy a program's bytes as they are.
    if (error == simdjson::UTF8_ERROR) error = json.parse(valid_utf8(text)).get(object);
    return error == simdjson::SUCCESS ? std::optional(object) : std::nullopt;
  }

  simdjson::dom::parser json;
  std::string message_bytes;
  std::string host_bytes;
};

Envelope::Envelope() : parser_(std::make_unique<Parser>()) {}
Envelope::~Envelope() = default;

bool Envelope::open(std::string_view text) {
  if (!text.starts_with('{')) return false;
  const std::optional<simdjson::dom::object> entry = parser_->object_in(text);
  if (!entry) return false;
  label = {};
  written_time = {};
  utc_seconds.reset();
  std::optional<std::string_view> found;
  bool from_journal = false;
  bool has_stream = false;
  for (const auto [key, value] : *entry) {
    if (key == "log" || key == "MESSAGE") {
      found = string_or_bytes(value, parser_->message_bytes);
      from_journal = key == "MESSAGE";
    } else if (key == "stream") {
      has_stream = true;
    } else if (std::string_view time; key == "time" && value.get(time) == simdjson::SUCCESS) {
      written_time = time;
    } else if (key == "__REALTIME_TIMESTAMP" && value.get(time) == simdjson::SUCCESS) {
      if (const std::optional<double> microseconds = to_number(time); microseconds > 0 && microseconds < 1e17)
        utc_seconds = static_cast<std::int64_t>(*microseconds / 1e6);
    } else if (key == "_HOSTNAME") {
      label.host = string_or_bytes(value, parser_->host_bytes).value_or("");
    } else if (key == "_TRANSPORT" || key == "SYSLOG_IDENTIFIER") {
      label.kernel = label.kernel || names_the_kernel(value);
    }
  }
  if (!found) return false;
  message = *found;
  label.system_log = from_journal;
  // Any program's JSON may have a "log". Docker puts it first, and collectors that reorder the keys keep "stream".
  return from_journal || has_stream || entry->begin().key() == "log";
}

}  // namespace gpuaccept::logs
