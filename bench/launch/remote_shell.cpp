#include "bench/launch/remote_shell.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>

#include "bench/launch/settings.hpp"
#include "reporting/store/pending_file.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::launching {
namespace {

/// mpirun too starts the ranks of these without ssh, so this host needs no key to itself.
std::vector<std::string> addresses_of_this_host() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  const std::string own = lower_case(name.data());
  std::vector<std::string> addresses{"localhost", own, own.substr(0, own.find('.'))};
  ifaddrs* interfaces = nullptr;
  if (::getifaddrs(&interfaces) != 0) return addresses;
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    const in_addr& address = reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr;
    addresses.emplace_back(::inet_ntop(AF_INET, &address, name.data(), name.size()));
  }
  ::freeifaddrs(interfaces);
  return addresses;
}

using OpenFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

OpenFile open_file(const std::filesystem::path& path, const char* mode) {
  OpenFile file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file) throw InputError(fmt::format("cannot open {}: {}", path.string(), std::strerror(errno)));
  return file;
}

/// Ten minutes of silence, after which mpirun's connection to a host ends.
constexpr const char* long_patience = "ServerAliveCountMax=120";

std::vector<std::string> with_patience(std::vector<std::string> options, const std::string& patience) {
  std::ranges::replace(options, std::string(long_patience), patience);
  return options;
}

}  // namespace

RemoteShell::RemoteShell(const runtime::Environment& environment)
    : options_(words_in(environment, "GPUACCEPT_SSH_OPTIONS")), own_addresses_(addresses_of_this_host()) {
  // ssh takes the first value that it is given, so the user's win.
  for (const char* option : {"BatchMode=yes", "ConnectTimeout=5", "ServerAliveInterval=5", long_patience})
    append(options_, std::array{"-o", option});
}

runtime::ChildProcess::Launch RemoteShell::launch_on(const Host& host, const Script& script) const {
  std::vector<std::string> command{"sh", "-c", script.text, "sh"};
  append(command, script.parameters);
  if (std::ranges::count(own_addresses_, lower_case(host.address)) > 0) return {.words = command};
  std::vector<std::string> ssh{"ssh", "-x", "-T"};
  // A host may die in the middle of a copy, and the launcher must not wait for it as long as mpirun does.
  append(ssh, with_patience(options_, "ServerAliveCountMax=4"));
  append(ssh, std::array<std::string, 3>{"--", host.address, joined(transformed(command, shell_quoted), " ")});
  return {.words = ssh};
}

Answer RemoteShell::run(const Host& host, const Script& script, const std::string& input) const {
  const runtime::Capture buffer;
  if (::pwrite(buffer.descriptor(), input.data(), input.size(), 0) != std::ssize(input))
    throw std::system_error(errno, std::generic_category(), "pwrite");
  runtime::ChildProcess::Launch launch = launch_on(host, script);
  launch.input = buffer.descriptor();
  return ask(launch, script.seconds);
}

Answer RemoteShell::send(const Host& host, const Script& script, const std::filesystem::path& file) const {
  const OpenFile input = open_file(file, "re");
  runtime::ChildProcess::Launch launch = launch_on(host, script);
  launch.input = ::fileno(input.get());
  return ask(launch, script.seconds);
}

Answer RemoteShell::fetch(const Host& host, const std::filesystem::path& remote,
                          const std::filesystem::path& file) const {
  const Script script{R"sh([ -e "$1" ] || exit $2; echo "bytes: $(wc -c <"$1")" >&2; cat "$1")sh",
                      {remote, std::to_string(no_such_file)},
                      copying_seconds};
  store::PendingFile pending(file, true);
  const OpenFile output = open_file(pending.path(), "we");
  runtime::ChildProcess::Launch launch = launch_on(host, script);
  launch.output = ::fileno(output.get());
  Answer answer = ask(launch, script.seconds);
  if (!answer.succeeded()) return answer;
  // ssh may succeed though it could not write all that it received, as on a full disk.
  constexpr std::string_view label = "bytes: ";
  const std::size_t at = answer.errors.rfind(label);
  const std::uintmax_t bytes =
      at == std::string::npos ? 0 : std::strtoull(&answer.errors[at + label.size()], nullptr, 10);
  if (const std::uintmax_t written = std::filesystem::file_size(pending.path()); written < bytes)
    throw InputError(fmt::format("only {} of the {} bytes of {} could be written", written, bytes, file.string()));
  pending.publish();
  return answer;
}

std::string advice_on(const std::string& complaint) {
  const auto says = [&](const char* phrase) { return complaint.find(phrase) != std::string::npos; };
  if (says("Permission denied (") || says("Too many authentication failures"))
    return "ssh must log in without a password: run ssh-copy-id HOST, or set GPUACCEPT_SSH_OPTIONS='-i KEY -l USER'.";
  if (says("Host key verification failed"))
    return "ssh does not know that host's key, or it has changed: log in once with ssh, and check it.";
  if (says("File exists"))
    return "Two of the names are one host, or the hosts share that folder: set GPUACCEPT_SCRATCH to one of their own.";
  if (says("mkdir")) return "Set GPUACCEPT_SCRATCH to a folder that each host has for itself, and can write to.";
  return "Check the name, and that the host is up. To reject a dead host and test the others, give 'accept' --absent "
         "HOST.";
}

}  // namespace gpuaccept::launching
