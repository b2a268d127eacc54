// Plans of whole graphs.
#include "absl/strings/str_format.h"
#include "objects.h"

#include "spmd/frontend/files.h"
#include "spmd/frontend/json_writer.h"
#include "spmd/frontend/plan/job.h"
#include "spmd/frontend/plan/page.h"
#include "spmd/frontend/plan/result_json.h"
#include "spmd/frontend/plan/result_text.h"
#include "spmd/frontend/plan/saved_plan.h"
#include "spmd/frontend/verdict_report.h"
#include "spmd/text.h"
#include "spmd/units.h"
#include "spmd/validate/graph.h"

namespace spmd::python {
namespace {

struct PlanObject {
  SharedRegistry rules;  // which own the graph's ops
  SharedMesh mesh;
  Graph model;
  ModelSizes sizes;
  bool train;
  PlanResult result;
};

struct CollectiveObject {
  std::string collective;
  std::string axes;
  std::string phase;
  std::string purpose;
  double bytes;
  double seconds;
};

// From a path, or from lists and dicts.
SpecFile SpecFrom(nb::handle spec) {
  if (nb::isinstance<nb::str>(spec)) return Take(LoadSpec(nb::cast<std::string>(spec)));
  JsonDocument document;
  const std::string text = JsonText(spec);
  return Take(ReadSpec(Take(document.Parse(text))));
}

void NewPlan(PlanObject* self, const std::string& path, nb::handle spec, bool train, bool search,
             std::optional<double> time_limit, const RulesObject* rules) {
  PlanObject made{.rules = rules != nullptr ? rules->registry : nullptr, .train = train};
  const Registry& registry = RegistryOf(made.rules);
  const SpecFile file = SpecFrom(spec);
  if (time_limit && !search && !file.cluster.devices) {
    Raise(Invalid("time_limit", "limits a search; add auto=True"));
  }
  RunReleased([&](const Poll& poll) -> absl::Status {
    made.sizes = file.sizes;
    SPMD_ASSIGN_OR_RETURN(made.model, LoadModel(path, file.sizes, registry));
    SPMD_RETURN_IF_ERROR(poll());
    SPMD_ASSIGN_OR_RETURN(
        made.result, MakePlan(made.model, file, search,
                              {.train = train, .time_limit = time_limit, .poll = poll}, registry));
    return absl::OkStatus();
  });
  made.mesh = std::make_shared<Mesh>(made.result.plan.spec.mesh);
  new (self) PlanObject(std::move(made));
}

// By tensor.
std::vector<std::vector<std::string>> NamesOf(const Graph& graph) {
  std::vector<std::vector<std::string>> names(graph.tensors.size());
  for (size_t tensor = 0; tensor < names.size(); ++tensor) {
    if (!graph.tensors[tensor].name.empty()) names[tensor] = {graph.tensors[tensor].name};
  }
  for (const auto& [name, tensor] : graph.aliases) names[tensor].push_back(name);
  return names;
}

nb::typed<nb::dict, nb::str, LayoutObject> Tensors(const PlanObject& self) {
  const GraphPlan& plan = self.result.plan;
  const std::vector<std::vector<std::string>> names = NamesOf(plan.graph);
  nb::dict layouts;
  for (size_t tensor = 0; tensor < names.size(); ++tensor) {
    if (plan.homes[tensor] == kNone) continue;
    for (const std::string& name : names[tensor]) {
      layouts[name.c_str()] = LayoutObject{self.mesh, plan.tensor(plan.homes[tensor])};
    }
  }
  return layouts;
}

std::vector<CollectiveObject> Collectives(const PlanObject& self) {
  std::vector<CollectiveObject> collectives;
  for (const PlannedCollective& planned : self.result.summary.collectives) {
    const Action& action = self.result.plan.actions[planned.action];
    collectives.push_back({Name(planned.kind), ToText(planned.axes, *self.mesh), Name(action.phase),
                           Name(action.purpose), planned.bytes, planned.seconds});
  }
  return collectives;
}

using Dict = nb::typed<nb::dict, nb::str, nb::any>;

Dict AsDict(const PlanObject& self) {
  std::string text;
  JsonWriter json(text);
  WritePlanMembers(self.result, json.BeginObject());
  json.EndObject();
  return nb::cast<nb::dict>(FromJson(text));
}

Dict WrittenSpec(const PlanObject& self) {
  std::string text;
  RunReleased([&](const Poll&) -> absl::Status {
    SPMD_ASSIGN_OR_RETURN(const PlanSpec spec,
                          SpecOf(self.result.plan, self.model, self.train, RegistryOf(self.rules)));
    text = SpecText(spec, self.sizes);
    return absl::OkStatus();
  });
  return nb::cast<nb::dict>(FromJson(text));
}

std::string Text(const PlanObject& self) {
  std::string text;
  AppendPlanText(self.result, text);
  return text;
}

VerdictObject Validate(const PlanObject& self, const BackendOptions& backend, int64_t seed,
                       int draws) {
  VerdictObject result;
  RunOnBackend(backend, [&](Backend& on, const Poll& poll) -> absl::Status {
    GraphValidateOptions options{{seed, draws}};
    options.progress = [&](int64_t, int64_t) { return poll(); };
    SPMD_ASSIGN_OR_RETURN(const GraphVerdict verdict,
                          ValidateGraphPlan(self.result.plan, on, options));
    result = {verdict.ok(), verdict.max_error, verdict.failure};
    AppendVerdictText(verdict, result.text);
    return absl::OkStatus();
  });
  return result;
}

// The gradient of the first output, from which the backward pass starts; or kNone.
TensorId SeedOf(const Graph& graph) {
  const auto seed = std::ranges::find(graph.tensors, graph.outputs[0], &Tensor::primal);
  return seed == graph.tensors.end() ? kNone : static_cast<TensorId>(seed - graph.tensors.begin());
}

// What runs it is a Decision or a ReshardPlan; actions that are alike share one.
nb::list ActionData(const PlanObject& self, const SharedMesh& mesh) {
  const GraphPlan& plan = self.result.plan;
  std::vector<nb::object> rulings;
  rulings.reserve(plan.rulings.size());
  for (const Ruling& ruling : plan.rulings) {
    rulings.push_back(nb::cast(DecisionObject{self.rules, mesh, ruling.query, ruling.decision}));
  }
  std::vector<nb::object> transitions;
  transitions.reserve(plan.transitions.size());
  for (const Transition& move : plan.transitions) {
    transitions.push_back(nb::cast(ReshardObject{{{*mesh, move.from, move.to}}, move.plan}));
  }
  const TensorId seed = SeedOf(plan.graph);
  nb::list actions;
  for (const Action& action : plan.actions) {
    if (action.phase == Phase::kUpdate) continue;
    const Plain record =
        Record("phase"_a = Name(action.phase),
               "reads"_a = std::vector(action.inputs.begin(), action.inputs.end()),
               "writes"_a = std::vector(action.outputs.begin(), action.outputs.end()));
    actions.append(record);
    if (action.kind != Action::kNode) {
      record.attr("kind") = action.kind == Action::kBucket ? "bucket" : "reshard";
      record.attr("plan") = transitions[action.detail];
      continue;
    }
    const GraphNode& node = plan.graph.nodes[action.node];
    const bool gradient = node.kind == GraphNode::kGradient;
    if ((node.kind != GraphNode::kCall && !gradient) ||
        !plan.rulings[action.detail].query.op->has_meaning()) {
      Raise(Invalid("plan", "cannot run ", NameOf(plan.graph, node),
                    ": only ops with a rule and a meaning can, and no loop or branch"));
    }
    const bool seeds = seed != kNone && node.outputs[0] == seed;
    record.attr("kind") = seeds ? "seed" : gradient ? "gradient" : "call";
    record.attr("node") = gradient ? node.partner : action.node;
    record.attr("operands") = plan.graph.nodes[gradient ? node.partner : action.node].inputs.size();
    record.attr("decision") = rulings[action.detail];
  }
  return actions;
}

// The forward and backward pass, on the devices of `on`. A version is a tensor in one layout; -1
// stands for none.
Plain PlanData(const PlanObject& self, const MeshObject& on) {
  if (on.mesh->shape() != self.mesh->shape()) Raise(Invalid("mesh", "is not of the plan's shape"));
  const GraphPlan& plan = self.result.plan;
  const Graph& graph = plan.graph;
  const auto home = [&](TensorId tensor) { return tensor == kNone ? kNone : plan.homes[tensor]; };
  const std::vector<std::vector<std::string>> names = NamesOf(graph);
  nb::list sources;
  nb::dict gradients;
  for (TensorId id = 0; id < graph.tensors.size(); ++id) {
    const Tensor& tensor = graph.tensors[id];
    if (tensor.role == Role::kGradient) gradients[nb::int_(home(tensor.primal))] = home(id);
    if (tensor.role > Role::kBuffer || home(id) == kNone) continue;
    sources.append(Record("tensor"_a = id, "names"_a = names[id], "version"_a = home(id),
                          "is_input"_a = tensor.role == Role::kInput,
                          "is_buffer"_a = tensor.role == Role::kBuffer));
  }
  nb::list outputs;
  nb::dict updates;
  for (size_t slot = 0; slot < self.model.outputs.size(); ++slot) {
    const TensorId output = graph.outputs[slot];
    if (const TensorId source = graph.tensors[output].replaces; source != kNone) {
      updates[nb::int_(home(source))] = home(output);
    } else {
      outputs.append(home(output));
    }
  }
  nb::list layouts;
  for (VersionId version = 0; version < plan.versions.size(); ++version) {
    layouts.append(LayoutObject{on.mesh, plan.tensor(version)});
  }
  return Record("sources"_a = sources, "outputs"_a = outputs, "updates"_a = updates,
                "gradients"_a = gradients, "layouts"_a = layouts,
                "actions"_a = ActionData(self, on.mesh));
}

// The elements that the graph holds for a source, or one that fills it; None if it has none.
nb::any SourceElements(const PlanObject& self, TensorId source) {
  for (const auto& [tensor, contents] : self.result.plan.graph.contents) {
    if (tensor != source || !contents.read) continue;
    const auto list = [](const auto& elements) { return nb::borrow<nb::any>(nb::cast(elements)); };
    return std::visit(list, Take(contents.read()));
  }
  return nb::borrow<nb::any>(nb::none());
}

}  // namespace

void BindPlans(nb::module_& module) {
  nb::class_<CollectiveObject>(module, "Collective", "One call of a collective in a plan.")
      .def_ro("collective", &CollectiveObject::collective, "Such as 'all_reduce'.")
      .def_ro("axes", &CollectiveObject::axes, "The mesh axes that its groups span.")
      .def_ro("phase", &CollectiveObject::phase, "'forward', 'backward' or 'update'.")
      .def_ro("purpose", &CollectiveObject::purpose, "Such as 'gradient_reduction'.")
      .def_ro("bytes", &CollectiveObject::bytes, "What the busiest device receives.")
      .def_ro("seconds", &CollectiveObject::seconds)
      .def("__repr__", [](const CollectiveObject& self) {
        return absl::StrFormat("<%s over %s, %s, %s, %s>", self.collective, self.axes,
                               BytesText(self.bytes), self.phase, self.purpose);
      });

  using Self = const PlanObject&;
  nb::class_<PlanObject>(module, "GraphPlan", "A whole model, sharded.")
      .def("__init__", NewPlan, "path"_a, "spec"_a, "train"_a, "search"_a, "time_limit"_a.none(),
           "rules"_a.none())
      .def_prop_ro("mesh", [](Self self) { return MeshObject{self.mesh}; })
      .def_prop_ro("tensors", Tensors, "The layout of every tensor that has a name.")
      .def_prop_ro("collectives", Collectives, "In the order in which they run.")
      .def_prop_ro(
          "fallbacks", [](Self self) { return self.result.summary.fallbacks; },
          "The ops that have no rule, and so run replicated.")
      .def_prop_ro(
          "bytes", [](Self self) { return self.result.summary.bytes; },
          "What the busiest device receives in one step.")
      .def_prop_ro(
          "peak_bytes", [](Self self) { return self.result.summary.peak.total(); },
          "The most that a device holds.")
      .def_prop_ro(
          "seconds", [](Self self) { return self.result.summary.seconds; },
          "The estimated time of one step.")
      .def_prop_ro(
          "lower_bound_seconds", [](Self self) { return self.result.lower_bound_seconds; },
          "After a search, the time that no plan among those searched beats.")
      .def("to_dict", AsDict, "What `spmd plan --json` prints.")
      .def("to_spec", WrittenSpec, "A short spec that gives these layouts without a search.")
      .def(
          "to_html",
          [](Self self, const std::string& title) { return ReportPage(self.result, title); },
          "title"_a = "model", "The report, as a page that needs no other file.")
      .def(
          "save",
          [](Self self, const std::filesystem::path& path) {
            Check(WriteFile(path, Take(SavedPlanText(self.result.plan))));
          },
          "path"_a, "Writes a file that holds all that is needed to run the plan.")
      .def("__repr__", Text);
  module.def("validate_plan", Validate, "plan"_a, "backend"_a, "seed"_a, "draws"_a);
  module.def("plan_data", PlanData, "plan"_a, "mesh"_a);
  module.def("source_elements", SourceElements, "plan"_a, "tensor"_a);
}

}  // namespace spmd::python
