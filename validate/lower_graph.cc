#include "spmd/validate/lower_graph.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"

#include "spmd/error.h"
#include "spmd/reshard/lower.h"
#include "spmd/rules/lower.h"
#include "spmd/validate/device_writer.h"
#include "spmd/validate/fragment.h"
#include "spmd/validate/structure.h"
#include "spmd/validate/trial.h"

namespace spmd {
namespace {

using Ids = DeviceWriter::Ids;

// Which results of an op are wanted.
using Wanted = std::vector<bool>;

Wanted WantedOf(Ids outputs) {
  Wanted wanted;
  for (int32_t output : outputs) wanted.push_back(output != kNone);
  return wanted;
}

// The fragment that `lower` makes of `query`, with the slots of a node and only the `wanted`
// results.
template <typename Lower>
absl::StatusOr<DeviceProgram> OpFragment(const Query& query, const Wanted& wanted, Lower lower) {
  DeviceProgram fragment;
  const OpArguments arguments = {AddInputs(query.inputs, fragment),
                                 AddInputs(query.output_grads, fragment)};
  fragment.inputs = arguments.inputs;
  fragment.inputs.insert(fragment.inputs.end(), arguments.output_grads.begin(),
                         arguments.output_grads.end());
  SPMD_ASSIGN_OR_RETURN(const OpResults results, lower(arguments, fragment));
  fragment.outputs = query.direction == Direction::kGrad ? results.input_grads : results.outputs;
  fragment.outputs.resize(wanted.size(), kNoValue);
  for (size_t slot = 0; slot < wanted.size(); ++slot) {
    if (!wanted[slot]) fragment.outputs[slot] = kNoValue;
  }
  Prune(fragment);
  return fragment;
}

// Follows the nesting of control flow, to tell which results can be seen from outside.
class Outside {
 public:
  // Takes the next step, and gives the results that have just become visible.
  Ids After(GraphNode::Kind kind, Ids outputs) {
    if (kind == GraphNode::kLoop && depth_ == 0) carried_ = outputs;
    depth_ += DepthChange(kind);
    return depth_ > 0 ? Ids() : kind == GraphNode::kRepeat ? carried_ : outputs;
  }

 private:
  int depth_ = 0;
  Ids carried_;
};

class PlanLowering {
 public:
  PlanLowering(const GraphPlan& plan, Watch watch)
      : plan_(plan), mesh_(plan.spec.mesh), watch_(watch), ran_(plan.graph.nodes.size()) {
    lowered_.program.devices.resize(mesh_.size());
    for (DeviceProgram& program : lowered_.program.devices) {
      devices_.emplace_back(program, plan.versions.size());
    }
  }

  absl::StatusOr<GraphProgram> Run() && {
    const Graph& graph = plan_.graph;
    for (TensorId t = 0; t < graph.tensors.size(); ++t) {
      if (IsSource(graph.tensors[t].role) && plan_.homes[t] != kNone) AddInput(plan_.homes[t]);
    }
    Outside outside;
    for (size_t index = 0; index < plan_.actions.size(); ++index) {
      const Action& action = plan_.actions[index];
      SPMD_RETURN_IF_ERROR(AddAction(action, DescribeAction(plan_, index)));
      if (watch_ != Watch::kEveryStep) continue;
      for (VersionId version : outside.After(KindOf(plan_, action), action.outputs)) {
        if (version == kNone) continue;
        AddOutput(version);
        if (!plan_.layout(version).is_partial()) AddInput(version);
      }
    }
    if (watch_ == Watch::kOutputs) {
      for (TensorId output : graph.outputs) AddOutput(plan_.homes[output]);
    }
    return std::move(lowered_);
  }

 private:
  void AddInput(VersionId version) {
    lowered_.inputs.push_back(version);
    const DType dtype = plan_.graph.type(plan_.versions[version].tensor).dtype;
    for (DeviceWriter& device : devices_) device.AddInput(version, dtype);
  }

  void AddOutput(VersionId version) {
    lowered_.outputs.push_back(version);
    for (DeviceWriter& device : devices_) device.AddOutput(version);
  }

