#include "spmd/graph/planning/prices.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/reshard/traffic.h"

namespace spmd::planning {
namespace {

constexpr double kUnplannable = 1e12;

}  // namespace

Price PriceOf(const CostModel& network, const AxisParts& axes, double bytes) {
  const Link link = network.Along(axes);
  return {bytes / link.bandwidth, link.latency};
}

const Workload& Workloads::operator[](int32_t call) {
  std::optional<Workload>& workload = workloads_[call];
  if (!workload) workload = WorkloadOf(graph_.calls[call].query, graph_.calls[call].results);
  return *workload;
}

double Workloads::Seconds(int32_t call, const Decision& decision, const DeviceModel& device) {
  const Workload& workload = (*this)[call];
  if (workload.view) return 0;
  double bytes = 0;
  double imbalance = 1;
  const auto touch = [&](const std::optional<TensorSpec>& tensor) {
    if (!tensor) return;
    const auto held = static_cast<double>(ShardBytes(*tensor, tensor->layout));
    bytes += held;
    if (held == 0 || workload.flops == 0) return;
    const auto pieces = static_cast<double>(GroupSize(PartsOf(tensor->layout.all_cuts())));
    imbalance = std::max(imbalance, held * pieces / static_cast<double>(ShardBytes(*tensor, {})));
  };
  for (size_t slot = 0; slot < std::min(workload.reads.size(), decision.inputs.size()); ++slot) {
    if (workload.reads[slot]) touch(decision.inputs[slot]);
  }
  std::ranges::for_each(decision.output_grads, touch);
  const Call& called = graph_.calls[call];
  const Operands& results =
      called.query.direction == Direction::kGrad ? decision.input_grads : decision.outputs;
  for (size_t slot = 0; slot < std::min(results.size(), called.results.size()); ++slot) {
    if (called.results[slot]) touch(results[slot]);
  }
  double flops = workload.flops * imbalance;
  for (const Use& use : decision.strategy.uses) {
    if (use.CutsAnyOf(~uint64_t{0})) flops /= static_cast<double>(use.cut.size);
  }
  return std::max(bytes / device.bandwidth,
                  flops / (workload.half ? device.half_flops : device.flops));
}

absl::StatusOr<Transition> ReshardPrices::Plan(int32_t type, LayoutId from, LayoutId to) const {
  Transition transition{graph_.types[type], layouts_[to]};
  transition.from.layout = layouts_[from];
  SPMD_ASSIGN_OR_RETURN(transition.plan,
                        PlanReshard(mesh_, transition.from, transition.to, options_));
  return transition;
}

ReshardPrices::Quote ReshardPrices::Of(int32_t type, LayoutId from, LayoutId to) {
  if (from == to || from == kReplicated) return {};
  const uint64_t key = (static_cast<uint64_t>(type) << 21 | from) << 21 | to;
  return Remembered(quotes_, key, [&] {
    const absl::StatusOr<Transition> transition = Plan(type, from, to);
    if (!transition.ok()) return Quote{{kUnplannable}};
    const std::vector<Step>& steps = transition->plan.steps;
    Quote quote;
    for (const Step& step : steps) {
      if (IsLocal(step.kind) || step.seconds == 0) continue;
      const double latency = std::min(step.seconds, options_.cost_model.Along(step.axes).latency);
      quote.moved |= AxisSetOf(step.axes);
      quote.price += {step.seconds - latency, latency};
    }
    if (steps.size() == 1 && steps[0].kind == StepKind::kAllReduce) {
      quote.all_reduced = layouts_.Bytes(to, graph_.types[type]);
    }
    return quote;
  });
}

}  // namespace spmd::planning
