// Reads the graph of a saved plan, and resolves the labels by which its parts refer to each other.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/frontend/json.h"
#include "spmd/graph/graph.h"
#include "spmd/rules/registry.h"

namespace spmd {

// The indices of one table's entries, by their labels in a document that outlives this.
class Labels {
 public:
  // `what` names an entry, such as "node".
  explicit Labels(const char* what) : what_(what) {}

  // False if the label is taken.
  bool Add(absl::string_view label, int32_t index) { return indices_.emplace(label, index).second; }
  // kNone if there is none.
  int32_t Find(absl::string_view label) const;

  absl::StatusOr<int32_t> Get(Json label) const;
  // kNone for null.
  absl::StatusOr<int32_t> GetIfGiven(Json label) const;
  // For a list, in which null gives kNone.
  absl::StatusOr<TensorIds> GetAll(Json labels) const;

 private:
  const char* what_;
  absl::flat_hash_map<absl::string_view, int32_t> indices_;
};

// The value, from the first up to `last`, that `name` calls as `json` does.
template <typename Enum, typename Namer>
absl::StatusOr<Enum> ReadEnum(Json json, Enum last, Namer name) {
  SPMD_ASSIGN_OR_RETURN(const absl::string_view text, json.String());
  std::vector<std::string> known;
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    if (known.emplace_back(name(static_cast<Enum>(value))) == text) return static_cast<Enum>(value);
  }
  return json.Error(UnknownName("value", text, known));
}

// The same for an enum that `Name` names, with `usual` for null.
template <typename Enum>
absl::StatusOr<Enum> ReadNamed(Json json, Enum last, Enum usual) {
  if (json.is_null()) return usual;
  return ReadEnum(json, last, [](Enum value) { return Name(value); });
}

// False for null.
absl::StatusOr<bool> ReadFlag(Json json);

// Fails unless `op` is null or names the node's op.
absl::Status CheckOp(Json op, const Graph& graph, int32_t node);

struct SavedGraph {
  Graph graph;
  Labels tensors{"tensor"};
  Labels nodes{"node"};
};

// Reads the members "tensors", "nodes" and "outputs". Every node is checked as it is built.
absl::StatusOr<SavedGraph> ReadSavedGraph(Json json, const Registry& registry);

}  // namespace spmd
