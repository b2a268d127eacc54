// A graph, partitioned: the local ops and the reshards that every device runs, in order. A
// framework can run it with its own kernels.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"

#include "spmd/graph/graph.h"
#include "spmd/graph/spec.h"
#include "spmd/reshard/plan.h"
#include "spmd/rules/infer.h"

namespace spmd {

// A tensor in one layout. A source's first version is given; one action writes any other.
struct Version {
  TensorId tensor;
  int32_t layout;  // in GraphPlan::layouts
};
using VersionId = int32_t;
using VersionIds = absl::InlinedVector<VersionId, 4>;

// How a call runs. `decision` answers `query`, whose tensors already lie as it needs them. The
// query of a forward op is in kBackward if an axis cuts a factor that only its outputs have.
struct Ruling {
  Query query;
  Decision decision;
  std::vector<InnerCollective> collectives;
};

// A reshard within the plan's mesh.
struct Transition {
  TensorSpec from;
  Layout to;
  Plan plan;
};

// What a collective is for.
enum class Purpose : uint8_t {
  kActivation,         // finishes a reduction, or brings a tensor into a layout that an op can use
  kConflict,           // settles a conflict between annotations
  kAnnotation,         // brings a tensor into its annotated layout
  kWritten,            // stands in the graph
  kInsideOp,           // is run by a cooperative op
  kParameterGather,    // for an op to use a parameter
  kGradientReduction,  // brings a parameter's gradient into its final layout
  kGlobalNorm,
  kFoundInf,
  kUpdate,     // to or from the layout of the optimizer's state
  kPredicate,  // so that all devices take the same branch
  kOutput,     // finishes a reduction that is pending on an output
};

constexpr const char* Name(Purpose purpose) {
  constexpr const char* kNames[] = {
      "activation",         "conflict",    "annotation", "written", "inside_op", "parameter_gather",
      "gradient_reduction", "global_norm", "found_inf",  "update",  "predicate", "output"};
  return kNames[static_cast<int>(purpose)];
}

struct Action {
  enum Kind : uint8_t {
    // Runs `node` on local shards, with a version for each of its slots; for a call or a gradient,
    // `detail` is the ruling. A gradient has kNone for each forward input that it does not read.
    // A written-in collective has no such action, only its reshard.
    kNode,
    // One input and one output; `detail` is the transition.
    kReshard,
    // One all-reduce of the inputs' shards, laid end to end, with an output for each. `detail` is
    // the transition of a vector as long as the busiest device's.
    kBucket,
  };

  Kind kind = kNode;
  Phase phase = Phase::kForward;
  Purpose purpose = Purpose::kInsideOp;
  // Actions of one stream run in order. The others run on the compute stream.
  bool on_communication_stream = false;
  // For a reshard, the node that needs its result or, if none does, that made its input; kNone if
  // there is neither.
  int32_t node = kNone;
  int32_t detail = kNone;
  // An earlier action of the other stream, whose event this one waits for; or kNone.
  int32_t waits_for = kNone;
  VersionIds inputs;
  VersionIds outputs;
  // The annotations, in PlanSpec::shard, that put the axes of its collectives to use.
  absl::InlinedVector<int32_t, 2> causes;
};

// A change to the graph or its collectives that keeps the numbers.
struct Rewrite {
  enum Kind : uint8_t { kReduceScatter, kLinearPromotion };

  Kind kind;
  TensorId tensor;  // the result that it concerns
};

struct GraphPlan {
  const Layout& layout(VersionId version) const { return layouts[versions[version].layout]; }
  TensorSpec tensor(VersionId version) const {
    const TensorSpec& type = graph.type(versions[version].tensor);
    return {type.shape, type.dtype, layout(version)};
  }

  Graph graph;  // rewritten, and with its training step
  PlanSpec spec;

  std::vector<Action> actions;
  std::vector<Version> versions;
  // By tensor, the version that stands for it: as a source is given, as an output is left, or as
  // an annotation asks; else as it is computed. kNone if nothing computes it.
  std::vector<VersionId> homes;

  // Each of these is distinct, so repeated layers share them.
  std::vector<Layout> layouts;
  std::vector<Ruling> rulings;
  std::vector<Transition> transitions;

  std::vector<Rewrite> rewrites;
};

}  // namespace spmd
