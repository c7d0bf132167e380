#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include <boost/property_tree/xml_parser.hpp>
#include <fmt/format.h>

#include "bench/preflight/passthrough.hpp"
#include "reporting/diagnosis/line_splitter.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::preflight {
namespace {

using XmlTree = boost::property_tree::ptree;

/// The parser recurses, so the depth is limited before it runs.
XmlTree parse_xml(const std::string& text, const std::string& file) {
  constexpr int most_depth = 64;
  int depth = 0;
  for (std::size_t at = text.find('<'); at != std::string::npos; at = text.find('<', at + 1)) {
    const std::string_view rest = std::string_view(text).substr(at);
    const std::string_view closer = rest.starts_with("<!--") ? "-->" : rest.starts_with("<![CDATA[") ? "]]>" : "";
    if (!closer.empty()) at = std::min(text.find(closer, at), text.size());
    if (rest.starts_with("<!") || rest.starts_with("<?")) continue;
    char quote = 0;
    std::size_t end = 1;
    for (; end < rest.size() && (quote != 0 || rest[end] != '>'); ++end) {
      if (rest[end] == '"' || rest[end] == '\'') quote = quote == 0 ? rest[end] : quote == rest[end] ? '\0' : quote;
    }
    depth += rest.starts_with("</") ? -1 : rest[end - 1] == '/' ? 0 : 1;
    if (depth > most_depth || depth < 0)
      throw InputError(fmt::format("{} nests over {} deep, or closes what it never opened", file, most_depth));
    at += end;
  }
  XmlTree tree;
  std::istringstream stream(text);
  try {
    read_xml(stream, tree,
             boost::property_tree::xml_parser::trim_whitespace | boost::property_tree::xml_parser::no_comments);
  } catch (const boost::property_tree::xml_parser_error& error) {
    throw InputError(fmt::format("{}, line {}: not valid XML: {}", file, error.line(), error.message()));
  }
  return tree;
}

std::string attribute_of(const XmlTree& tree, const std::string& path, const std::string& name) {
  return tree.get((path.empty() ? "" : path + ".") + "<xmlattr>." + name, "");
}

GuestDefinition from_domain(const XmlTree& domain) {
  GuestDefinition guest{.libvirt = true,
                        .uefi = attribute_of(domain, "os", "firmware") == "efi" ||
                                attribute_of(domain, "os.loader", "type") == "pflash" ||
                                plain_name(domain.get("os.loader", "")).find("ovmf") != std::string::npos,
                        .machine = attribute_of(domain, "os.type", "machine"),
                        .cpu_mode = attribute_of(domain, "cpu", "mode"),
                        .memory_pinned = domain.count("numatune") > 0};
  const XmlTree none;
  for (const auto& [tag, device] : domain.get_child("devices", none)) {
    if (tag != "hostdev" || attribute_of(device, "", "type") != "pci") continue;
    const auto part = [&device = device](const char* name) {
      return std::strtoul(attribute_of(device, "source.address", name).c_str(), nullptr, 0);
    };
    guest.addresses.push_back(
        fmt::format("{:04x}:{:02x}:{:02x}.{:x}", part("domain"), part("bus"), part("slot"), part("function")));
  }
  for (const auto& [tag, pin] : domain.get_child("cputune", none)) {
    if (tag == "vcpupin") guest.cpu_sets.push_back(attribute_of(pin, "", "cpuset"));
  }
  if (const std::string all = attribute_of(domain, "vcpu", "cpuset"); guest.cpu_sets.empty() && !all.empty())
    guest.cpu_sets.push_back(all);
  guest.cpus_pinned = !guest.cpu_sets.empty();
  return guest;
}

/// `NAME = [ KEY = "value", ... ]`, with the name and the keys as plain_name() gives them.
using Sections = std::multimap<std::string, std::map<std::string, std::string>>;

/// Words, quoted texts, and each of = [ ] , by itself. A text keeps its first quote, so that it is no such sign.
std::vector<std::string> template_tokens(const std::string& text, const std::string& file) {
  std::vector<std::string> tokens;
  for (std::size_t at = 0; (at = text.find_first_not_of(" \t\r\n", at)) != std::string::npos;) {
    std::size_t end = at + 1;
    if (text[at] == '#') {
      at = text.find('\n', at);
      continue;
    }
    if (text[at] == '"') {
      while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
      if (end >= text.size()) throw InputError(file + " has a quotation that never ends");
      tokens.push_back(text.substr(at, end++ - at));
    } else {
      if (std::string_view("=[],").find(text[at]) == std::string_view::npos)
        end = text.find_first_of(" \t\r\n=[],#\"", at);
      tokens.push_back(text.substr(at, end - at));
    }
    at = end;
  }
  return tokens;
}

/// Without the colour codes, no-break spaces and other line ends that copying from a terminal or a web page leaves.
std::string plain_lines(const std::string& text) {
  std::string plain;
  logs::LineSplitter splitter([&](std::string_view line, std::int64_t) { plain.append(line).push_back('\n'); });
  splitter.feed(text + "\n");
  splitter.finish();
  return plain;
}

Sections sections_of_template(const std::string& text, const std::string& file) {
  const std::vector<std::string> tokens = template_tokens(plain_lines(text), file);
  Sections sections;
  std::map<std::string, std::string>* open = nullptr;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at] == "]") open = nullptr;
    if (at + 2 >= tokens.size() || tokens[at + 1] != "=") continue;
    const std::string& value = tokens[at + 2];
    if (open != nullptr) {
      (*open)[plain_name(tokens[at])] = value.substr(value.starts_with('"') ? 1 : 0);
    } else {
      const auto section = sections.insert({plain_name(tokens[at]), {}});
      if (value == "[") open = &section->second;
    }
  }
  if (open != nullptr) throw InputError(file + " has a [ that is never closed");
  return sections;
}

