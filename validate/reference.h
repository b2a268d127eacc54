// An op's run on one device, with random inputs. It reads no layout, and asks no rule.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/executor/backend.h"
#include "spmd/rules/infer.h"
#include "spmd/validate/random.h"

namespace spmd {

// Whole tensors by slot, empty where an operand is absent.
using Values = std::vector<std::optional<Buffer>>;

struct Reference {
  Values inputs;
  Values outputs;
  Values output_grads;
  Values input_grads;
};

// Gives `device` an input for each of `tensors`. Returns them by slot.
std::vector<ValueId> AddInputs(const Operands& tensors, DeviceProgram& device);

// Draws inputs that the op accepts, and runs it on `backend`. Requires known input sizes. Floats
// are drawn from a grid that `scale`, a power of two, stretches.
absl::StatusOr<Reference> RunReference(const Query& query, Backend& backend, Random& random,
                                       double scale = 1);

// The same on a CPU, for a query from outside: unknown input sizes, and too much work, are errors.
absl::StatusOr<Reference> DrawReference(const Query& query, int64_t seed);

// Draws inputs that the op accepts, without running it; so it needs no meaning.
absl::StatusOr<Values> DrawInputs(const Query& query, Backend& backend, Random& random);

struct RunSize {
  double work = 0;      // the iterations of all loops
  double elements = 0;  // in all values, inner ones too
};
absl::StatusOr<RunSize> ReferenceSize(const Query& query);

// The elements of all inputs and outputs. A size of 0 counts as 1, so that it hides no other.
double HeldElements(const Decision& decision);

}  // namespace spmd
