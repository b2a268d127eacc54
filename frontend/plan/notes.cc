#include "spmd/frontend/plan/notes.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "spmd/text.h"

namespace spmd {
namespace {

bool IsPerParameter(Purpose purpose) {
  return purpose == Purpose::kParameterGather || purpose == Purpose::kGradientReduction ||
         purpose == Purpose::kUpdate;
}

// As ForEachName, but only for names that tell a reader something. An archive numbers its nodes
// through all layers, as "linear_93", so of its activations only the modules' outputs count.
template <typename Visit>
void ForEachTellingName(const Graph& graph, Visit visit) {
  const auto is_output = [](const std::string& name) { return name.ends_with(":output"); };
  const bool has_outputs =
      std::ranges::any_of(graph.aliases, [&](const auto& alias) { return is_output(alias.first); });
  ForEachName(graph, [&](const std::string& name, TensorId tensor) {
    const bool is_computed = graph.tensors[tensor].role == Role::kActivation;
    if (!has_outputs || !is_computed || is_output(name)) visit(name, tensor);
  });
}

class NoteTaker {
 public:
  explicit NoteTaker(const GraphPlan& plan)
      : plan_(plan),
        graph_(plan.graph),
        origins_(plan.versions.size(), kNone),
        names_(graph_.tensors.size()) {
    ForEachTellingName(graph_, [&](const std::string& name, TensorId tensor) {
      if (names_[tensor].data() != graph_.tensors[tensor].name.data()) names_[tensor] = name;
    });
    for (const Action& action : plan.actions) {
      int32_t origin = action.kind == Action::kNode ? action.node : kNone;
      for (VersionId input : action.inputs) {
        if (input == kNone || origins_[input] == kNone) continue;
        if (action.kind != Action::kNode || plan.layout(input).is_partial()) {
          origin = origins_[input];
        }
      }
      for (VersionId output : action.outputs) {
        if (output != kNone) origins_[output] = origin;
      }
    }
  }

  CollectiveNote Take(const PlannedCollective& collective) const {
    const Action& action = plan_.actions[collective.action];
    CollectiveNote note;
    if (action.node != kNone) {
      note.op = NameOf(graph_, graph_.nodes[action.node]);
      note.scope = graph_.scopes[graph_.nodes[action.node].scope];
    }
    const bool inside = action.kind == Action::kNode;
    const VersionIds& versions = inside ? action.outputs : action.inputs;
    const VersionId version =
        *std::ranges::find_if(versions, [](VersionId id) { return id != kNone; });
    note.tensor = NameOf(graph_, plan_.versions[version].tensor);
    const int32_t origin = inside ? action.node : origins_[version];
    note.subject = Subject(plan_.versions[version].tensor, origin);
    note.reason = Reason(collective, version, note.op);
    return note;
  }

 private:
  std::string Subject(TensorId id, int32_t origin) const {
    const Tensor& tensor = graph_.tensors[id];
    if (!names_[id].empty()) return std::string(names_[id]);
    if (tensor.replaces != kNone) return absl::StrCat(names_[tensor.replaces], ".next");
    if (tensor.primal != kNone && !names_[tensor.primal].empty()) {
      return absl::StrCat(names_[tensor.primal], ".grad");
    }
    return origin == kNone ? NameOf(graph_, id) : PlaceOf(graph_, origin);
  }

  std::string Finishes(VersionId version) const {
    const int32_t origin = origins_[version];
    const std::string what = absl::StrCat("finishes the ", Name(plan_.layout(version).reduce()));
    if (origin == kNone) return what + " that it is given with";
    return absl::StrCat(what, " that ", NameOf(graph_, graph_.nodes[origin]), " left");
  }

  std::string Reason(const PlannedCollective& collective, VersionId version,
                     const std::string& op) const {
    const Action& action = plan_.actions[collective.action];
    const bool reduces = collective.kind >= CollectiveKind::kReduceScatter;
    switch (action.purpose) {
      case Purpose::kActivation:
        if (reduces) return absl::StrCat(Finishes(version), ", for ", op);
        return absl::StrCat("gives ", op, " the layout that it needs");
      case Purpose::kConflict:
        return absl::StrCat("settles a conflict between annotations, for ", op);
      case Purpose::kAnnotation:
        if (reduces) return Finishes(version) + ", into its annotated layout";
        return "brings it into its annotated layout";
      case Purpose::kWritten:
        return absl::StrCat("stands in the graph as ", op);
      case Purpose::kInsideOp:
        return absl::StrCat("runs inside ", op);
      case Purpose::kParameterGather:
        return "gathers a parameter before its use";
      case Purpose::kGradientReduction:
        if (action.kind == Action::kBucket) return "reduces a bucket of gradients";
        return reduces ? "reduces a gradient" : "brings a gradient into its final layout";
      case Purpose::kGlobalNorm:
        return "adds up the global norm of the gradients";
      case Purpose::kFoundInf:
        return "tells every device whether a gradient overflowed";
      case Purpose::kUpdate:
        return "moves between the layouts of a parameter and of its optimizer state";
      case Purpose::kPredicate:
        return "makes all devices take the same branch";
      case Purpose::kOutput:
        break;
    }
    return reduces ? Finishes(version) + ", for an output" : "brings an output into its layout";
  }

