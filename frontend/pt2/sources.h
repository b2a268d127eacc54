// The inputs, parameters and buffers of an exported model.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/frontend/pt2/sizes.h"
#include "spmd/graph/builder.h"

namespace spmd::pt2 {

// A weight with more bytes or elements than this can be planned, but not read.
inline constexpr int64_t kMaxWeightSize = int64_t{1} << 32;

// Gives a tensor for each input of the main graph, or kNone where that is a constant. Tied weights
// are one tensor.
absl::StatusOr<std::vector<TensorId>> AddSources(const Model& model, const Sizes& sizes,
                                                 const std::shared_ptr<Zip>& zip,
                                                 GraphBuilder& builder);

}  // namespace spmd::pt2
