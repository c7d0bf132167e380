#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuaccept {

/// The runs of ASCII letters and digits in a name, in lower case: "Tesla V100-SXM2" is tesla, v100, sxm2.
std::vector<std::string> words_of(std::string_view name);

/// Those words run together, so that "ResNet-50" and "resnet50" are one name.
std::string plain_name(std::string_view name);

}  // namespace gpuaccept
