# Text that comes from users or goes to them: encodings, names, host lists, and the error for bad input.
gpuaccept_library(text SOURCES host_list.cpp names.cpp spelling.cpp utf8.cpp PRIVATE fmt::fmt ICU::i18n ICU::uc)
