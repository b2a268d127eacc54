#include "spmd/graph/planning/burdens.h"

#include <algorithm>

namespace spmd::planning {

void Burdens::FindUpdates() {
  const Graph& graph = context_.graph;
  std::vector<TensorId> owners(graph.tensors.size(), kNone);
  for (TensorId t = 0; t < owners.size(); ++t) {
    const Tensor& tensor = graph.tensors[t];
    if (tensor.role == Role::kParameter) owners[t] = t;
    if (tensor.role == Role::kGradient || tensor.role == Role::kState) owners[t] = tensor.primal;
    if (tensor.role == Role::kState && tensor.primal != kNone) states_[tensor.primal].push_back(t);
  }
  for (const GraphNode& node : graph.nodes) {
    if (node.phase != Phase::kUpdate) continue;
    UpdateOp op{node.call};
    TensorId owner = kNone;
    for (int32_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (node.inputs[slot] == kNone || owners[node.inputs[slot]] == kNone) continue;
      owner = owners[node.inputs[slot]];
      op.slots.push_back(slot);
    }
    if (owner == kNone) continue;
    if (graph.tensors[node.outputs[0]].role == Role::kActivation) owners[node.outputs[0]] = owner;
    updates_[owner].push_back(std::move(op));
  }
}

LayoutId Burdens::StateLayout(TensorId state, const Choice& choice) const {
  const LayoutId annotated = context_.annotated.layouts[state];
  if (annotated != kNone) return annotated;
  return choice.state == kNone ? context_.layouts.cuts(choice.ports[0].grad) : choice.state;
}

// The update runs where the state lies, or else the gradient, and its result returns to the
// parameter's layout.
double Burdens::UpdateSeconds(TensorId parameter, const Choice& choice) {
  const Port port = choice.ports[0];
  const auto found = updates_.find(parameter);
  if (found == updates_.end()) return 0;
  const Graph& graph = context_.graph;
  const auto states = states_.find(parameter);
  const LayoutId layout = states == states_.end() ? context_.layouts.cuts(port.grad)
                                                  : StateLayout(states->second[0], choice);
  double seconds = 0;
  if (context_.spec.training.optimizer != Optimizer::kNone) {
    seconds =
        context_.reshards.Of(graph.tensors[parameter].type, layout, port.value).price.seconds();
  }
  for (const UpdateOp& op : found->second) {
    Ids inputs(graph.calls[op.call].query.inputs.size(), kReplicated);
    for (int32_t slot : op.slots) inputs[slot] = layout;
    const absl::StatusOr<Ruling> ruling = Rule(graph.calls[op.call], context_.layouts, inputs);
    if (ruling.ok())
      seconds += context_.workloads.Seconds(op.call, ruling->decision, context_.spec.device);
  }
  return seconds;
}

double Burdens::SourceBytes(TensorId source, const Choice& choice) const {
  const Port port = choice.ports[0];
  const Graph& graph = context_.graph;
  const auto bytes = [&](TensorId tensor, LayoutId layout) {
    return static_cast<double>(context_.layouts.Bytes(layout, graph.type(tensor)));
  };
  if (graph.tensors[source].role == Role::kInput) return 0;  // held like an activation
  double sum = bytes(source, port.value) + (port.grad == kNone ? 0 : bytes(source, port.grad));
  if (const auto found = states_.find(source); found != states_.end()) {
    for (TensorId state : found->second) {
      sum += bytes(state, StateLayout(state, choice));
    }
  }
  return sum;
}

Burdens::Burden Burdens::Make(int32_t index, const Table& seconds, const Ids& saved) {
  const Sites& sites = menus_.sites;
  const Site& site = sites.sites[index];
  Burden burden{seconds};
  for (size_t pick = 0; pick < seconds.size(); ++pick) {
    const Choice& choice = menus_.Picked(index, static_cast<int32_t>(pick));
    const Ports& ports = choice.ports;
    double held = 0;
    double touched = 0;
    for (size_t port = 0; port < ports.size(); ++port) {
      const WireId wire =
          port < site.inputs.size() ? site.inputs[port] : site.outputs[port - site.inputs.size()];
      if (wire == kNone) continue;
      const auto bytes = static_cast<double>(
          context_.layouts.Bytes(ports[port].value, context_.graph.type(sites.wires[wire].tensor)));
      (std::ranges::contains(saved, port) ? held : touched) += bytes;
      if (ports[port].grad != kNone) touched += bytes;
    }
    if (sites.task(index).kind == Task::kSource) {
      const TensorId source = sites.wires[site.outputs[0]].tensor;
      held = SourceBytes(source, choice);
      burden.seconds[pick] += UpdateSeconds(source, choice);
    }
    burden.held.push_back(held);
    burden.touched.push_back(held + touched);
  }
  return burden;
}

Burdens::Burdens(Menus& menus, const Problem& problem) : menus_(menus), context_(menus.context) {
  FindUpdates();
  const Sites& sites = menus.sites;
  std::vector<bool> charged(sites.wires.size());  // readers may share one copy, so only one pays
  absl::flat_hash_map<std::pair<const Table*, Ids>, int32_t> known;
  for (int32_t index = 0; index < sites.sites.size(); ++index) {
    const Site& site = sites.sites[index];
    const Task& task = sites.task(index);
    Ids saved;
    for (int32_t port = 0; task.grad_call != kNone && port < site.inputs.size(); ++port) {
      const WireId wire = site.inputs[port];
      if (wire == kNone || sites.wires[wire].is_weight || charged[wire] ||
          !context_.workloads[task.grad_call].reads[port])
        continue;
      charged[wire] = true;
      saved.push_back(port);
    }
    Ids key = saved;
    if (task.kind == Task::kSource) {
      const auto found = states_.find(sites.wires[site.outputs[0]].tensor);
      for (TensorId state : found == states_.end() ? TensorIds() : found->second)
        key.push_back(context_.annotated.layouts[state]);
    }
    const Table* seconds = problem.own_costs()[index];
    burden_of_.push_back(Remembered(known, {seconds, key}, [&] {
      burdens_.push_back(Make(index, *seconds, saved));
      return static_cast<int32_t>(burdens_.size()) - 1;
    }));
  }
}

std::vector<const Table*> Burdens::Costs(double rate, Charged charged) {
  for (Burden& burden : burdens_) {
    const Table& bytes = burden.Bytes(charged);
    burden.costs = burden.seconds;
    for (size_t pick = 0; pick < bytes.size(); ++pick) burden.costs[pick] += rate * bytes[pick];
  }
  std::vector<const Table*> costs;
  costs.reserve(burden_of_.size());
  for (int32_t burden : burden_of_) costs.push_back(&burdens_[burden].costs);
  return costs;
}

double Burdens::Bytes(absl::Span<const int32_t> picks, Charged charged) const {
  double bytes = 0;
  for (size_t site = 0; site < picks.size(); ++site) {
    bytes += burdens_[burden_of_[site]].Bytes(charged)[picks[site]];
  }
  return bytes;
}

}  // namespace spmd::planning
