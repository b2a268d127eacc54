// What a torch.export archive says about its model, as plain data.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/frontend/pt2/value.h"
#include "spmd/frontend/pt2/zip.h"

namespace spmd::pt2 {

inline constexpr int kSchemaMajor = 8;
inline constexpr uint64_t kMaxJsonBytes = uint64_t{256} << 20;

// A number that may depend on the inputs' sizes.
struct Symbolic {
  double example = 0;         // NaN if the archive has none
  absl::string_view formula;  // empty for a constant
};
using Symbolics = absl::InlinedVector<Symbolic, 4>;

struct TensorMeta {
  std::optional<DType> dtype;  // empty for one that spmd lacks
  bool requires_grad = false;
  bool on_meta_device = false;
  Symbolics sizes;
  Symbolics strides;
  Symbolic offset;
  bool is_complex = false;  // the rest then describes its parts, with a last dimension of 2
};

struct ExportedGraph;

struct Argument {
  enum Kind : uint8_t { kConstant, kTensor, kSymbol, kList, kGraph, kUnsupported };

  Kind kind = kConstant;
  absl::string_view keyword;  // for a node's input
  // Of a tensor, a symbol or a graph; for an unsupported argument, its kind.
  absl::string_view name;
  Value constant;  // of a symbol, only its kind
  std::vector<Argument> items;
  const ExportedGraph* graph = nullptr;
};

struct ExportedNode {
  absl::string_view target;
  absl::string_view modules;  // nn_module_stack: "key,path,class;key,path,class"
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
};

struct ExportedGraph {
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<ExportedNode> nodes;
  absl::flat_hash_map<absl::string_view, TensorMeta> tensors;
  absl::flat_hash_map<absl::string_view, Symbolic> symbols;
};

// What an input or output of the main graph is.
struct Port {
  absl::string_view kind;    // such as "parameter" or "buffer_mutation"
  absl::string_view target;  // the name in the state dict, if there is one
};

// Where a weight or a constant lies.
struct Payload {
  std::string member;
  bool pickled = false;
  TensorMeta meta;
};

struct Bounds {
  std::optional<int64_t> least;
  std::optional<int64_t> most;
};

struct Model {
  const ExportedGraph& main() const { return graphs.front(); }

  std::deque<std::string> texts;  // all views point into these
  std::deque<ExportedGraph> graphs;
  std::vector<Port> inputs;  // one for each of the main graph's
  std::vector<Port> outputs;
  absl::flat_hash_map<absl::string_view, Payload> payloads;  // by name in the state dict
  absl::flat_hash_map<absl::string_view, Bounds> bounds;     // by symbol
};

// Fails on an archive of another kind or version.
absl::Status ReadModel(Zip& zip, Model& model);

}  // namespace spmd::pt2
