#include "collectives/forced_variable.hpp"

#include <cstdlib>
#include <list>
#include <vector>

#include <unistd.h>

namespace gpuaccept::collectives {
namespace {

/// setenv would grow the table of variables with realloc, and so free it under a thread that is in getenv.
void add_variable(const std::string& name, const char* value) {
  struct Table {
    std::string added;
    std::vector<char*> entries;
  };
  static auto& tables = *new std::list<Table>;  // never freed: getenv is called until the process ends
  Table& table = tables.emplace_back(Table{name + "=" + value});
  for (char** entry = environ; *entry != nullptr; ++entry) table.entries.push_back(*entry);
  table.entries.insert(table.entries.end(), {table.added.data(), nullptr});
  __atomic_store_n(&environ, table.entries.data(), __ATOMIC_RELEASE);
}

void assign_variable(const std::string& name, const char* value) {
  if (value == nullptr) {
    ::unsetenv(name.c_str());
  } else if (std::getenv(name.c_str()) != nullptr) {
    ::setenv(name.c_str(), value, 1);
  } else {
    add_variable(name, value);
  }
}

}  // namespace

ForcedVariable::ForcedVariable(std::string name, const char* value) : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  assign_variable(name_, value);
}

ForcedVariable::~ForcedVariable() { assign_variable(name_, before_ ? before_->c_str() : nullptr); }

}  // namespace gpuaccept::collectives
