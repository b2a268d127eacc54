// What all stages of planning one graph share.
#pragma once

#include "spmd/graph/planning/annotations.h"
#include "spmd/graph/planning/prices.h"

namespace spmd::planning {

// The graph and the spec must outlive it.
struct Context {
  Context(const Graph& graph, const PlanSpec& spec)
      : graph(graph),
        spec(spec),
        layouts(spec.mesh),
        workloads(graph),
        reshards(graph, spec, layouts) {}
  Context(const Context&) = delete;

  const Graph& graph;
  const PlanSpec& spec;
  Layouts layouts;
  Workloads workloads;
  ReshardPrices reshards;
  Annotated annotated;
};

}  // namespace spmd::planning
