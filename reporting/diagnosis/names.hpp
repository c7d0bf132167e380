#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {

/// A host, or anything that may stand for one: an address, a rank, a launcher's task number, a file.
using Name = std::uint32_t;
inline constexpr Name no_name = 0;

/// Who is who, over all the inputs. Lines come in any order, so names are resolved only at the end.
/// Past `most_names`, new ones become `no_name`: their faults still count, but name nobody.
class Names {
 public:
  static constexpr std::size_t most_names = 65'535;

  Names() : entries_(1), slots_(2 * (most_names + 1)) {}

  /// A host that exists, unless `doubt` is called for it.
  Name host(std::string_view text);
  /// A host whose name had a tool's own words on both sides, so that it cannot be the piece of a torn line.
  Name sure_host(std::string_view text);
  /// The other end of a connection, by address or by a host name of any length.
  Name peer(std::string_view text) { return intern(text); }
  Name rank(int number) { return intern("rank " + std::to_string(number)); }
  Name task(int number) { return intern("task " + std::to_string(number)); }
  Name file(int number) { return intern("file " + std::to_string(number)); }

  Name pod(std::string_view text) { return intern("pod " + std::string(text)); }
  /// Who printed a line. Where it has no label, its file stands for its host, if that file has only one.
  Name origin_of(const Line& line);

  /// A name that two hosts claim, as every host claims Docker's bridge address, stands for neither.
  void claim(Name name, Name host);

  /// The host that a rank, a task or a file stands for if no claim settles it, and no other guess differs.
  void guess(Name name, Name host);
  /// Too few lines show that this host exists. It may be a damaged spelling of `meant`.
  void doubt(Name name, Name meant = no_name);
  /// From now on a peer stands for a host only if that host is also named in another way.
  void doubt_unknown_peers() { peers_doubted_ = true; }

  bool is_host(Name name) const { return entries_[name].is_host && !is_doubted(name); }
  bool is_doubted(Name name) const { return entries_[name].doubted && !entries_[name].sure; }
  /// `no_name` for a text that no line has given.
  Name find(std::string_view text) const;
  bool is_known_host(std::string_view text) const { return is_host(find(text)); }
  /// Valid until the next name is made.
  const std::string& text(Name name) const { return entries_[name].text; }
  std::optional<int> rank_number(Name name) const;
  /// The host that a name stands for, or "".
  std::string host_of(Name name) const;
  std::size_t hosts() const;
  bool overflowed() const { return overflowed_; }

 private:
  struct Entry {
    std::string text;
    bool is_host = false;
    bool sure = false;
    bool doubted = false;
    bool guesses_differ = false;
    Name owner = no_name;
    std::set<Name> rivals;  ///< the first few, if several hosts claim it
    Name guessed_owner = no_name;
    Name meant = no_name;
  };

  Name intern(std::string_view text);
  /// The host itself, the one that its damaged name meant, or `no_name`.
  Name existing(Name host) const;
  Name owner_of(Name name) const;
  /// The slot that holds the text, or the empty one where it belongs.
  std::size_t slot_of(std::string_view text, std::size_t hash) const;

  std::vector<Entry> entries_;
  /// A hash table with open addressing, of a name's hash above its number. A log of endless new names is mostly
  /// look-ups that fail, and here those seldom touch anything but this array.
  std::vector<std::uint32_t> slots_;
  bool peers_doubted_ = false;
  bool overflowed_ = false;
};

}  // namespace gpuaccept::logs
