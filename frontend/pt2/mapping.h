// The ATen mapping, which writes each ATen op as catalogue ops. docs/torch_export.md describes its
// files, and interpreter.h runs them.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/frontend/pt2/syntax.h"

namespace spmd::pt2 {

// An op's name as the mapping spells it. "torch.ops.aten.add.Tensor" and "aten::add.Tensor" are
// "add.Tensor"; "torch.ops.mylib.op.default" is "mylib::op".
std::string KeyOf(absl::string_view target);

// The op that an in-place one is named after, such as "add.Tensor" for "add_.Tensor".
std::optional<std::string> OutOfPlace(absl::string_view key);

// An op or a function.
struct Entry {
  Heading heading;
  Body body;
  bool view = false;
  Body back;
  Body when;
};

// One of an entry's names.
struct Overload {
  // "add", for "add.Tensor".
  absl::string_view name() const { return key.substr(0, key.find('.')); }

  absl::string_view key;
  const Entry* entry;
};

class Mapping {
 public:
  // The files that are compiled into the library, read on first use.
  static const absl::StatusOr<Mapping>& Builtin();

  // These give null for a name that has no entry.
  const Overload* FindOp(absl::string_view key) const { return Find(ops_, key); }
  const Overload* FindFunction(absl::string_view name) const { return Find(functions_, name); }

  // The overload `name` or, for a name such as "add", all of them in the order of the files.
  std::vector<Overload> OverloadsOf(absl::string_view name) const;
  const std::vector<std::string>& keys() const { return keys_; }

 private:
  using Table = absl::flat_hash_map<absl::string_view, Overload>;

  static const Overload* Find(const Table& table, absl::string_view key);
  absl::Status Read(absl::string_view text);
  absl::Status Add(Json json, Table& table);

  std::deque<JsonDocument> files_;  // hold all text
  std::deque<Entry> entries_;
  Table ops_;
  Table functions_;
  std::vector<std::string> keys_;
};

}  // namespace spmd::pt2
