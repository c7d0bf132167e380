// MPI and the libraries keep memory until the process ends, which is no concern of these tests.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() { return "detect_leaks=0:detect_stack_use_after_return=0"; }
// NOLINTEND(bugprone-reserved-identifier)
