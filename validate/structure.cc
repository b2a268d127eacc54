#include "spmd/validate/structure.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"

#include "spmd/error.h"
#include "spmd/graph/planning/annotations.h"
#include "spmd/text.h"
#include "spmd/validate/details.h"

namespace spmd {
namespace {

// Goes through the actions in order, and follows which versions can be read.
class Walk {
 public:
  explicit Walk(const GraphPlan& plan)
      : plan_(plan),
        graph_(plan.graph),
        mesh_(plan.spec.mesh),
        values_(graph_.tensors.size()),
        states_(plan.versions.size()) {
    std::iota(values_.begin(), values_.end(), 0);
    int32_t marker = kNone;
    for (int32_t index = 0; index < graph_.nodes.size(); ++index) {
      const GraphNode& node = graph_.nodes[index];
      if (node.kind == GraphNode::kCollective) values_[node.outputs[0]] = values_[node.inputs[0]];
      markers_before_.push_back(node.kind >= GraphNode::kLoop ? std::exchange(marker, index)
                                                              : marker);
    }
    last_marker_ = marker;
  }

  absl::Status Run() {
    for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
      const VersionId home = plan_.homes[t];
      if (home == kNone) continue;
      if (values_[plan_.versions[home].tensor] != values_[t]) {
        return Wrong("the home of ", NameOf(graph_, t), " is ", Describe(plan_, home));
      }
      if (IsSource(graph_.tensors[t].role)) states_[home].written = states_[home].live = true;
    }
    for (int32_t index = 0; index < plan_.actions.size(); ++index) {
      if (const absl::Status status = Check(index); !status.ok()) {
        return Wrong(DescribeAction(plan_, index), ": ", status.message());
      }
    }
    if (marker_ != last_marker_) return Wrong("the actions leave out a loop or branch");
    return CheckEnd();
  }

 private:
  struct State {
    bool written = false;
    bool live = false;
    int32_t writer = kNone;  // an action
  };

  // A loop or a branch that has not ended.
  struct Scope {
    size_t first;          // in `written_`
    const Action* action;  // that of its kLoop or kElse
  };

  absl::Status Check(int32_t index) {
    const Action& action = plan_.actions[index];
    const bool control = KindOf(plan_, action) >= GraphNode::kLoop;
    if (action.waits_for >= index) return Wrong("it waits for a later action");
    int32_t& seen = seen_[action.on_communication_stream ? 1 : 0];
    seen = std::max(seen, action.waits_for);
    if (control) seen_ = {index, index};
    for (VersionId input : action.inputs) {
      if (input != kNone) SPMD_RETURN_IF_ERROR(CheckReadable(input, action, seen));
    }
    SPMD_RETURN_IF_ERROR(action.kind == Action::kNode ? CheckNode(action) : CheckReshard(action));
    if (control) SPMD_RETURN_IF_ERROR(CheckControl(action));
    for (VersionId output : action.outputs) {
      if (output == kNone) continue;
      if (states_[output].written)
        return Wrong("it writes ", Describe(plan_, output), " a second time");
      states_[output] = {true, true, index};
      written_.push_back(output);
    }
    if (KindOf(plan_, action) == GraphNode::kLoop) scopes_.push_back({written_.size(), &action});
    return absl::OkStatus();
  }

  absl::Status CheckReadable(VersionId version, const Action& reader, int32_t seen) const {
    const State& state = states_[version];
    if (!state.live) {
      return Wrong("it reads ", Describe(plan_, version),
                   state.written ? ", outside the loop or branch that writes it"
                                 : ", which nothing has written");
    }
    if (state.writer <= seen ||
        plan_.actions[state.writer].on_communication_stream == reader.on_communication_stream) {
      return absl::OkStatus();
    }
    return Wrong("it reads ", Describe(plan_, version), " without waiting for the event of action ",
                 state.writer, ", which writes it on the other stream");
  }

  absl::Status CheckHolds(VersionId version, TensorId tensor) const {
    if (version == kNone
            ? tensor == kNone
            : tensor != kNone && values_[plan_.versions[version].tensor] == values_[tensor]) {
      return absl::OkStatus();
    }
    return Wrong("it has ", version == kNone ? "nothing" : Describe(plan_, version),
                 " in place of ", tensor == kNone ? "nothing" : NameOf(graph_, tensor));
  }

