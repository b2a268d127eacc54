#include "spmd/graph/planning/partition.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/graph/planning/supply.h"

namespace spmd::planning {
namespace {

class Partitioner {
 public:
  Partitioner(const Menus& menus, absl::Span<const int32_t> picks)
      : menus_(menus),
        sites_(menus.sites),
        context_(menus.context),
        graph_(context_.graph),
        picks_(picks),
        supply_(context_, plan_),
        action_of_(graph_.nodes.size(), kNone),
        origins_(graph_.nodes.size()),
        no_origins_(context_.spec.mesh.rank(), kNone) {}

  absl::StatusOr<GraphPlan> Run() && {
    AddSources();
    for (; node_ < graph_.nodes.size() && graph_.nodes[node_].phase == Phase::kForward; ++node_) {
      SPMD_RETURN_IF_ERROR(AddForward(graph_.nodes[node_]));
    }
    EndForward();
    std::vector<bool> is_output(graph_.tensors.size());
    for (TensorId output : graph_.outputs) is_output[output] = true;
    for (; node_ < graph_.nodes.size(); ++node_) {
      const GraphNode& node = graph_.nodes[node_];
      SPMD_RETURN_IF_ERROR(node.kind == GraphNode::kGradient ? AddGradient(node)
                                                             : AddFollower(node));
      for (TensorId output : node.outputs) {
        if (output != kNone && is_output[output]) EndOutput(output);
      }
    }
    SPMD_RETURN_IF_ERROR(supply_.status());
    plan_.layouts = context_.layouts.All();
    return std::move(plan_);
  }

 private:
  // A ruling, and the layouts of its operands and results.
  struct Ruled {
    int32_t ruling;
    Ids inputs;
    Ids results;
  };

  const Ports& PortsOf(int32_t site) const { return menus_.Picked(site, picks_[site]).ports; }
  Port WrittenAs(TensorId tensor) const {
    const End writer = sites_.wires[sites_.wire_of[tensor]].writer;
    return PortsOf(writer.site)[writer.port];
  }
  const Wire* WireOf(TensorId tensor) const {
    return sites_.wire_of[tensor] == kNone ? nullptr : &sites_.wires[sites_.wire_of[tensor]];
  }
  Port SharedAs(TensorId tensor) const {
    const Wire* wire = WireOf(tensor);
    return wire == nullptr || wire->fork == kNone ? Port() : PortsOf(wire->fork)[0];
  }
  Origins OriginsOf(TensorId annotated, LayoutId layout) const {
    Origins origins = no_origins_;
    for (size_t axis = 0; axis < origins.size(); ++axis) {
      if ((context_.layouts.axes(layout) >> axis & 1) != 0)
        origins[axis] = context_.annotated.annotations[annotated];
    }
    return origins;
  }

  void AddSources() {
    for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
      const Tensor& tensor = graph_.tensors[t];
      if (!IsSource(tensor.role)) continue;
      LayoutId layout = context_.annotated.layouts[t];
      TensorId named = t;
      if (tensor.role != Role::kState) {
        layout = WrittenAs(t).value;
      } else if (layout == kNone && tensor.primal != kNone) {
        const int32_t site = WireOf(named = tensor.primal)->writer.site;
        const Choice& choice = menus_.Picked(site, picks_[site]);
        layout = choice.state == kNone ? context_.layouts.cuts(choice.ports[0].grad) : choice.state;
      }
      layout = std::max(layout, kReplicated);
      const Origins origins = OriginsOf(named, layout);
      supply_.Add(t, layout, origins);
      for (size_t axis = 0; axis < origins.size() && tensor.role == Role::kInput; ++axis) {
        if (input_origins_[axis] == kNone) input_origins_[axis] = origins[axis];
      }
      if (tensor.role == Role::kState && tensor.primal != kNone && named == t)
        annotated_states_[tensor.primal] = t;
    }
  }

  Purpose PurposeOf(TensorId tensor, Phase phase) const {
    const Tensor& own = graph_.tensors[tensor];
    if (own.role == Role::kNorm) return Purpose::kGlobalNorm;
    if (own.role == Role::kFoundInf) return Purpose::kFoundInf;
    if (phase == Phase::kUpdate) return Purpose::kUpdate;
    const Wire* wire = WireOf(own.primal == kNone ? tensor : own.primal);
    if (wire == nullptr || !wire->is_weight) return Purpose::kActivation;
    return own.primal == kNone ? Purpose::kParameterGather : Purpose::kGradientReduction;
  }

