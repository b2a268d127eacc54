// A fragment is a device's program for one op or reshard. It is lowered once, and copied to each
// place where it runs. Its inputs and outputs go by slot, with kNoValue for an absent one.
#pragma once

#include <vector>

#include "absl/types/span.h"

#include "spmd/program.h"

namespace spmd {

// Drops the instructions that no output and no collective depends on.
void Prune(DeviceProgram& fragment);

// Appends `fragment`, which has no control flow, reading `arguments` for its inputs. Returns its
// outputs.
std::vector<ValueId> Splice(const DeviceProgram& fragment, absl::Span<const ValueId> arguments,
                            DeviceProgram& program);

}  // namespace spmd