Sections sections_of_xml(const XmlTree& tree) {
  Sections sections;
  for (const auto& [name, section] : tree) {
    auto& keys = sections.insert({plain_name(name), {}})->second;
    for (const auto& [key, value] : section) keys[plain_name(key)] = value.data();
  }
  return sections;
}

GuestDefinition from_template(Sections sections, const std::string& file) {
  if (std::ranges::none_of(std::array{"cpu", "memory", "os", "pci", "disk"},
                           [&](const char* name) { return sections.contains(name); })) {
    throw InputError(file + " is neither a libvirt domain nor an OpenNebula template");
  }
  const auto value = [&](const char* section, const char* key) {
    const auto found = sections.find(section);
    return found == sections.end() ? std::string() : found->second[key];
  };
  const std::string firmware = plain_name(value("os", "firmware"));
  const std::string policy = plain_name(value("topology", "pinpolicy"));
  const bool pinned = (!policy.empty() && policy != "none") || !value("topology", "nodeaffinity").empty();
  GuestDefinition guest{.uefi = !firmware.empty() && firmware != "bios",
                        .machine = value("os", "machine"),
                        .cpu_mode = value("cpumodel", "model"),
                        .cpus_pinned = pinned,
                        .memory_pinned = pinned};
  for (auto& [name, keys] : sections) {
    if (name != "pci") continue;
    const std::string address = lower_case(keys["shortaddress"]);
    if (!address.empty())
      guest.addresses.push_back(std::ranges::count(address, ':') == 1 ? "0000:" + address : address);
    const std::string kind = keys["class"];
    if (address.empty() && plain_name(keys["vendor"]) == "10de" && (kind.empty() || kind.starts_with("03")))
      guest.any_nvidia_device = true;
  }
  return guest;
}

}  // namespace

GuestDefinition parse_guest_definition(const std::string& bytes, const std::string& file) {
  const std::string text = decode_text(bytes);
  // A title line, or the prompt that it was copied with, may come first.
  const std::size_t xml = std::min({text.find("<domain"), text.find("<VMTEMPLATE"), text.find("<VM>")});
  if (xml == std::string::npos) return from_template(sections_of_template(text, file), file);
  const XmlTree tree =
      parse_xml(std::string(std::count(text.begin(), text.begin() + xml, '\n'), '\n') + text.substr(xml), file);
  const auto& [root, content] = tree.front();
  return root == "domain" ? from_domain(content)
                          : from_template(sections_of_xml(content.get_child("TEMPLATE", content)), file);
}

}  // namespace gpuaccept::preflight