  VersionId Fetch(TensorId tensor, LayoutId layout, int32_t node, const Origins& origins) {
    if (const VersionId home = plan_.homes[tensor]; supply_.layout(home) == layout) return home;
    const Phase phase = graph_.nodes[node].phase;
    return supply_.Fetch(tensor, layout, {node, phase, PurposeOf(tensor, phase), origins},
                         phase == Phase::kUpdate ? kNone : SharedAs(tensor).value);
  }

  // An axis is put to use by the last operand that keeps it without moving, as weights do. If all
  // move, it goes back to the job that the model's inputs give it.
  Origins OriginsFor(const TensorIds& inputs, absl::Span<const LayoutId> layouts) {
    Origins origins = no_origins_;
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (inputs[slot] == kNone || !supply_.Has(inputs[slot])) continue;
      const VersionId home = plan_.homes[inputs[slot]];
      const AxisSet kept =
          context_.layouts.axes(supply_.layout(home)) & context_.layouts.axes(layouts[slot]);
      if (kept == 0) continue;
      const AxisSet moved =
          context_.reshards
              .Of(graph_.tensors[inputs[slot]].type, supply_.layout(home), layouts[slot])
              .moved;
      for (size_t axis = 0; axis < origins.size(); ++axis) {
        const int32_t origin = supply_.origins(home)[axis];
        if ((kept >> axis & 1) == 0 || origin == kNone) continue;
        if ((moved >> axis & 1) == 0) {
          origins[axis] = origin;
        } else if (origins[axis] == kNone) {
          origins[axis] = input_origins_[axis] == kNone ? origin : input_origins_[axis];
        }
      }
    }
    return origins;
  }

  // `layouts` has those of the node's inputs, and may go on with those wanted for its outputs.
  absl::StatusOr<const Ruled*> RuledFor(const GraphNode& node, Ids layouts) {
    layouts.push_back(node.call);
    if (const auto found = ruled_.find(layouts); found != ruled_.end()) return found->second;
    const absl::Span<const LayoutId> given(layouts.data(), layouts.size() - 1);
    SPMD_ASSIGN_OR_RETURN(Ruling ruling,
                          Rule(graph_.calls[node.call], context_.layouts,
                               given.first(node.inputs.size()), given.subspan(node.inputs.size())));
    const Decision& decision = ruling.decision;
    Layouts& all = context_.layouts;
    const Operands& results =
        node.kind == GraphNode::kGradient ? decision.input_grads : decision.outputs;
    Ruled& ruled =
        all_ruled_.emplace_back(Ruled{static_cast<int32_t>(plan_.rulings.size()),
                                      all.IdsOf(decision.inputs, ruling.query.inputs.size()),
                                      all.IdsOf(results, node.outputs.size())});
    for (LayoutId grad : all.IdsOf(decision.output_grads, ruling.query.output_grads.size()))
      ruled.inputs.push_back(grad);
    plan_.rulings.push_back(std::move(ruling));
    return ruled_.emplace(std::move(layouts), &ruled).first->second;
  }

  // Adds the action of the current node. `inputs` has the versions that are at hand.
  void AddAction(const Ruled& ruled, VersionIds inputs, const Origins& origins) {
    const GraphNode& node = graph_.nodes[node_];
    Action action{
        .phase = node.phase, .node = node_, .detail = ruled.ruling, .inputs = std::move(inputs)};
    for (size_t slot = 0; slot < node.outputs.size(); ++slot) {
      const TensorId output = node.outputs[slot];
      action.outputs.push_back(output == kNone ? kNone
                                               : supply_.Add(output, ruled.results[slot], origins));
    }
    if (ruled.ruling != kNone) {
      for (const InnerCollective& collective : plan_.rulings[ruled.ruling].collectives) {
        for (AxisPart part : collective.axes) {
          const int32_t cause = origins[part.axis];
          if (cause != kNone && !std::ranges::contains(action.causes, cause))
            action.causes.push_back(cause);
        }
      }
    }
    action_of_[node_] = static_cast<int32_t>(plan_.actions.size());
    plan_.actions.push_back(std::move(action));
  }

