#pragma once

#include <string>
#include <string_view>

namespace gpuaccept {

/// The text with U+FFFD in place of each NUL and of each byte that is not UTF-8.
std::string valid_utf8(std::string_view text);

/// The same, with control characters spelled as "\x1b", so that a name cannot redraw a terminal or forge a line.
std::string terminal_safe(std::string_view text);

/// A text file's bytes as UTF-8 without a byte order mark, whether it was saved as UTF-8 or UTF-16.
std::string decode_text(std::string_view bytes);

}  // namespace gpuaccept
