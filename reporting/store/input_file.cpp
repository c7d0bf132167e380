#include "reporting/store/input_file.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "reporting/text/input_error.hpp"

namespace gpuaccept::store {
namespace {

void check_openssl(int status) {
  if (status != 1) throw std::runtime_error("OpenSSL cannot compute a SHA-256");
}

constexpr std::size_t block_bytes = 65536;

int close_unless_standard(std::FILE* file) { return file == stdin ? 0 : std::fclose(file); }

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check_openssl(context_ ? EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) : 0);
}

void Sha256::add(std::string_view bytes) {
  check_openssl(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

std::string Sha256::finish() {
  std::array<unsigned char, 32> digest{};
  check_openssl(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

InputFile::InputFile(const std::string& path, Checksum checksum)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? stdin : std::fopen(path.c_str(), "rb"), close_unless_standard) {
  if (!file_) throw InputError(fmt::format("cannot read {}: {}", name_, std::strerror(errno)));
  std::error_code ignored;
  regular_ = path != "-" && std::filesystem::is_regular_file(path, ignored);
  if (checksum == Checksum::keep) checksum_.emplace();
  start_.resize(block_bytes);
  start_.resize(read_more(start_.data(), start_.size()));
  if (start_.empty()) throw InputError(name_ + " is empty");
}

std::size_t InputFile::read(char* buffer, std::size_t size) {
  if (start_used_ == start_.size()) return read_more(buffer, size);
  const std::size_t copied = start_.copy(buffer, size, start_used_);
  start_used_ += copied;
  return copied;
}

std::string InputFile::read_all(std::size_t most_bytes) {
  std::string bytes;
  std::string block(block_bytes, '\0');
  while (const std::size_t count = read(block.data(), block.size())) {
    bytes.append(block, 0, count);
    if (bytes.size() > most_bytes) {
      throw InputError(fmt::format("{} is larger than {} MiB, the limit for its kind", name_, most_bytes >> 20U));
    }
  }
  return bytes;
}

std::string InputFile::sha256() {
  std::string block(block_bytes, '\0');
  while (read_more(block.data(), block.size()) > 0) continue;
  return checksum_.value().finish();
}

std::size_t InputFile::read_more(char* buffer, std::size_t size) {
  const std::size_t count = std::fread(buffer, 1, size, file_.get());
  if (std::ferror(file_.get()) != 0) throw InputError(fmt::format("cannot read {}: {}", name_, std::strerror(errno)));
  if (checksum_) checksum_->add({buffer, count});
  return count;
}

}  // namespace gpuaccept::store
