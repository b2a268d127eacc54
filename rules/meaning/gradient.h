// Reverse-mode differentiation of a formula.
#pragma once

#include <vector>

#include "spmd/rules/meaning/trace.h"

namespace spmd {

// The gradient, for each of `inputs`, of the sum over `outputs` of output times `output_grads`.
// A gradient may lack loops along which it is constant. An absent output gradient counts as zero,
// and an absent input gets none.
std::vector<Value> Gradients(Formula& formula, absl::Span<const Value> outputs,
                             absl::Span<const Value> output_grads, absl::Span<const Value> inputs);

// Adds the gradient to `trace`: sets the arguments `output_grads`, and returns the input gradients.
std::vector<Value> Differentiate(Trace& trace, std::vector<Value>& output_grads);

}  // namespace spmd
