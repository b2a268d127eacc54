// What a plan costs: its collectives, its memory and its time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "spmd/graph/plan.h"

namespace spmd {

struct PlannedCollective {
  int32_t action;  // which has its phase, purpose, node and causes
  CollectiveKind kind;
  AxisParts axes;
  int64_t trips;  // how often the loops around it are expected to run
  // Over all those trips. Both branches of a condition count.
  double bytes;  // that the busiest device receives
  double seconds;
};

// Bytes on the busiest device. Sources and parameters' gradients are held throughout a step, and an
// update is made in place; anything else is held from the action that writes it to the last that
// reads it.
struct Memory {
  int64_t total() const { return parameters + gradients + state + activations; }

  int64_t parameters = 0;  // with buffers
  int64_t gradients = 0;
  int64_t state = 0;
  int64_t activations = 0;  // with inputs, gathered parameters and all other temporaries
};

struct Summary {
  std::vector<PlannedCollective> collectives;  // in the order in which they run
  std::vector<std::string> fallbacks;          // the names of the ops with no rule, once each
  double bytes = 0;
  double seconds = 0;  // of one step; less than the next two together if streams overlap
  double compute_seconds = 0;
  double communication_seconds = 0;
  Memory peak;
  std::vector<int64_t> held;  // by action: Memory::total() while it runs
};

Summary Summarize(const GraphPlan& plan);

// "3.74 GiB: 1.87 GiB of parameters, ...".
std::string ToText(const Memory& memory);

}  // namespace spmd
