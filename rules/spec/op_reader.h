// Reads rule spec files. docs/rule_specs.md describes the format.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

#include "spmd/rules/op.h"
#include "spmd/rules/spec/expression.h"

namespace spmd {

// An op's part of a file, not yet compiled.
struct OpSource {
  std::string file;
  std::vector<std::string> names;  // its own, then its aliases
  std::shared_ptr<const nlohmann::ordered_json> json;
};

// Holds the functions and templates of the files that it has read, for any op to use.
class OpReader {
 public:
  // From now on a file's functions and templates replace earlier ones of the same name.
  void AllowRedefinitions() { redefine_ = true; }

  // Takes in the file's functions and templates, and returns its ops. Errors are placed under
  // `file`.
  absl::StatusOr<std::vector<OpSource>> ReadFile(absl::string_view text, absl::string_view file);

  // Errors are placed under the file and the op's name.
  absl::StatusOr<std::unique_ptr<Op>> Compile(const OpSource& source) const;

 private:
  absl::Status Fill(const nlohmann::ordered_json& own, Op& op) const;

  bool redefine_ = false;
  Macros macros_;
  absl::flat_hash_map<std::string, std::shared_ptr<const nlohmann::ordered_json>> templates_;
};

}  // namespace spmd
