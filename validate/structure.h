// What can be checked of a plan without running it.
#pragma once

#include <string>

#include "absl/status/status.h"

#include "spmd/graph/plan.h"

namespace spmd {

// Fails with InvalidArgument unless every index is in range, every layout suits its tensor and the
// mesh, and the graph's nodes fit their calls. It may be given any plan whose ops exist.
absl::Status CheckWellFormed(const GraphPlan& plan);

// Fails with FailedPrecondition unless the actions fit together, and compute the graph's outputs as
// the spec asks. The plan is then right if each ruling and each transition is. Requires that it is
// well formed.
absl::Status CheckStructure(const GraphPlan& plan);

// "action 12 (matmul, for h)".
std::string DescribeAction(const GraphPlan& plan, size_t index);

// The kind of the node that `action` runs; kCollective for a reshard or a bucket.
inline GraphNode::Kind KindOf(const GraphPlan& plan, const Action& action) {
  return action.kind == Action::kNode ? plan.graph.nodes[action.node].kind : GraphNode::kCollective;
}

// 1 where a loop or a branch begins, and -1 where one ends.
constexpr int DepthChange(GraphNode::Kind kind) {
  if (kind == GraphNode::kLoop || kind == GraphNode::kIf) return 1;
  return kind == GraphNode::kRepeat || kind == GraphNode::kEndIf ? -1 : 0;
}

}  // namespace spmd
