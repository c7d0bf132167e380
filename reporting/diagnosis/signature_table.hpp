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

  /// What follows `before_host` in a line that matches. "[" stands for the last "[host:pid" before the phrase.
  std::string_view from_host(std::string_view text) const {
    const std::size_t start = before_host == "[" ? before(text, phrase).rfind('[') : 0;
    return after(text.substr(std::min(start, text.size())), before_host);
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
