// Test values, and their shards. Sizes must be known.
#pragma once

#include <cstdint>
#include <vector>

#include "spmd/executor/buffer.h"
#include "spmd/tensor_spec.h"
#include "spmd/validate/random.h"

namespace spmd {

// `count` values from a small dyadic grid, on which sums are exact in any order. `scale` stretches
// the grid of floats.
Buffer Draw(DType dtype, int64_t count, Random& random, double scale = 1);

// What each device holds of `whole`, by position. A pending reduction is split into random terms
// that reduce to exactly `whole`, and replicas get the same terms. `scale` is as in Draw.
std::vector<Buffer> Distribute(const Buffer& whole, const TensorSpec& tensor, const Mesh& mesh,
                               Random& random, double scale = 1);

// The inverse of Distribute. Of replicas, it reads the first.
Buffer Assemble(const std::vector<Buffer>& shards, const TensorSpec& tensor, const Mesh& mesh);

// What folds two terms of `reduce`. Bools are folded as integers, so that a poisoned one shows.
Function Folding(Reduce reduce);

// For each element that the device at `position` stores, its row-major index in the whole tensor.
std::vector<int64_t> HeldIndices(const TensorSpec& tensor, const Mesh& mesh, int64_t position);

}  // namespace spmd
