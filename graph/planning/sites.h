// A graph as a network of choices. A *site* chooses the layouts at its ports, for the tensors and
// for their gradients at once, so only the forward pass has sites. Along a *link* between two
// ports, a reshard makes up for any difference.
#pragma once

#include <vector>

#include "spmd/graph/planning/context.h"

namespace spmd::planning {

// All that a site's choices depend on. Repeated layers share their tasks.
struct Task {
  enum Kind : int32_t {
    kOp,
    kSource,
    kPin,      // an annotated activation
    kWritten,  // a written-in collective
    kMerge,    // a loop's carried tensor or a branch's result, and the two that flow into it
    kSink,     // an output or a predicate
    kFork,     // the copy of a tensor that its readers share, and the sum of their gradients
  };

  friend bool operator==(const Task&, const Task&) = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Task& task) {
    return Hash::combine_contiguous(std::move(hash), reinterpret_cast<const char*>(&task),
                                    sizeof(task));
  }

  Kind kind;
  int32_t call = kNone;  // for kWritten, in Graph::collectives; for kFork, the terms that it adds
  int32_t grad_call = kNone;  // if the op has a gradient
  int32_t type = kNone;       // of its tensor, except for kOp
  LayoutId value = kNone;     // where the tensor's layout is fixed
  LayoutId grad = kNone;      // where a parameter's gradient's is
  // An op is heavy if it has products, or looks up in a parameter.
  enum Flag : int32_t {
    kHasGradient = 1,
    kHasState = 2,
    kIsInput = 4,
    kOnWeights = 8,
    kIsHeavy = 16,
    kIsConstant = 32,
    kStateIsAnnotated = 64
  };
  int32_t flags = 0;
  uint32_t weights = 0;  // a bit for each of its first inputs that is made of parameters alone
};

using WireId = int32_t;

// Its ports are its inputs, then its outputs. A fork has only its input.
struct Site {
  int32_t task;
  int32_t node;                           // where in the graph it stands
  int32_t region;                         // the innermost loop around it
  absl::InlinedVector<WireId, 4> inputs;  // kNone for an absent operand
  absl::InlinedVector<WireId, 2> outputs;
};

struct End {
  int32_t site;
  int32_t port;
};

// A tensor on its way from the port that writes it to those that read it.
struct Wire {
  TensorId tensor;
  End writer;
  int32_t fork = kNone;  // a site, if there are several readers
  int32_t readers = 0;
  int32_t grad_readers = 0;  // those that give a gradient
  bool is_weight = false;    // made of parameters alone, so a gathered copy is not kept
  bool is_constant = false;  // made of no input and no parameter, and of nothing that is annotated
  bool is_saved = false;     // some gradient reads it
};

// The tensor goes from `from` to `to`, and its gradient the other way.
struct SiteLink {
  enum Flag : int32_t {
    kValue = 1,
    kGradient = 2,
    kRegathered = 4,  // a larger copy is made again for the backward pass
    kReduction = 8,   // the gradient is a parameter's
    kChain = 16,      // between light ops, where a reshard gains little over one beside a heavy op
  };

  End from;
  End to;
  int32_t type;
  int32_t flags;
  double trips;
};

struct Sites {
  const Task& task(int32_t site) const { return tasks[sites[site].task]; }
  double trips(int32_t site) const { return region_trips[sites[site].region]; }

  Pool<Task> tasks;
  std::vector<Site> sites;  // each after those that it reads from, but for loops; forks come last
  std::vector<Wire> wires;
  std::vector<SiteLink> links;
  std::vector<double> region_trips = {1};  // how often each loop's body runs in all

  std::vector<WireId> wire_of;   // by tensor: what its readers read
  std::vector<int32_t> site_of;  // by node, for a call or a written-in collective
  std::vector<int32_t> sink_of;  // by output of the graph, if the forward pass computes it
};

Sites FindSites(Context& context);

}  // namespace spmd::planning
