// Changes to a model that keep its numbers. docs/rewrites.md lists their conditions.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/status.h"

#include "spmd/graph/plan.h"
#include "spmd/rules/registry.h"

namespace spmd {

// Makes each matmul whose product gets a bias into a `linear_v2`. A written-in reduction between
// the two then follows that. Tensors keep their ids and names, and each promotion is appended to
// `made`. `model` has no training step yet. `is_annotated` is asked only about tensors that a
// promotion would change, and before any change.
absl::Status PromoteBiases(Graph& model, const std::function<bool(TensorId)>& is_annotated,
                           std::vector<Rewrite>& made,
                           const Registry& registry = Registry::Builtin());

}  // namespace spmd