  absl::Status CheckLies(VersionId version, const Layout& layout) const {
    if (plan_.layout(version) == layout) return absl::OkStatus();
    const TensorSpec& type = graph_.type(plan_.versions[version].tensor);
    return Wrong("it has ", Describe(plan_, version), ", but works on ",
                 ToText({type.shape, type.dtype, layout}, mesh_));
  }

  absl::Status CheckNode(const Action& action) {
    const GraphNode& node = graph_.nodes[action.node];
    if (node.kind == GraphNode::kCollective) return Wrong("a collective runs as a reshard");
    if (markers_before_[action.node] != marker_) {
      return Wrong("it is not at its place among the loops and branches");
    }
    if (action.inputs.size() != node.inputs.size() ||
        action.outputs.size() != node.outputs.size()) {
      return Wrong("it has other slots than its node");
    }
    const size_t optional =
        node.kind == GraphNode::kGradient ? graph_.calls[node.call].query.inputs.size() : 0;
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (slot < optional && action.inputs[slot] == kNone) continue;
      SPMD_RETURN_IF_ERROR(CheckHolds(action.inputs[slot], node.inputs[slot]));
    }
    for (size_t slot = 0; slot < node.outputs.size(); ++slot) {
      if (action.outputs[slot] == kNone) continue;
      SPMD_RETURN_IF_ERROR(CheckHolds(action.outputs[slot], node.outputs[slot]));
    }
    return node.kind < GraphNode::kCollective ? CheckOp(action, node) : absl::OkStatus();
  }

  absl::Status CheckOp(const Action& action, const GraphNode& node) {
    const Ruling& ruling = plan_.rulings[action.detail];
    if (rulings_.emplace(action.detail, node.call).second) {
      SPMD_RETURN_IF_ERROR(CheckRuling(ruling, graph_.calls[node.call]));
    }
    const Decision& decision = ruling.decision;
    const size_t forward = graph_.calls[node.call].query.inputs.size();
    for (size_t slot = 0; slot < action.inputs.size(); ++slot) {
      if (action.inputs[slot] == kNone) continue;
      const auto& needed =
          slot < forward ? decision.inputs[slot] : decision.output_grads[slot - forward];
      SPMD_RETURN_IF_ERROR(CheckLies(action.inputs[slot], needed->layout));
    }
    const Operands& results =
        node.kind == GraphNode::kGradient ? decision.input_grads : decision.outputs;
    for (size_t slot = 0; slot < action.outputs.size(); ++slot) {
      if (action.outputs[slot] == kNone) continue;
      if (slot >= results.size() || !results[slot]) return Wrong("its ruling has no result ", slot);
      SPMD_RETURN_IF_ERROR(CheckLies(action.outputs[slot], results[slot]->layout));
    }
    return absl::OkStatus();
  }

  absl::Status CheckAlike(const VersionIds& versions, const VersionIds& models) const {
    for (size_t slot = 0; slot < versions.size(); ++slot) {
      SPMD_RETURN_IF_ERROR(CheckLies(versions[slot], plan_.layout(models[slot])));
    }
    return absl::OkStatus();
  }

  absl::Status CheckControl(const Action& action) {
    marker_ = action.node;
    const GraphNode::Kind kind = KindOf(plan_, action);
    if (kind == GraphNode::kLoop) return CheckAlike(action.inputs, action.outputs);
    if (kind == GraphNode::kIf) scopes_.push_back({written_.size(), nullptr});
    if (kind == GraphNode::kIf || kind == GraphNode::kWhile) {
      if (plan_.layout(action.inputs[0]).is_replicated()) return absl::OkStatus();
      return Wrong("its predicate is ", Describe(plan_, action.inputs[0]),
                   ", so devices may disagree");
    }
    for (; written_.size() > scopes_.back().first; written_.pop_back()) {
      states_[written_.back()].live = false;
    }
    const Action* earlier = std::exchange(scopes_.back().action, &action);
    if (kind == GraphNode::kElse) return absl::OkStatus();
    scopes_.pop_back();
    if (kind == GraphNode::kRepeat) return CheckAlike(action.inputs, earlier->outputs);
    SPMD_RETURN_IF_ERROR(CheckAlike(earlier->inputs, action.outputs));
    return CheckAlike(action.inputs, action.outputs);
  }

