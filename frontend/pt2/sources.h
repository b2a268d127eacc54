// The inputs, parameters and buffers of an exported model.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/frontend/pt2/sizes.h"
#include "spmd/graph/builder.h"

namespace spmd::pt2 {

// A weight with more bytes or elements than this can be planned, but not read.
inline constexpr int64_t kMaxWeightSize = int64_t{1} << 32;

struct Sources {
  // For each input of the main graph; kNone where that is a constant. Tied weights are one tensor.
  std::vector<TensorId> tensors;
  // For each tensor whose stretch of memory overlaps that of others, one of those.
  absl::flat_hash_map<TensorId, TensorId> overlaps;
};

absl::StatusOr<Sources> AddSources(const Model& model, const Sizes& sizes,
                                   const std::shared_ptr<Zip>& zip, GraphBuilder& builder);

}  // namespace spmd::pt2
