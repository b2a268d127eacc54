#include "spmd/validate/calibrate.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "spmd/error.h"
#include "spmd/reshard/lower.h"
#include "spmd/validate/verdict.h"

namespace spmd {
namespace {

constexpr int kRepeats = 9;
// The bytes that each device ends with. The largest keeps 64 devices within a few GiB.
constexpr int64_t kSizes[] = {1 << 8, 1 << 12, 1 << 16, 1 << 20, 1 << 24};

// The median, over repeats, of the time of the device that came last and so waited least.
absl::StatusOr<Timing> TimeGather(const Mesh& mesh, AxisPart axis, int64_t size, Backend& backend) {
  const int64_t shard = CeilDiv(size, axis.size);
  TensorSpec tensor = {{shard * axis.size}, DType::kUint8};
  tensor.layout.AddCut(0, Cut::By(axis));
  const Plan plan = {.steps = {{StepKind::kAllGather, {axis}}}};
  Program program;
  program.devices.resize(mesh.size());
  std::vector<ValueId> inputs;
  inputs.reserve(mesh.size());
  for (DeviceProgram& device : program.devices) {
    inputs.push_back(device.inputs.emplace_back(device.NewValue(tensor.dtype)));
  }
  for (int i = 0; i < kRepeats; ++i) LowerReshard(mesh, tensor, plan, inputs, program);
  SPMD_ASSIGN_OR_RETURN(
      const RunResult run,
      backend.Run(program, ProgramInputs(mesh.size(), {Buffer(tensor.dtype, shard)})));
  std::vector<double> seconds(kRepeats, HUGE_VAL);
  for (const DeviceResult& device : run.devices) {
    for (int i = 0; i < kRepeats; ++i) {
      const std::optional<double> measured = device.collectives[i].seconds;
      if (!measured) {
        return Invalid("backend", "devices that are simulated, or share a GPU, give no timings; ",
                       "use mpi, or cuda with a GPU for each device");
      }
      seconds[i] = std::min(seconds[i], *measured);
    }
  }
  std::ranges::sort(seconds);
  return Timing{run.devices[0].collectives[0].bytes, seconds[kRepeats / 2]};
}

}  // namespace

absl::StatusOr<CostModel> Calibrate(const Mesh& mesh, Backend& backend) {
  SPMD_RETURN_IF_ERROR(CheckDevices(mesh.size()));
  if (mesh.size() == 1) return Invalid("mesh", "one device has no link to time");
  std::vector<std::optional<Link>> links(mesh.rank());
  std::optional<Link> slowest;
  for (int axis = 0; axis < mesh.rank(); ++axis) {
    if (mesh.shape()[axis] == 1) continue;
    std::vector<Timing> timings;
    for (int64_t size : kSizes) {
      SPMD_ASSIGN_OR_RETURN(timings.emplace_back(),
                            TimeGather(mesh, mesh.Axis(axis), size, backend));
    }
    SPMD_ASSIGN_OR_RETURN(const Link link, FitLink(timings));
    links[axis] = link;
    slowest = Slowest(slowest.value_or(link), link);
  }
  CostModel model = {.other = *slowest};
  for (const std::optional<Link>& link : links) model.axes.push_back(link.value_or(*slowest));
  return model;
}

}  // namespace spmd
