#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <vector>

#include "reporting/diagnosis/ledger.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"

namespace gpuaccept::logs {

/// A wording, and what it means.
struct Signature {
  std::string_view phrase;
  Meaning fault;
  std::string_view also;         ///< the line must hold this too
  std::string_view before_host;  ///< what precedes the host that the line is about, where it names one
  bool is_answer = false;        ///< it counts only as a tool's own answer, and not where a program quotes one

  /// Whom a line that matches is about. `no_name` if it names nobody, a list such as n[1-4], or the piece of a torn
  /// line.
  Name named_in(const Line& line, Names& names) const {
    const std::string_view text = line.text;
    // "[" stands for the last "[host:pid" before the phrase.
    const bool in_brackets = before_host == "[";
    const std::size_t start = in_brackets ? before(text, phrase).rfind('[') : 0;
    const std::string_view named = after(text.substr(std::min(start, text.size())), before_host);
    const std::string_view host = leading(named, is_host_character);
    const std::string_view rest = named.substr(host.size());
    if (rest.empty() && line.lacks_end) return no_name;  // "n1" may be the start of "n12"
    const bool is_framed = in_brackets
                               ? starts_like(rest, ":9") && !contains(before(rest, "]"), "[")
                               : begins(rest, ": task") || begins(rest, ", device ") || begins(rest, " exited on");
    if (is_framed && !in_brackets && std::ranges::any_of(host, is_letter)) return names.sure_host(host);
    // A bracket or the end of a line is too little to show that a name is whole. It may also be an address.
    return is_framed || trim(rest).empty() || begins(rest, ": ") ? names.peer(host) : no_name;
  }
};

/// Finds the first of some signatures that a line matches.
class SignatureTable {
 public:
  SignatureTable(std::initializer_list<std::span<const Signature>> lists) {
    for (const std::span<const Signature> list : lists) {
      for (const Signature& signature : list) {
        finder_.add(signature.phrase, signatures_.size());
        signatures_.push_back(&signature);
      }
    }
  }

  /// Null where there is none.
  const Signature* match(std::string_view text) const {
    std::size_t first = signatures_.size();
    int tries = 64;  // an endless line may repeat a phrase whose `also` is nowhere in it
    finder_.for_each(text, [&](std::size_t place) {
      const std::string_view also = signatures_[place]->also;
      if (place < first && (also.empty() || (tries-- > 0 && contains(text, also)))) first = place;
    });
    return first < signatures_.size() ? signatures_[first] : nullptr;
  }

  const std::vector<const Signature*>& signatures() const { return signatures_; }

  /// Adds the phrases without which `match` finds nothing.
  void add_phrases(PhraseFinder& router, std::uint64_t tag) const {
    for (const Signature* signature : signatures_) router.add(signature->phrase, tag);
  }

 private:
  PhraseFinder finder_;
  std::vector<const Signature*> signatures_;
};

}  // namespace gpuaccept::logs
