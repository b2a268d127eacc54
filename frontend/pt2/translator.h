// Turns the nodes of an exported model into those of a graph.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/frontend/pt2/sizes.h"
#include "spmd/frontend/pt2/variables.h"

namespace spmd::pt2 {

class Translator {
 public:
  Translator(const Sizes& sizes, const Mapping& mapping, GraphBuilder& builder);

  // The variables that a graph takes or gives; kNone for what is no tensor.
  using Slots = std::vector<VariableId>;

  // The tensors of a graph with a name are called "NAME/TENSOR". Errors are placed at a node.
  absl::StatusOr<Slots> Translate(const ExportedGraph& graph, const Slots& inputs,
                                  absl::string_view name = "");

  // Names the outputs of the modules that are still running.
  void LeaveModules() { EnterModules(",,"); }

  Variables& variables() { return variables_; }

 private:
  struct Frame {
    const ExportedGraph& graph;
    std::string prefix;
    absl::flat_hash_map<absl::string_view, VariableId> variables;
    bool has_complex = false;
  };

  // How an op of the archive is translated.
  struct Target {
    std::string key;
    const Overload* overload = nullptr;
    const Op* op = nullptr;  // else, a user's op with the key for a name
    bool in_place = false;
  };

  // One node, with its arguments read.
  struct Step {
    const ExportedNode& node;
    const Target& target;
    Arguments arguments;
    absl::InlinedVector<const TensorMeta*, 2> metas;  // of its tensor outputs, as are the next two
    absl::InlinedVector<TensorSpec, 2> types;
    TensorIds results;
    bool mapped = false;
  };

  const Target& TargetOf(absl::string_view name, bool complex = false);
  absl::StatusOr<Value> ValueOf(const Argument& argument, const Frame& frame);
  static absl::StatusOr<VariableId> VariableOf(const Argument& argument, const Frame& frame);
  static absl::StatusOr<Slots> SlotsOf(absl::Span<const Argument> arguments, const Frame& frame);

  absl::Status TranslateNode(const ExportedNode& node, Frame& frame);
  absl::StatusOr<Slots> TranslateOp(const ExportedNode& node, const Target& target, Frame& frame);
  absl::Status AddStorageFacts(Step& step, const Frame& frame) const;
  absl::Status Compute(Step& step);
  absl::StatusOr<Value> Apply(const Step& step);
  absl::Status CallUnknown(Step& step);
  absl::Status Autocast(Step& step);
  absl::Status Store(const Step& step, const Frame& frame);
  absl::StatusOr<bool> IsView(const Step& step, const Frame& frame);
  absl::StatusOr<Slots> Keep(Step& step, Frame& frame);
  absl::StatusOr<Slots> AddViews(Step& step, const Frame& frame);

  // In subgraphs.cc.
  absl::StatusOr<Slots> TranslateHigherOrder(const ExportedNode& node, absl::string_view name,
                                             const Frame& frame);
  absl::StatusOr<Slots> Inline(absl::Span<const Argument> call, const Frame& frame);
  absl::StatusOr<Slots> Branch(absl::Span<const Argument> call, const Frame& frame);
  absl::StatusOr<Slots> Loop(absl::Span<const Argument> call, const Frame& frame);
  absl::StatusOr<TensorIds> TensorsOf(absl::Span<const Argument> arguments, const Frame& frame);
  absl::StatusOr<TensorIds> Call(const Argument& graph, const TensorIds& inputs);
  Slots NewVariables(const TensorIds& tensors);

  void EnterModules(absl::string_view stack);

  const Sizes& sizes_;
  const Mapping& mapping_;
  GraphBuilder& builder_;
  Interpreter interpreter_;
  Variables variables_;
  absl::node_hash_map<std::pair<absl::string_view, bool>, Target> targets_;
  bool autocast_ = false;

  absl::string_view stack_;
  std::vector<absl::string_view> modules_;  // the paths of those that are running, outermost first
  TensorId last_result_ = kNone;
};

}  // namespace spmd::pt2
