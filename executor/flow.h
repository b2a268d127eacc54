// The order in which one device's instructions may run: its loops, branches and streams.
#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "spmd/program.h"

namespace spmd::executor {

// The steps of the three markers of a loop or a branch.
struct Block {
  int32_t begin = kNoStep;
  int32_t middle = kNoStep;
  int32_t end = kNoStep;
};

// By step, the block that the step is a marker of. Fails if the markers are not properly nested.
absl::StatusOr<std::vector<Block>> FindBlocks(const DeviceProgram& program, int device);

// The values that a loop carries, or that a branch gives.
const std::vector<ValueId>& ResultsOf(const DeviceProgram& program, const Block& block);

// Fails if the markers of a block do not fit each other, a value may be read before it is written,
// or the two streams may race for a value. Every value that `program` names must exist.
absl::Status CheckFlow(const DeviceProgram& program, int device);

// By value, the step after which it is not needed; the body's size for an output, and kNoStep for
// a value that no step names. A value that outlives a trip lasts until its loop is left.
std::vector<int32_t> FindLastUses(const DeviceProgram& program, const std::vector<Block>& blocks);

}  // namespace spmd::executor
