#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;

namespace gpuaccept::logs {

/// Unpacks gzip as it comes. It reads joined members too, of which nvidia-bug-report.sh writes hundreds.
class Gunzip {
 public:
  static constexpr std::string_view magic = "\x1f\x8b";

  explicit Gunzip(std::uint64_t most_mebibytes = 2048);

  /// Throws InputError for damaged data, and past the limit on the unpacked size.
  void feed(std::string_view bytes, const std::function<void(std::string_view)>& take);
  bool is_cut_short() const { return inside_member_; }

 private:
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> stream_;
  std::string block_;
  std::uint64_t most_mebibytes_;
  std::uint64_t unpacked_bytes_ = 0;
  bool inside_member_ = false;
};

}  // namespace gpuaccept::logs
