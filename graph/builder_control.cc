// The part of GraphBuilder that makes loops and branches.

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/graph/builder.h"
#include "spmd/text.h"

namespace spmd {
namespace {

absl::Status CheckDepth(size_t depth) {
  if (depth < kMaxNesting) return absl::OkStatus();
  return Invalid("", "loops and branches nest more than ", kMaxNesting,
                 " deep, which is the limit");
}

}  // namespace

absl::Status GraphBuilder::CheckPredicate(TensorId predicate) const {
  SPMD_RETURN_IF_ERROR(CheckReadable({predicate}, false));
  const TensorSpec& type = graph_.type(predicate);
  if (type.dtype == DType::kBool && Elements(type.shape) == 1) return absl::OkStatus();
  return Invalid("predicate", "must be one bool, but ", NameOf(graph_, predicate), " is ",
                 ToText(type, Mesh()));
}

absl::Status GraphBuilder::CheckOpen(GraphNode::Kind first, bool has_middle) const {
  if (!open_.empty() && graph_.nodes[open_.back().first].kind == first &&
      (open_.back().middle != kNone) == has_middle) {
    return absl::OkStatus();
  }
  return Invalid("",
                 first == GraphNode::kLoop ? "a loop needs BeginLoop, While and EndLoop"
                                           : "a branch needs If, Else and EndIf",
                 ", in that order");
}

void GraphBuilder::Hide(TensorId first) {
  for (size_t t = first; t < hidden_.size(); ++t) hidden_[t] = !IsSource(graph_.tensors[t].role);
}

absl::StatusOr<TensorIds> GraphBuilder::BeginLoop(TensorIds first, int32_t trips) {
  SPMD_RETURN_IF_ERROR(CheckDepth(open_.size()));
  SPMD_RETURN_IF_ERROR(CheckReadable(first, false));
  if (trips < 1) return Invalid("trips", "must be at least 1");
  TensorIds carried = NewTensorsLike(first);
  open_.push_back({static_cast<int32_t>(graph_.nodes.size()), kNone,
                   static_cast<TensorId>(graph_.tensors.size())});
  GraphNode& node = Append(GraphNode::kLoop, std::move(first));
  node.trips = trips;
  node.outputs = carried;
  return carried;
}

absl::Status GraphBuilder::While(TensorId predicate) {
  SPMD_RETURN_IF_ERROR(CheckOpen(GraphNode::kLoop, false));
  SPMD_RETURN_IF_ERROR(CheckPredicate(predicate));
  open_.back().middle = static_cast<int32_t>(graph_.nodes.size());
  Append(GraphNode::kWhile, {predicate}).partner = open_.back().first;
  return absl::OkStatus();
}

absl::Status GraphBuilder::EndLoop(TensorIds next) {
  SPMD_RETURN_IF_ERROR(CheckOpen(GraphNode::kLoop, true));
  const Open loop = open_.back();
  SPMD_RETURN_IF_ERROR(CheckLike(next, graph_.nodes[loop.first].outputs));
  Append(GraphNode::kRepeat, std::move(next)).partner = loop.first;
  Hide(loop.first_hidden);
  open_.pop_back();
  return absl::OkStatus();
}

absl::Status GraphBuilder::If(TensorId predicate) {
  SPMD_RETURN_IF_ERROR(CheckDepth(open_.size()));
  SPMD_RETURN_IF_ERROR(CheckPredicate(predicate));
  open_.push_back({static_cast<int32_t>(graph_.nodes.size()), kNone,
                   static_cast<TensorId>(graph_.tensors.size())});
  Append(GraphNode::kIf, {predicate});
  return absl::OkStatus();
}

absl::Status GraphBuilder::Else(TensorIds results) {
  SPMD_RETURN_IF_ERROR(CheckOpen(GraphNode::kIf, false));
  SPMD_RETURN_IF_ERROR(CheckReadable(results, false));
  open_.back().middle = static_cast<int32_t>(graph_.nodes.size());
  Append(GraphNode::kElse, std::move(results));
  Hide(open_.back().first_hidden);
  return absl::OkStatus();
}

absl::StatusOr<TensorIds> GraphBuilder::EndIf(TensorIds results) {
  SPMD_RETURN_IF_ERROR(CheckOpen(GraphNode::kIf, true));
  const Open branch = open_.back();
  SPMD_RETURN_IF_ERROR(CheckLike(results, graph_.nodes[branch.middle].inputs));
  Hide(branch.first_hidden);
  open_.pop_back();
  graph_.nodes[branch.first].partner = graph_.nodes[branch.middle].partner =
      static_cast<int32_t>(graph_.nodes.size());
  TensorIds merged = NewTensorsLike(results);
  Append(GraphNode::kEndIf, std::move(results)).outputs = merged;
  return merged;
}

}  // namespace spmd