  void AddWithInputs(const Ruled& ruled) {
    const GraphNode& node = graph_.nodes[node_];
    const Origins& origins = origins_[node_] = OriginsFor(node.inputs, ruled.inputs);
    VersionIds inputs;
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const TensorId input = node.inputs[slot];
      inputs.push_back(input == kNone ? kNone : Fetch(input, ruled.inputs[slot], node_, origins));
    }
    AddAction(ruled, std::move(inputs), origins);
  }

  // The layouts of a forward node's inputs; for a call, those of its outputs follow.
  Ids LayoutsAt(int32_t index) const {
    const GraphNode& node = graph_.nodes[index];
    Ids layouts;
    if (node.kind == GraphNode::kWhile || node.kind == GraphNode::kIf) return {kReplicated};
    if (sites_.site_of[index] != kNone) {
      for (Port port : PortsOf(sites_.site_of[index])) layouts.push_back(port.value);
      return layouts;
    }
    for (TensorId merged : (node.partner == kNone ? node : graph_.nodes[node.partner]).outputs) {
      layouts.push_back(WrittenAs(merged).value);
    }
    return layouts;
  }

  absl::Status AddForward(const GraphNode& node) {
    if (node.kind >= GraphNode::kLoop) {
      AddControl(node);
      return absl::OkStatus();
    }
    if (node.kind == GraphNode::kCollective) {
      AddWritten(node);
    } else {
      SPMD_ASSIGN_OR_RETURN(const Ruled* const ruled, RuledFor(node, LayoutsAt(node_)));
      AddWithInputs(*ruled);
    }
    for (TensorId output : node.outputs) {
      const LayoutId annotated = output == kNone ? kNone : context_.annotated.layouts[output];
      if (annotated != kNone) EndIn(output, annotated, output, Purpose::kAnnotation);
    }
    return absl::OkStatus();
  }

  void EndIn(TensorId tensor, LayoutId layout, TensorId named, Purpose purpose) {
    const Origins origins = OriginsOf(named, layout);
    supply_.KeepOnly(
        supply_.Fetch(tensor, layout, {node_, graph_.nodes[node_].phase, purpose, origins}));
    supply_.Credit(plan_.homes[tensor], origins);
  }

  void AddWritten(const GraphNode& node) {
    const Ids layouts = LayoutsAt(node_);
    const VersionId operand = Fetch(node.inputs[0], layouts[0], node_, no_origins_);
    supply_.Reshard(operand, node.outputs[0], layouts[1],
                    {node_, node.phase, Purpose::kWritten, no_origins_});
    if (graph_.collectives[node.call].kind == WrittenCollective::kAllReduce &&
        layouts[1] != context_.layouts.cuts(layouts[0])) {
      plan_.rewrites.push_back({Rewrite::kReduceScatter, node.outputs[0]});
    }
  }

  // Reshards, before the loop that starts here, what it reads from outside.
  void Hoist() {
    for (int32_t index = node_ + 1; graph_.nodes[index - 1].kind != GraphNode::kRepeat ||
                                    graph_.nodes[index - 1].partner != node_;
         ++index) {
      const TensorIds& inputs = graph_.nodes[index].inputs;
      const Ids layouts = LayoutsAt(index);
      const Origins origins = OriginsFor(inputs, layouts);
      for (size_t slot = 0; slot < inputs.size(); ++slot) {
        if (inputs[slot] != kNone && supply_.Has(inputs[slot]))
          Fetch(inputs[slot], layouts[slot], index, origins);
      }
    }
  }

  void AddControl(const GraphNode& node) {
    const Ids layouts = LayoutsAt(node_);
    if (node.kind == GraphNode::kLoop) Hoist();
    if (node.kind == GraphNode::kWhile || node.kind == GraphNode::kIf) {
      supply_.Fetch(node.inputs[0], kReplicated,
                    {node_, node.phase, Purpose::kPredicate, no_origins_});
    }
    AddWithInputs({kNone, layouts, layouts});
    const VersionIds results = plan_.actions.back().outputs;
    for (VersionId result : results)
      supply_.Credit(result, OriginsOf(plan_.versions[result].tensor, supply_.layout(result)));
    const auto end = static_cast<VersionId>(plan_.versions.size());
    if (node.kind == GraphNode::kRepeat || node.kind == GraphNode::kElse ||
        node.kind == GraphNode::kEndIf) {
      supply_.Forget(scopes_.back(), end - static_cast<VersionId>(results.size()));
      scopes_.pop_back();
    }
    if (node.kind == GraphNode::kLoop || node.kind == GraphNode::kIf ||
        node.kind == GraphNode::kElse)
      scopes_.push_back(end);
  }

  void EndForward() {
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (sites_.sink_of[i] == kNone) continue;
      const TensorId output = graph_.outputs[i];
      const int32_t maker = sites_.sites[WireOf(output)->writer.site].node;
      plan_.homes[output] = supply_.Fetch(output, PortsOf(sites_.sink_of[i])[0].value,
                                          {maker, Phase::kForward, Purpose::kOutput, no_origins_},
                                          SharedAs(output).value);
    }
    for (const Wire& wire : sites_.wires) {
      if (wire.is_weight) supply_.Release(wire.tensor);
    }
  }

  absl::Status AddGradient(const GraphNode& node) {
    const Ports& ports = PortsOf(sites_.site_of[node.partner]);
    const size_t forward_count = node.outputs.size();
    Ids layouts;
    for (size_t slot = 0; slot < ports.size(); ++slot)
      layouts.push_back(slot < forward_count ? ports[slot].value : ports[slot].grad);
    SPMD_ASSIGN_OR_RETURN(const Ruled* const ruled, RuledFor(node, std::move(layouts)));
    const Origins& origins = origins_[node.partner];
    VersionIds inputs = plan_.actions[action_of_[node.partner]].inputs;
    inputs.resize(node.inputs.size(), kNone);
    const Workload& workload = context_.workloads[node.call];
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (node.inputs[slot] == kNone || (slot < forward_count && !workload.reads[slot])) {
        inputs[slot] = kNone;
      } else if (slot >= forward_count || supply_.IsReleased(inputs[slot]) ||
                 supply_.layout(inputs[slot]) != ruled->inputs[slot]) {
        inputs[slot] = Fetch(node.inputs[slot], ruled->inputs[slot], node_, origins);
      }
    }
    AddAction(*ruled, std::move(inputs), origins);
    return absl::OkStatus();
  }

  // The terms of a gradient are added in the layout that its fork has chosen.
  absl::Status AddFollower(const GraphNode& node) {
    const TensorId primal =
        node.phase == Phase::kBackward ? graph_.tensors[node.outputs[0]].primal : kNone;
    const LayoutId summed = primal == kNone ? kNone : SharedAs(primal).grad;
    Ids layouts;
    for (TensorId input : node.inputs) {
      layouts.push_back(input == kNone    ? kNone
                        : summed != kNone ? summed
                                          : supply_.layout(plan_.homes[input]));
    }
    SPMD_ASSIGN_OR_RETURN(const Ruled* const ruled, RuledFor(node, std::move(layouts)));
    AddWithInputs(*ruled);
    return absl::OkStatus();
  }

  void EndOutput(TensorId output) {
    const Tensor& tensor = graph_.tensors[output];
    LayoutId layout = context_.annotated.layouts[output];
    TensorId named = output;
    if (tensor.replaces != kNone) {
      layout = supply_.layout(plan_.homes[named = tensor.replaces]);
    } else if (tensor.role == Role::kGradient) {
      const auto state = annotated_states_.find(tensor.primal);
      if (layout == kNone) named = state == annotated_states_.end() ? tensor.primal : state->second;
      layout = WrittenAs(tensor.primal).grad;
    } else if (layout == kNone) {
      layout = context_.layouts.cuts(supply_.layout(plan_.homes[output]));
    }
    EndIn(output, layout, named, PurposeOf(output, graph_.nodes[node_].phase));
  }

  const Menus& menus_;
  const Sites& sites_;
  Context& context_;
  const Graph& graph_;
  absl::Span<const int32_t> picks_;
  GraphPlan plan_;
  Supply supply_;
  int32_t node_ = 0;
  std::vector<int32_t> action_of_;  // by node
  std::vector<Origins> origins_;    // by node
  std::vector<VersionId> scopes_;   // the first version inside each open loop or branch
  const Origins no_origins_;
  Origins input_origins_ = no_origins_;
  absl::flat_hash_map<TensorId, TensorId> annotated_states_;  // by parameter
  std::deque<Ruled> all_ruled_;
  absl::flat_hash_map<Ids, const Ruled*> ruled_;
};

}  // namespace

absl::StatusOr<GraphPlan> Partition(const Menus& menus, absl::Span<const int32_t> picks) {
  return Partitioner(menus, picks).Run();
}

}  // namespace spmd::planning
