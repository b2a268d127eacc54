#include "spmd/validate/reshard.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/region.h"
#include "spmd/reshard/lower.h"
#include "spmd/reshard/traffic.h"
#include "spmd/validate/compare.h"
#include "spmd/validate/shards.h"
#include "spmd/validate/shrink_cuts.h"
#include "spmd/validate/traffic.h"

namespace spmd {
namespace {

constexpr char kName[] = "tensor";

// An unknown size becomes one that the cuts do not divide, which is the harder case.
absl::Status ChooseSizes(Reshard& reshard) {
  TensorSpec& from = reshard.from;
  for (int dim = 0; dim < from.rank(); ++dim) {
    if (from.shape[dim] != kUnknown) continue;
    const int64_t pieces = std::lcm(GroupSize(PartsOf(from.layout.cuts(dim))),
                                    GroupSize(PartsOf(reshard.to.cuts(dim))));
    from.shape[dim] = 6 * pieces - 1;
  }
  TensorSpec to = {from.shape, from.dtype, reshard.to};
  SPMD_RETURN_IF_ERROR(Normalize(reshard.mesh, from));
  SPMD_RETURN_IF_ERROR(Normalize(reshard.target_mesh(), to));
  reshard.to = to.layout;
  return absl::OkStatus();
}

// The elements that all devices hold, before each step and after the last.
double Work(const Shape& shape, const std::vector<Layout>& layouts, int64_t devices) {
  // Even a tensor with no elements has its other dimensions cut into pieces.
  double work = Elements(shape) + std::accumulate(shape.begin(), shape.end(), 0.0);
  for (const Layout& layout : layouts) work += 1.0 * devices * LargestShard(shape, layout);
  return work;
}

absl::Status Shrink(int64_t devices, int64_t budget, Reshard& reshard, Plan& plan) {
  Shape& shape = reshard.from.shape;
  std::vector<Layout> layouts = {reshard.from.layout, reshard.to};
  for (const Step& step : plan.steps) layouts.push_back(step.to);
  bool shrunk = false;
  std::vector<int> dims(shape.size());
  std::iota(dims.begin(), dims.end(), 0);
  while (!dims.empty() && Work(shape, layouts, devices) > budget) {
    const auto longest = std::ranges::max_element(dims, {}, [&](int dim) { return shape[dim]; });
    if (ShrinkDimension(*longest, 2, shape, layouts)) {
      shrunk = true;
    } else {
      dims.erase(longest);
    }
  }
  const double work = Work(shape, layouts, devices);
  SPMD_RETURN_IF_ERROR(CheckRunSize(work, work));
  if (!shrunk) return absl::OkStatus();

  reshard.from.layout = layouts[0];
  reshard.to = layouts[1];
  for (size_t i = 0; i < plan.steps.size(); ++i) plan.steps[i].to = layouts[i + 2];
  auto priced = plan.steps.begin();
  ForEachStep(reshard.mesh, reshard.from.layout, reshard.target_mesh(), plan,
              [&](Placement before, const Step& step, const Mesh& after) {
                priced++->bytes = StepBytes(reshard.from, before, step, after);
              });
  return absl::OkStatus();
}

Program ProgramOf(const Reshard& reshard, const Plan& plan, int64_t devices) {
  Program program;
  program.devices.resize(devices);
  std::vector<ValueId> inputs;
  for (int64_t position = 0; position < reshard.mesh.size(); ++position) {
    DeviceProgram& device = program.devices[position];
    inputs.push_back(device.inputs.emplace_back(device.NewValue(reshard.from.dtype)));
  }
  const std::vector<ValueId> outputs = LowerReshard(reshard, plan, std::move(inputs), program);
  const std::vector<int> targets = TargetDevices(reshard);
  for (size_t i = 0; i < outputs.size(); ++i) program.devices[targets[i]].outputs = {outputs[i]};
  return program;
}

// Moving, summing and comparing the drawn values is exact. Only averages round.
Tolerance ToleranceOf(const Reshard& reshard, const std::vector<Buffer>& shards) {
  Tolerance tolerance;
  if (reshard.from.layout.reduce() != Reduce::kAvg && reshard.to.reduce() != Reduce::kAvg) {
    return tolerance;
  }
  tolerance.Admit(reshard.from.dtype);
  for (const Buffer& shard : shards) {
    for (int64_t i = 0; i < shard.size(); ++i) {
      tolerance.hidden_terms = std::max(tolerance.hidden_terms, std::abs(shard.Get(i)));
    }
  }
  return tolerance;
}

// A step that ran at its planned size has the plan's estimate. A shrunken one is priced again.
void Estimate(const Plan& plan, const ReshardOptions& planning,
              std::vector<CollectiveTime>& times) {
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    const CostModel& model = step.on_to_mesh ? planning.to_cost_model : planning.cost_model;
    const Link link = step.axes.empty() ? planning.cost_model.other : model.Along(step.axes);
    for (CollectiveTime& time : times) {
      if (time.label != StepLabel(plan, index)) continue;
      time.estimated_seconds = time.bytes == step.bytes ? step.seconds : link.Seconds(time.bytes);
    }
  }
}

}  // namespace

