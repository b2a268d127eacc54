// What a user says about how a graph is to be sharded, and on what.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "spmd/graph/training.h"
#include "spmd/reshard/cost_model.h"

namespace spmd {

struct Annotation {
  std::string pattern;  // shell-style, over the names of tensors
  // It is normalised anew for each tensor that it applies to.
  Layout layout;
  // The rank that those tensors must have, if the layout was written for one.
  std::optional<int> rank;
};

// An op takes as long as its products or its memory traffic, whichever is slower. The defaults are
// the data sheet's peaks for an H100 SXM, so they give optimistic times.
struct DeviceModel {
  double half_flops = 989e12;  // per second, in products of 16-bit floats
  double flops = 67e12;        // in other products
  double bandwidth = 3.35e12;  // bytes per second, to and from memory
};

struct PlanSpec {
  Mesh mesh;
  std::vector<Annotation> shard;        // the last that matches a tensor wins
  std::optional<int64_t> memory_limit;  // in bytes per device
  Training training;
  CostModel network;
  DeviceModel device;

  // Searches all strategies for the activations, in place of following the annotations from op to
  // op. Parameters stay as annotated.
  bool search_activations = false;
  // Refuses an op with no rule, and a reshard that only settles a conflict between annotations.
  bool strict = false;
  // Promotes biases, and lets a written-in all-reduce become a reduce-scatter.
  bool rewrite = true;
  // Smaller all-reduces of gradients are joined, up to this many bytes a device; 0 joins none.
  int64_t bucket_bytes = int64_t{25} << 20;
  // Reduces gradients on a stream of their own, beside the rest of the backward pass.
  bool overlap = false;
};

}  // namespace spmd
