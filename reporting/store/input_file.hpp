#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace gpuaccept::store {

/// The checksum that `sha256sum` prints, of bytes that come in pieces.
class Sha256 {
 public:
  Sha256();
  void add(std::string_view bytes);
  /// In hexadecimal. Nothing may be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

enum class Checksum : bool { skip, keep };

/// A file, a pipe or, for "-", standard input, whose start can be looked at before deciding how to read it.
/// Throws InputError when it cannot be read or is empty.
class InputFile {
 public:
  explicit InputFile(const std::string& path, Checksum checksum = Checksum::skip);

  /// For messages.
  const std::string& name() const { return name_; }
  /// Whether the path can be opened again, as a pipe's cannot.
  bool is_regular() const { return regular_; }
  /// The first 64 KiB.
  std::string_view start() const { return start_; }
  /// The next bytes, beginning with those of start(); 0 at the end.
  std::size_t read(char* buffer, std::size_t size);
  /// Everything; more than `most_bytes` is refused.
  std::string read_all(std::size_t most_bytes);
  /// Reads what is left, and returns the SHA-256 of the whole. Only once, and only with Checksum::keep.
  std::string sha256();

 private:
  std::size_t read_more(char* buffer, std::size_t size);

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  bool regular_ = false;
  std::string start_;
  std::size_t start_used_ = 0;
  std::optional<Sha256> checksum_;
};

}  // namespace gpuaccept::store
