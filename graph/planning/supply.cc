#include "spmd/graph/planning/supply.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/text.h"

namespace spmd::planning {

Supply::Supply(Context& context, GraphPlan& plan)
    : context_(context),
      plan_(plan),
      rank_(context.spec.mesh.rank()),
      latest_(context.graph.tensors.size(), kNone) {
  plan.homes.assign(latest_.size(), kNone);
  plan.versions.reserve(latest_.size() * 5 / 4);
  plan.actions.reserve(context.graph.nodes.size() * 5 / 4);
}

VersionId Supply::Add(TensorId tensor, LayoutId layout, absl::Span<const int32_t> origins) {
  const auto version = static_cast<VersionId>(plan_.versions.size());
  plan_.versions.push_back({tensor, layout});
  previous_.push_back(std::exchange(latest_[tensor], version));
  released_.push_back(false);
  const AxisSet axes = context_.layouts.axes(layout);
  for (size_t axis = 0; axis < rank_; ++axis)
    origins_.push_back((axes >> axis & 1) != 0 ? origins[axis] : kNone);
  if (plan_.homes[tensor] == kNone) plan_.homes[tensor] = version;
  return version;
}

void Supply::Credit(VersionId version, const Origins& origins) {
  const AxisSet axes = context_.layouts.axes(layout(version));
  for (size_t axis = 0; axis < rank_; ++axis) {
    if ((axes >> axis & 1) != 0 && origins[axis] != kNone)
      origins_[version * rank_ + axis] = origins[axis];
  }
}

void Supply::KeepOnly(VersionId version) {
  const TensorId tensor = plan_.versions[version].tensor;
  plan_.homes[tensor] = latest_[tensor] = version;
  previous_[version] = kNone;
}

std::pair<VersionId, bool> Supply::Nearest(TensorId tensor, LayoutId to) {
  VersionId nearest = kNone;
  double least = 0;
  for (VersionId version = latest_[tensor]; version != kNone; version = previous_[version]) {
    if (released_[version]) continue;
    if (layout(version) == to) return {version, true};
    const double seconds =
        context_.reshards.Of(context_.graph.tensors[tensor].type, layout(version), to)
            .price.seconds();
    if (nearest == kNone || seconds <= least)
      std::tie(nearest, least) = std::pair(version, seconds);
  }
  return {nearest, least == 0};
}

VersionId Supply::Fetch(TensorId tensor, LayoutId to, const Demand& demand, LayoutId shared) {
  auto [nearest, free] = Nearest(tensor, to);
  if (!free && shared != kNone && shared != to) {
    Fetch(tensor, shared, demand);
    nearest = Nearest(tensor, to).first;
  }
  return layout(nearest) == to ? nearest : Reshard(nearest, tensor, to, demand);
}

VersionId Supply::Reshard(VersionId from, TensorId tensor, LayoutId to, const Demand& demand) {
  const int32_t type = context_.graph.tensors[tensor].type;
  const int32_t transition = Remembered(transitions_, {type, layout(from), to}, [&] {
    absl::StatusOr<Transition> planned = context_.reshards.Plan(type, layout(from), to);
    if (!planned.ok()) {
      status_.Update(Invalid("shard", "cannot reshard ", NameOf(context_.graph, tensor), ": ",
                             ErrorCause(planned.status())));
    }
    plan_.transitions.push_back(std::move(planned).value_or(Transition()));
    return static_cast<int32_t>(plan_.transitions.size()) - 1;
  });
  const VersionId made = Add(tensor, to, Origins(origins(from).begin(), origins(from).end()));
  Credit(made, demand.origins);
  Action action{.kind = Action::kReshard,
                .phase = demand.phase,
                .purpose = demand.purpose,
                .node = demand.node,
                .detail = transition,
                .inputs = {from},
                .outputs = {made}};
  Explain(from, demand, action);
  plan_.actions.push_back(std::move(action));
  return made;
}

// A conflict is an axis that one annotation has cut the tensor by, and another wants for the op.
void Supply::Explain(VersionId from, const Demand& demand, Action& action) {
  const auto blame = [&](int32_t annotation) {
    if (annotation != kNone && !std::ranges::contains(action.causes, annotation))
      action.causes.push_back(annotation);
  };
  bool conflict = false;
  bool gathers = true;
  for (const Step& step : plan_.transitions[action.detail].plan.steps) {
    if (IsLocal(step.kind)) continue;
    gathers &= step.kind == StepKind::kAllGather;
    for (AxisPart part : step.axes) {
      const int32_t own = origins(from)[part.axis];
      const int32_t wanted = demand.origins[part.axis];
      blame(own);
      blame(wanted);
      conflict |= own != kNone && wanted != kNone && own != wanted &&
                  !Overlaps(context_.layouts[layout(from)].partial(), part);
    }
  }
  if (action.purpose == Purpose::kParameterGather && !gathers)
    action.purpose = Purpose::kActivation;
  if (action.purpose != Purpose::kActivation || !conflict || action.phase != Phase::kForward)
    return;
  action.purpose = Purpose::kConflict;
  if (!context_.spec.strict || !status_.ok()) return;
  const Graph& graph = context_.graph;
  const Mesh& mesh = context_.spec.mesh;
  const Transition& transition = plan_.transitions[action.detail];
  status_ =
      Invalid(PlaceOf(context_.spec.shard[action.causes[0]]), "conflicts with ",
              PlaceOf(context_.spec.shard[action.causes[1]]), ": ",
              NameOf(graph, plan_.versions[from].tensor), " is ", ToText(transition.from, mesh),
              ", but ", NameOf(graph, graph.nodes[action.node]), " needs ",
              ToText({transition.from.shape, transition.from.dtype, transition.to}, mesh),
              ". A strict plan has no such reshard unless an annotation asks for it");
}

void Supply::Forget(VersionId first, VersionId end) {
  for (VersionId version = end; version-- > first;) {
    VersionId& latest = latest_[plan_.versions[version].tensor];
    if (latest == version) latest = previous_[version];
  }
}

void Supply::Release(TensorId tensor) {
  const auto bytes = [&](VersionId version) {
    return context_.layouts.Bytes(layout(version), context_.graph.type(tensor));
  };
  const VersionId home = plan_.homes[tensor];
  for (VersionId version = latest_[tensor]; version != kNone && version != home;
       version = previous_[version]) {
    released_[version] = bytes(version) > bytes(home);
  }
}

}  // namespace spmd::planning