  absl::Status CheckReshard(const Action& action) {
    const Transition& transition = plan_.transitions[action.detail];
    if (action.inputs.size() != action.outputs.size() || action.inputs.empty() ||
        (action.kind == Action::kReshard && action.inputs.size() > 1)) {
      return Wrong("it needs an output for each input");
    }
    for (size_t i = 0; i < action.inputs.size(); ++i) {
      SPMD_RETURN_IF_ERROR(CheckHolds(action.outputs[i], plan_.versions[action.inputs[i]].tensor));
    }
    if (transitions_.insert(action.detail).second) {
      SPMD_RETURN_IF_ERROR(CheckSteps(transition, mesh_));
    }
    if (action.kind == Action::kBucket) return CheckBucket(plan_, action);
    if (plan_.tensor(action.inputs[0]) != transition.from) {
      return Wrong("it has ", Describe(plan_, action.inputs[0]), ", but starts from ",
                   ToText(transition.from, mesh_));
    }
    return CheckLies(action.outputs[0], transition.to);
  }

  absl::Status CheckEnd() const {
    std::vector<bool> matched;
    const std::vector<int32_t> annotations =
        planning::MatchPatterns(graph_, plan_.spec.shard, matched);
    for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
      const VersionId home = plan_.homes[t];
      if (home == kNone) continue;
      if (!states_[home].written) return Wrong("nothing writes ", Describe(plan_, home));
      if (annotations[t] == kNone) continue;
      const Annotation& annotation = plan_.spec.shard[annotations[t]];
      TensorSpec wanted = {graph_.type(t).shape, graph_.type(t).dtype, annotation.layout};
      if (!Normalize(mesh_, wanted).ok() || wanted.layout != plan_.layout(home)) {
        return Wrong("the plan has ", Describe(plan_, home), ", against the annotation \"",
                     annotation.pattern, "\"");
      }
    }
    for (TensorId output : graph_.outputs) {
      const VersionId home = plan_.homes[output];
      if (home == kNone || !states_[home].live) {
        return Wrong("nothing leaves the output ", NameOf(graph_, output));
      }
      const TensorId source = graph_.tensors[output].replaces;
      if (source != kNone && plan_.homes[source] != kNone) {
        if (plan_.layout(home) == plan_.layout(plan_.homes[source])) continue;
        return Wrong("the plan leaves ", Describe(plan_, home), ", but its next step starts from ",
                     Describe(plan_, plan_.homes[source]));
      }
      if (plan_.layout(home).is_partial() && annotations[output] == kNone) {
        return Wrong("the plan leaves the output ", Describe(plan_, home),
                     ", with a reduction pending");
      }
    }
    return absl::OkStatus();
  }

  const GraphPlan& plan_;
  const Graph& graph_;
  const Mesh& mesh_;
  // By tensor, the first that has its value: a written-in collective changes none.
  std::vector<TensorId> values_;
  // By node, the last node of control flow before it; the last of all; and the last that has run.
  std::vector<int32_t> markers_before_;
  int32_t last_marker_ = kNone;
  int32_t marker_ = kNone;

  std::vector<State> states_;       // by version
  std::vector<VersionId> written_;  // those that are live, in order
  std::vector<Scope> scopes_;
  // By stream, the last action up to which it knows the other stream to have finished.
  std::array<int32_t, 2> seen_ = {kNone, kNone};
  absl::flat_hash_set<std::pair<int32_t, int32_t>> rulings_;  // checked against calls
  absl::flat_hash_set<int32_t> transitions_;                  // checked
};

}  // namespace

absl::Status CheckStructure(const GraphPlan& plan) { return Walk(plan).Run(); }

std::string DescribeAction(const GraphPlan& plan, size_t index) {
  const Action& action = plan.actions[index];
  std::string what = action.kind == Action::kNode
                         ? NameOf(plan.graph, plan.graph.nodes[action.node])
                     : action.kind == Action::kReshard ? "reshard"
                                                       : "bucket";
  const auto result = std::ranges::find_if(action.outputs, [](VersionId v) { return v != kNone; });
  if (result != action.outputs.end()) {
    absl::StrAppend(&what, ", for ", NameOf(plan.graph, plan.versions[*result].tensor));
  }
  return absl::StrCat("action ", index, " (", what, ")");
}

}  // namespace spmd