absl::StatusOr<Verdict> ValidatePlan(Reshard reshard, Plan plan, Backend& backend,
                                     const ValidateOptions& options) {
  SPMD_RETURN_IF_ERROR(CheckDevices(std::max(reshard.mesh.size(), reshard.target_mesh().size())));
  Verdict verdict = {.backend = backend.name(), .devices = std::ssize(DevicesOf(reshard))};
  SPMD_RETURN_IF_ERROR(CheckDevices(verdict.devices));
  const Shape given = reshard.from.shape;
  SPMD_RETURN_IF_ERROR(Shrink(verdict.devices, options.work, reshard, plan));
  const TensorSpec& from = reshard.from;
  if (from.shape != given) verdict.resized.push_back({kName, given, from.shape});

  const Program program = ProgramOf(reshard, plan, verdict.devices);
  Random random(options.seed);
  for (; verdict.ok() && verdict.draws < options.draws; ++verdict.draws) {
    const Buffer whole = Draw(from.dtype, Elements(from.shape), random);
    std::vector<Buffer> shards = Distribute(whole, from, reshard.mesh, random);
    const Tolerance tolerance = ToleranceOf(reshard, shards);
    ProgramInputs inputs(verdict.devices);
    for (size_t i = 0; i < shards.size(); ++i) inputs[i].push_back(std::move(shards[i]));
    absl::StatusOr<RunResult> run = backend.Run(program, inputs);
    if (absl::IsInvalidArgument(run.status())) {
      verdict.Fail(absl::StrCat("the steps do not fit together: ", run.status().message()));
      break;
    }
    SPMD_RETURN_IF_ERROR(run.status());
    shards.clear();
    for (int device : TargetDevices(reshard)) {
      shards.push_back(std::move(run->devices[device].outputs[0]));
    }
    verdict.Note(*run);
    Compare(kName, whole, {from.shape, from.dtype, reshard.to}, reshard.target_mesh(), shards,
            tolerance, verdict);
    const Traffic traffic(program, *run);
    for (size_t step = 0; step < plan.steps.size(); ++step) {
      traffic.Check({StepLabel(plan, step), plan.steps[step].bytes}, verdict);
    }
  }
  return verdict;
}

absl::StatusOr<Verdict> ValidateReshard(Reshard reshard, const ReshardOptions& planning,
                                        Backend& backend, const ValidateOptions& options) {
  const Shape given = reshard.from.shape;
  SPMD_RETURN_IF_ERROR(ChooseSizes(reshard));
  SPMD_ASSIGN_OR_RETURN(const Plan plan, PlanReshard(reshard, planning));
  SPMD_ASSIGN_OR_RETURN(Verdict verdict, ValidatePlan(reshard, plan, backend, options));
  Estimate(plan, planning, verdict.collectives);
  const Shape ran = verdict.resized.empty() ? reshard.from.shape : verdict.resized[0].to;
  if (ran != given) verdict.resized = {{kName, given, ran}};
  return verdict;
}

}  // namespace spmd
