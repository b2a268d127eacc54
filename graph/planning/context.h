// What all stages of planning one graph share.
#pragma once

#include <functional>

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
  // Asked during long work. Once it holds it goes on to, and what that work gives is of no use.
  std::function<bool()> is_over = [] { return false; };
};

}  // namespace spmd::planning