  const GraphPlan& plan_;
  const Graph& graph_;
  // By version, the node that computed it or, if that passed a reduction on, that began this.
  std::vector<int32_t> origins_;
  // By tensor, its own name if that is telling, else its last such alias: the innermost module's.
  std::vector<absl::string_view> names_;
};

}  // namespace

const char* Name(Role role) {
  constexpr const char* kNames[] = {"input",      "parameter", "buffer", "state",
                                    "activation", "gradient",  "norm",   "found_inf"};
  return kNames[static_cast<int>(role)];
}

const char* Name(Rewrite::Kind kind) {
  return kind == Rewrite::kReduceScatter ? "reduce_scatter" : "linear_promotion";
}

std::string PlaceOf(const Graph& graph, int32_t node) {
  const std::string& scope = graph.scopes[graph.nodes[node].scope];
  return absl::StrCat(NameOf(graph, graph.nodes[node]), scope.empty() ? "" : " in ", scope);
}

std::vector<NameGroup> GroupNames(const Graph& graph,
                                  absl::FunctionRef<std::string(TensorId)> text) {
  std::vector<NameGroup> groups;
  absl::flat_hash_map<std::string, size_t> places;
  ForEachTellingName(graph, [&](const std::string& name, TensorId tensor) {
    std::string own = text(tensor);
    if (own.empty()) return;
    const std::string key = absl::StrCat(Name(graph.tensors[tensor].role), own, Folded(name));
    const size_t place = places.try_emplace(key, groups.size()).first->second;
    if (place == groups.size()) groups.push_back({name, std::move(own), tensor});
    if (++groups[place].count == 2) groups[place].name = Folded(name);
  });
  return groups;
}

std::string HomeText(const GraphPlan& plan, TensorId tensor) {
  const VersionId home = plan.homes[tensor];
  return home == kNone ? "" : ToText(plan.tensor(home), plan.spec.mesh);
}

std::vector<CollectiveNote> NotesOf(const GraphPlan& plan, const Summary& summary) {
  const NoteTaker taker(plan);
  std::vector<CollectiveNote> notes;
  notes.reserve(summary.collectives.size());
  for (const PlannedCollective& collective : summary.collectives) {
    notes.push_back(taker.Take(collective));
  }
  return notes;
}

std::vector<CollectiveGroup> GroupCollectives(const GraphPlan& plan, const Summary& summary,
                                              const std::vector<CollectiveNote>& notes,
                                              bool coarse) {
  std::vector<CollectiveGroup> groups;
  absl::flat_hash_map<std::string, size_t> places;
  absl::flat_hash_set<std::pair<size_t, std::string>> subjects;
  absl::flat_hash_set<std::pair<size_t, int32_t>> causes;
  for (int32_t i = 0; i < notes.size(); ++i) {
    const PlannedCollective& collective = summary.collectives[i];
    const Action& action = plan.actions[collective.action];
    const std::string subject = Folded(notes[i].subject);
    std::string key = absl::StrCat(Name(action.phase), Name(collective.kind), notes[i].reason,
                                   ToText(collective.axes, plan.spec.mesh));
    if (action.kind != Action::kBucket && !(coarse && IsPerParameter(action.purpose))) {
      absl::StrAppend(&key, " ", collective.bytes, " ", subject);
    }
    const size_t place = places.try_emplace(std::move(key), groups.size()).first->second;
    if (place == groups.size()) groups.push_back({i});
    CollectiveGroup& group = groups[place];
    if (subjects.emplace(place, subject).second) group.subjects.push_back(subject);
    for (int32_t cause : action.causes) {
      if (causes.emplace(place, cause).second) group.causes.push_back(cause);
    }
    group.count += collective.trips;
    group.bytes += collective.bytes;
    group.seconds += collective.seconds;
  }
  return groups;
}

std::vector<AxisTraffic> TrafficOf(const GraphPlan& plan, const Summary& summary) {
  std::vector<AxisTraffic> traffic;
  for (const PlannedCollective& collective : summary.collectives) {
    AxisParts axes = collective.axes;
    MergeParts(axes);
    auto row = std::ranges::find(traffic, axes, &AxisTraffic::axes);
    if (row == traffic.end()) row = traffic.insert(row, {axes});
    row->bytes[static_cast<int>(plan.actions[collective.action].phase)] += collective.bytes;
  }
  std::ranges::sort(traffic, [](const AxisTraffic& a, const AxisTraffic& b) {
    return a.axes.size() != b.axes.size() ? a.axes.size() < b.axes.size() : a.axes < b.axes;
  });
  return traffic;
}

}  // namespace spmd