  absl::Status AddAction(const Action& action, const std::string& name) {
    std::vector<size_t> firsts;
    firsts.reserve(devices_.size());
    for (DeviceWriter& device : devices_) firsts.push_back(device.program().body.size());
    const size_t charged = lowered_.charges.size();
    if (action.kind != Action::kNode) {
      AddReshard(action);
    } else if (const GraphNode::Kind kind = KindOf(plan_, action); kind >= GraphNode::kLoop) {
      for (DeviceWriter& device : devices_)
        device.AddControl(kind, action.inputs, action.outputs, "");
    } else if (const absl::Status status = AddOp(action); !status.ok()) {
      return {status.code(), absl::StrCat(name, ": ", status.message())};
    }
    const auto prefix = [&](std::string& label) { label = absl::StrCat(name, ": ", label); };
    for (size_t i = charged; i < lowered_.charges.size(); ++i) prefix(lowered_.charges[i].label);
    for (size_t position = 0; position < devices_.size(); ++position) {
      std::vector<Instruction>& body = devices_[position].program().body;
      for (size_t step = firsts[position]; step < body.size(); ++step) {
        if (std::holds_alternative<Collective>(body[step].action)) prefix(body[step].label);
      }
      devices_[position].EndAction(action, firsts[position]);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Program> RulingFragments(const Query& call, const Ruling& ruling,
                                          const Wanted& wanted) {
    SPMD_ASSIGN_OR_RETURN(const Trial trial, AsItStands(ruling.query, ruling.decision));
    Program fragments;
    for (int64_t position = 0; position < mesh_.size(); ++position) {
      const auto lower = [&](const OpArguments& arguments, DeviceProgram& fragment) {
        return LowerShard(ruling.query, trial.decision(), mesh_, position, arguments, fragment);
      };
      SPMD_ASSIGN_OR_RETURN(fragments.devices.emplace_back(), OpFragment(call, wanted, lower));
    }
    return fragments;
  }

  // A gradient recomputes its forward pass, for which it borrows the inputs that it does not read
  // itself, where they lie as it needs them.
  VersionIds InputsOf(const Action& action) const {
    VersionIds inputs = action.inputs;
    const GraphNode& node = plan_.graph.nodes[action.node];
    const Action* forward = node.kind == GraphNode::kGradient ? ran_[node.partner] : nullptr;
    for (size_t slot = 0; forward != nullptr && slot < forward->inputs.size(); ++slot) {
      const VersionId version = forward->inputs[slot];
      if (inputs[slot] == kNone && version != kNone &&
          plan_.layout(version) == plan_.rulings[action.detail].decision.inputs[slot]->layout) {
        inputs[slot] = version;
      }
    }
    return inputs;
  }

  absl::Status AddOp(const Action& action) {
    const Ruling& ruling = plan_.rulings[action.detail];
    const int32_t call = plan_.graph.nodes[action.node].call;
    const Query& query = plan_.graph.calls[call].query;
    const Wanted wanted = WantedOf(action.outputs);
    const auto [entry, added] = rulings_.try_emplace({call, action.detail, wanted});
    if (added) {
      SPMD_ASSIGN_OR_RETURN(entry->second, RulingFragments(query, ruling, wanted));
    }
    const VersionIds inputs = InputsOf(action);
    for (size_t position = 0; position < devices_.size(); ++position) {
      DeviceWriter& device = devices_[position];
      std::vector<ValueId> arguments = device.Read(inputs);
      for (size_t slot = 0; slot < query.inputs.size(); ++slot) {
        if (inputs[slot] != kNone || !query.inputs[slot]) continue;
        const TensorSpec& unread = *ruling.decision.inputs[slot];
        arguments[slot] = device.AddZeros(
            unread.dtype, Elements(LocalShape(unread.shape, unread.layout, mesh_, position)));
      }
      device.Write(action.outputs,
                   Splice(entry->second.devices[position], arguments, device.program()));
    }
    ran_[action.node] = &action;
    if (ruling.decision.cooperative) {
      lowered_.charges.push_back({InstructionLabel(*ruling.query.op, ruling.query.direction),
                                  ruling.decision.bytes, true});
    }
    return absl::OkStatus();
  }

  Program TransitionFragments(const Transition& transition) const {
    Program fragments;
    fragments.devices.resize(mesh_.size());
    std::vector<ValueId> values;
    values.reserve(mesh_.size());
    for (DeviceProgram& fragment : fragments.devices) {
      values.push_back(fragment.inputs.emplace_back(fragment.NewValue(transition.from.dtype)));
    }
    values = LowerReshard(mesh_, transition.from, transition.plan, std::move(values), fragments);
    for (size_t i = 0; i < values.size(); ++i) fragments.devices[i].outputs = {values[i]};
    return fragments;
  }

  void AddReshard(const Action& action) {
    const Transition& transition = plan_.transitions[action.detail];
    const auto [entry, added] = transitions_.try_emplace(action.detail);
    if (added) entry->second = TransitionFragments(transition);
    for (size_t position = 0; position < devices_.size(); ++position) {
      DeviceWriter& device = devices_[position];
      const DeviceProgram& fragment = entry->second.devices[position];
      device.Write(action.outputs,
                   action.kind == Action::kBucket
                       ? AddBucket(action, fragment, position)
                       : Splice(fragment, device.Read(action.inputs), device.program()));
    }
    for (size_t step = 0; step < transition.plan.steps.size(); ++step) {
      lowered_.charges.push_back(
          {StepLabel(transition.plan, step), transition.plan.steps[step].bytes, false});
    }
  }

  std::vector<ValueId> AddBucket(const Action& action, const DeviceProgram& fragment,
                                 int64_t position) {
    DeviceWriter& device = devices_[position];
    DeviceProgram& program = device.program();
    const TensorSpec& vector = plan_.transitions[action.detail].from;
    std::vector<int64_t> ends = {0};
    for (VersionId input : action.inputs) {
      const TensorSpec tensor = plan_.tensor(input);
      ends.push_back(ends.back() +
                     Elements(LocalShape(tensor.shape, tensor.layout, mesh_, position)));
    }
    std::vector<ValueId> parts = device.Read(action.inputs);
    parts.push_back(device.AddZeros(vector.dtype, vector.shape[0] - ends.back()));
    const ValueId joined = program.NewValue(vector.dtype);
    program.body.push_back({Concatenation{std::move(parts), joined}, "bucket"});
    const Array reduced = {Splice(fragment, {joined}, program)[0], vector.shape};
    std::vector<ValueId> results;
    for (size_t i = 0; i + 1 < ends.size(); ++i) {
      const Array result = {results.emplace_back(program.NewValue(vector.dtype)),
                            {ends[i + 1] - ends[i]}};
      program.body.push_back(
          {Copy{reduced, result, {{{ends[i], ends[i + 1]}}}, WholeRegion(result.shape)}, "bucket"});
    }
    return results;
  }

  const GraphPlan& plan_;
  const Mesh& mesh_;
  const Watch watch_;
  GraphProgram lowered_;
  std::vector<DeviceWriter> devices_;
  std::vector<const Action*> ran_;                                              // by node
  absl::flat_hash_map<std::tuple<int32_t, int32_t, Wanted>, Program> rulings_;  // by call too
  absl::flat_hash_map<int32_t, Program> transitions_;
};

}  // namespace

absl::StatusOr<GraphProgram> LowerGraph(const Graph& graph, Watch watch) {
  GraphProgram lowered;
  DeviceWriter device(lowered.program.devices.emplace_back(), graph.tensors.size());
  for (TensorId t = 0; t < graph.tensors.size(); ++t) {
    if (!IsSource(graph.tensors[t].role)) continue;
    lowered.inputs.push_back(t);
    device.AddInput(t, graph.type(t).dtype);
  }
  std::vector<TensorId> visible = lowered.inputs;
  Outside outside;
  absl::flat_hash_map<std::pair<int32_t, Wanted>, DeviceProgram> fragments;  // by call
  for (const GraphNode& node : graph.nodes) {
    if (node.kind >= GraphNode::kLoop) {
      device.AddControl(node.kind, node.inputs, node.outputs, NameOf(graph, node));
    } else if (node.kind == GraphNode::kCollective) {
      device.Write(node.outputs, device.Read(node.inputs));
    } else {
      const auto [entry, added] = fragments.try_emplace({node.call, WantedOf(node.outputs)});
      if (added) {
        const Query& query = graph.calls[node.call].query;
        const auto lower = [&](const OpArguments& arguments, DeviceProgram& fragment) {
          return LowerWhole(query, arguments, fragment);
        };
        SPMD_ASSIGN_OR_RETURN(entry->second, OpFragment(query, entry->first.second, lower));
      }
      device.Write(node.outputs, Splice(entry->second, device.Read(node.inputs), device.program()));
    }
    std::ranges::remove_copy(outside.After(node.kind, node.outputs), std::back_inserter(visible),
                             kNone);
  }
  lowered.outputs = watch == Watch::kOutputs ? graph.outputs : visible;
  for (TensorId output : lowered.outputs) device.AddOutput(output);
  return lowered;
}

absl::StatusOr<GraphProgram> LowerPlan(const GraphPlan& plan, Watch watch) {
  return PlanLowering(plan, watch).Run();
}

}  // namespace spmd
