// From a model to its training step.
#pragma once

#include <optional>

#include "absl/status/statusor.h"

#include "spmd/graph/graph.h"
#include "spmd/rules/registry.h"

namespace spmd {

enum class Optimizer : uint8_t { kNone, kSgd, kAdamW };

struct Training {
  Optimizer optimizer = Optimizer::kNone;
  double learning_rate = 1e-3;
  // AdamW's.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  // Gradients are scaled down together until their global norm is at most this.
  std::optional<double> clip_norm;
  // The first value of a dynamic loss scale. A step whose gradients overflow changes no parameter.
  std::optional<double> loss_scale;
};

// Appends the gradient of the first output's sum, and the update. A parameter NAME that the output
// depends on gains the output NAME.grad, which is neither clipped nor unscaled; with AdamW it also
// gains the sources NAME.exp_avg and NAME.exp_avg_sq, in at least float32. Each source that the
// update changes gains an output that `replaces` it.
absl::StatusOr<Graph> TrainingStep(Graph model, const Training& training,
                                   const Registry& registry = Registry::Builtin());

}  // namespace spmd
