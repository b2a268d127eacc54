// From a graph, and from its plan, to programs. Every op must have a rule.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/graph/plan.h"
#include "spmd/program.h"
#include "spmd/validate/traffic.h"

namespace spmd {

// What a program gives back.
enum class Watch : uint8_t {
  kOutputs,    // those of the graph, in order
  kEveryStep,  // all that is computed outside loops and branches, in order
};

struct GraphProgram {
  Program program;
  // What each device's inputs and outputs stand for: tensors of a graph, or versions of a plan.
  std::vector<int32_t> inputs;
  std::vector<int32_t> outputs;
  std::vector<Charge> charges;
};

// The graph on one device, from its sources. It reads no layout and asks no rule. With kEveryStep
// the sources are outputs too.
absl::StatusOr<GraphProgram> LowerGraph(const Graph& graph, Watch watch);

// The plan on all its devices, from the sources' homes. It adds no communication of its own.
// Requires that CheckStructure accepts the plan; fails as LowerShard does.
//
// With kEveryStep, each output that is not partial is an input as well, and later actions read that
// one. So no action sees the rounding of those before it.
absl::StatusOr<GraphProgram> LowerPlan(const GraphPlan& plan, Watch watch);

}  // namespace spmd
