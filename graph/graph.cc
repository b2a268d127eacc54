#include "spmd/graph/graph.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "spmd/rules/op.h"

namespace spmd {

std::string NameOf(const Graph& graph, TensorId tensor) {
  const Tensor& named = graph.tensors[tensor];
  if (!named.name.empty()) return named.name;
  if (named.replaces != kNone) return NameOf(graph, named.replaces) + ".next";
  if (named.primal != kNone) return NameOf(graph, named.primal) + ".grad";
  return absl::StrCat("%", tensor);
}

std::string NameOf(const Graph& graph, const GraphNode& node) {
  switch (node.kind) {
    case GraphNode::kCall:
    case GraphNode::kGradient: {
      const Call& call = graph.calls[node.call];
      return absl::StrCat(call.unknown.empty() ? call.query.op->name() : call.unknown,
                          node.kind == GraphNode::kGradient ? "_grad" : "");
    }
    case GraphNode::kCollective:
      return graph.collectives[node.call].op;
    default:
      return node.kind < GraphNode::kIf ? "while" : "cond";
  }
}

std::string Folded(absl::string_view name) {
  std::string folded;
  const char* dot = "";
  for (const absl::string_view part : absl::StrSplit(name, '.')) {
    const absl::string_view index = part.substr(0, part.find(':'));
    const bool folds = !index.empty() && std::ranges::all_of(index, absl::ascii_isdigit);
    absl::StrAppend(&folded, std::exchange(dot, "."), folds ? "*" : index,
                    part.substr(index.size()));
  }
  return folded;
}

}  // namespace spmd
