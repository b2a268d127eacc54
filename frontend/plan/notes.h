// What the reports say about a plan's collectives, and how they fold repeated layers.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

#include "spmd/graph/summary.h"

namespace spmd {

inline constexpr Phase kPhases[] = {Phase::kForward, Phase::kBackward, Phase::kUpdate};

// "input", "parameter", ...
const char* Name(Role role);
const char* Name(Rewrite::Kind kind);

// "matmul in layers.12.up".
std::string PlaceOf(const Graph& graph, int32_t node);

// Tensors of one role whose names fold alike and that have the same text.
struct NameGroup {
  std::string name;  // folded if there are several
  std::string text;
  TensorId first;
  int64_t count = 0;
};

// Leaves out the tensors whose text is empty, and the numbered names of an archive's nodes.
std::vector<NameGroup> GroupNames(const Graph& graph,
                                  absl::FunctionRef<std::string(TensorId)> text);

// The tensor in its home layout, or "" if it has none.
std::string HomeText(const GraphPlan& plan, TensorId tensor);

struct CollectiveNote {
  std::string op;       // of the action's node; empty if it has none
  std::string scope;    // of that node
  std::string tensor;   // the name of what moves; for a bucket, of its first
  std::string subject;  // the same for people: a tensor with no name goes by the op that made it
  std::string reason;   // "finishes the sum that matmul left, for add"
};

// One for each of the summary's collectives.
std::vector<CollectiveNote> NotesOf(const GraphPlan& plan, const Summary& summary);

// Collectives that differ only in their layer.
struct CollectiveGroup {
  int32_t first;                      // in the summary
  std::vector<std::string> subjects;  // folded; several only for buckets, or in a coarse group
  std::vector<int32_t> causes;        // in PlanSpec::shard
  int64_t count = 0;
  double bytes = 0;
  double seconds = 0;
};

// In the order of their first calls. If `coarse`, those that do one job for different parameters
// are a group too.
std::vector<CollectiveGroup> GroupCollectives(const GraphPlan& plan, const Summary& summary,
                                              const std::vector<CollectiveNote>& notes,
                                              bool coarse);

// The bytes of the collectives that span the same axes.
struct AxisTraffic {
  AxisParts axes;
  std::array<double, std::size(kPhases)> bytes = {};
};

std::vector<AxisTraffic> TrafficOf(const GraphPlan& plan, const Summary& summary);

}  // namespace spmd
