// Rules, infer and reshard.
#include "objects.h"

#include "spmd/frontend/files.h"
#include "spmd/frontend/op_report.h"
#include "spmd/frontend/pt2/aten_names.h"
#include "spmd/frontend/reshard_report.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/rules/resize.h"
#include "spmd/text.h"

namespace spmd::python {
namespace {

RulesObject LoadRules(const std::vector<std::filesystem::path>& paths) {
  const auto registry = std::make_shared<Registry>();
  RulesObject rules{registry, {paths.begin(), paths.end()}};
  RunReleased([&](const Poll&) -> absl::Status {
    for (const std::string& file : rules.files) {
      SPMD_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
      SPMD_RETURN_IF_ERROR(registry->Load(text, file));
    }
    return absl::OkStatus();
  });
  return rules;
}

AttrValue ValueOf(nb::handle name, nb::handle value) {
  if (value.is_none()) return {};
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  if (int64_t integer = 0; PyIndex_Check(value.ptr()) && nb::try_cast(value, integer)) {
    return integer;
  }
  if (std::string text; nb::try_cast(value, text)) return text;
  if (std::vector<int64_t> list; nb::try_cast(value, list)) return list;
  if (double number = 0; nb::try_cast(value, number)) return number;
  if (std::string dtype = DTypeText(value); ParseDType(dtype).ok()) return dtype;
  Raise(Invalid(absl::StrCat("attrs.", nb::str(name).c_str()),
                "expected a number, a string, a bool or a list of integers, not ",
                nb::repr(value).c_str()));
}

NamedAttrs NamedAttrsOf(const nb::kwargs& given) {
  NamedAttrs attrs;
  attrs.reserve(given.size());
  for (const auto [name, value] : given) {
    attrs.emplace_back(nb::cast<std::string>(name), ValueOf(name, value));
  }
  return attrs;
}

// The first Layout sets `mesh`, unless it is set.
void ReadOperand(nb::handle given, SharedMesh& mesh, const char* side, Operands& operands) {
  const auto fail = [&, slot = operands.size()](const auto&... pieces) {
    Raise(Invalid(Indexed(side, slot), pieces...));
  };
  if (operands.size() == kMaxOperands) fail("is past the limit of ", kMaxOperands, " tensors");
  if (given.is_none()) {
    operands.emplace_back();
  } else if (const LayoutObject* layout = nullptr; nb::try_cast(given, layout, false)) {
    if (!mesh) mesh = layout->mesh;
    if (mesh != layout->mesh && !mesh->SameGrid(*layout->mesh)) {
      fail("lies on other devices than the call, whose mesh is ", ToText(*mesh),
           "; reshard it to that mesh first");
    }
    operands.emplace_back(layout->tensor);
  } else if (!nb::isinstance<nb::str>(given)) {
    fail("expected a Layout, its text or None, not ", nb::inst_name(given).c_str());
  } else if (!mesh) {
    fail("a tensor in text needs a mesh, as in mesh=spmd.Mesh('dp=2,tp=4')");
  } else {
    absl::StatusOr<TensorSpec> tensor = ParseTensor(nb::cast<std::string>(given), *mesh);
    Check(Within(Indexed(side, operands.size()), tensor.status()));
    operands.emplace_back(*std::move(tensor));
  }
}

void ReadOperands(nb::handle given, SharedMesh& mesh, const char* side, Operands& operands) {
  if (given.is_none()) return;
  if (!PyTuple_Check(given.ptr()) && !PyList_Check(given.ptr())) {
    Raise(Invalid(side, "expected a list of tensors, not ", nb::inst_name(given).c_str()));
  }
  for (nb::handle operand : given) ReadOperand(operand, mesh, side, operands);
}

DecisionObject* InferCall(const nb::str& op, const nb::args& inputs, const MeshObject* mesh,
                          nb::handle outputs, nb::handle output_grads, const RulesObject* rules,
                          const nb::kwargs& attrs) {
  // Unlike make_unique, this does not zero the operands' inline storage.
  std::unique_ptr<DecisionObject> self(new DecisionObject);  // NOLINT(modernize-make-unique)
  if (rules != nullptr) self->rules = rules->registry;
  if (mesh != nullptr) self->mesh = mesh->mesh;
  Query& query = self->query;
  ReadOperands(inputs, self->mesh, "inputs", query.inputs);
  if (const Registry& registry = RegistryOf(self->rules); IsAtenName(op.c_str())) {
    query = Take(AtenQuery(op.c_str(), query.inputs, NamedAttrsOf(attrs), registry));
  } else {
    query.op = Take(registry.Find(op.c_str()));
    query.attrs = Take(query.op->Bind(NamedAttrsOf(attrs)));
  }
  ReadOperands(outputs, self->mesh, "outputs", query.outputs);
  ReadOperands(output_grads, self->mesh, "output_grads", query.output_grads);
  if (!self->mesh) Raise(Invalid("mesh", "is needed, since no operand is a Layout"));
  if (!output_grads.is_none()) {
    query.direction = Direction::kGrad;
  } else if (!outputs.is_none()) {
    // The catch-all rules take their outputs' shapes from here, in any direction.
    const auto laid_out = [](const auto& tensor) {
      return tensor && !tensor->layout.is_replicated();
    };
    const bool wanted = query.op->has_meaning() || std::ranges::any_of(query.outputs, laid_out);
    query.direction = wanted ? Direction::kBackward : Direction::kForward;
  }
  InferUnknownSizes(query);
  Check(Infer(query, self->decision));
  return self.release();
}

template <Operands Decision::* side>
std::vector<std::optional<LayoutObject>> Side(const DecisionObject& self) {
  const Operands& tensors = self.decision.*side;
  std::vector<std::optional<LayoutObject>> layouts(tensors.size());
  for (size_t slot = 0; slot < tensors.size(); ++slot) {
    if (tensors[slot]) layouts[slot] = {self.mesh, *tensors[slot]};
  }
  return layouts;
}

std::string Text(const DecisionObject& self) {
  std::string text;
  AppendDecision(self.query, self.decision, *self.mesh, Format::kText, text);
  return text;
}

constexpr char kInferSignature[] =
    "def infer(op: str, *inputs: Layout | str | None, mesh: Mesh | None = None, "
    "outputs: collections.abc.Sequence[Layout | str | None] | None = None, "
    "output_grads: collections.abc.Sequence[Layout | str | None] | None = None, "
    "rules: Rules | None = None, **attrs: object) -> Decision";

constexpr char kInferDoc[] = R"(Finds the layouts that an op needs and produces.

Op names, operand order and attributes are those of `spmd ops`, or ATen's for a name such as
'aten.linear'. List operands are flattened, and an absent one is None. A tensor in text lies on
`mesh`, or on that of a Layout before it.

With `outputs`, it finds the input layouts that produce those. With `output_grads`, it also answers
for the op's gradient. Layouts that disagree are no error: the cheapest repair is taken.)";

void BindInfer(nb::module_& module) {
  using Self = const DecisionObject&;
  nb::class_<DecisionObject>(module, "Decision", "How an op runs on a mesh; `infer` gives one.")
      .def_prop_ro("op", [](Self self) { return self.query.op->name(); })
      .def_prop_ro("inputs", Side<&Decision::inputs>,
                   "The layouts that the op needs, which may differ from those given.")
      .def_prop_ro("outputs", Side<&Decision::outputs>, "The layouts that it produces.")
      .def_prop_ro("output_grads", Side<&Decision::output_grads>,
                   "The layouts that its gradient needs.")
      .def_prop_ro("input_grads", Side<&Decision::input_grads>,
                   "The layouts that its gradient produces.")
      .def_prop_ro(
          "bytes", [](Self self) { return self.decision.bytes; },
          "What the busiest device receives inside the op.")
      .def_prop_ro(
          "cooperative", [](Self self) { return self.decision.cooperative; },
          "Whether the ordinary kernel will not do: the op must know its shard's place, or\n"
          "communicate.")
      .def("__repr__", Text);
  module.def("infer", InferCall, "op"_a, "inputs"_a, "mesh"_a = nb::none(),
             "outputs"_a = nb::none(), "output_grads"_a = nb::none(), "rules"_a = nb::none(),
             "attrs"_a, nb::rv_policy::take_ownership, nb::sig(kInferSignature), kInferDoc);
}

struct StepObject {
  std::string collective;
  std::string axes;
  LayoutObject to;
  double bytes;
  double seconds;
};

ReshardObject* PlanMove(const LayoutObject& source, const LayoutObject& target,
                        std::string objective, bool portable, nb::handle memory_limit,
                        nb::handle network) {
  const TensorSpec& from = source.tensor;
  if (target.tensor.shape != from.shape || target.tensor.dtype != from.dtype) {
    Raise(Invalid("target", "is ", Name(target.tensor.dtype), ToText(target.tensor.shape),
                  ", but a reshard keeps ", Name(from.dtype), ToText(from.shape)));
  }
  auto self = std::make_unique<ReshardObject>();
  ReshardRequest& request = self->request;
  request.reshard = {*source.mesh, from, target.tensor.layout};
  if (!source.mesh->SameGrid(*target.mesh)) request.reshard.to_mesh = *target.mesh;
  const bool preset = nb::isinstance<nb::str>(network);
  Check(ApplyFlags(
      {std::move(objective), portable, memory_limit.is_none() ? "" : nb::str(memory_limit).c_str(),
       preset ? nb::cast<std::string>(network) : JsonText(network)},
      request));
  RunReleased([&](const Poll&) -> absl::Status {
    SPMD_ASSIGN_OR_RETURN(self->plan, PlanReshard(request.reshard, request.options));
    return absl::OkStatus();
  });
  return self.release();
}

LayoutObject LayoutOn(const ReshardObject& self, bool to_mesh, const Layout& layout) {
  const Reshard& reshard = self.request.reshard;
  return {std::make_shared<Mesh>(to_mesh ? reshard.target_mesh() : reshard.mesh),
          {reshard.from.shape, reshard.from.dtype, layout}};
}

std::vector<StepObject> Steps(const ReshardObject& self) {
  std::vector<StepObject> steps;
  for (const Step& step : self.plan.steps) {
    const LayoutObject to = LayoutOn(self, step.on_to_mesh, step.to);
    steps.push_back({Name(step.kind), ToText(step.axes, *to.mesh), to, step.bytes, step.seconds});
  }
  return steps;
}

std::string Report(const ReshardObject& self, bool draw, bool transfers) {
  std::string text;
  Take(AnswerReshard(self.request, {.transfers = transfers, .draw = draw}, Format::kText, text));
  return text;
}

constexpr char kReshardDoc[] = R"(Plans the cheapest way from one layout to another.

The two may lie on different meshes. `objective` is 'time' or 'bytes'. `portable` allows only the
standard collectives within a mesh. `memory_limit` is the most bytes that a device may hold.
`network` is 'nvlink', 'infiniband', or a dict as `spmd calibrate --json` prints it.)";

void BindReshard(nb::module_& module) {
  nb::class_<StepObject>(module, "Step", "One step of a reshard.")
      .def_ro("collective", &StepObject::collective, "Such as 'all_gather', or 'slice'.")
      .def_ro("axes", &StepObject::axes, "The mesh axes that its groups span, such as 'dp,tp'.")
      .def_ro("to", &StepObject::to, "The layout after it.")
      .def_ro("bytes", &StepObject::bytes, "What the busiest device receives.")
      .def_ro("seconds", &StepObject::seconds)
      .def("__repr__", [](const StepObject& self) {
        return absl::StrCat("<", self.collective, self.axes.empty() ? "" : " over ", self.axes,
                            " to ", ToText(self.to.tensor, *self.to.mesh), ">");
      });

  using Self = const ReshardObject&;
  nb::class_<ReshardObject>(module, "ReshardPlan", "The steps from one layout to another.")
      .def_prop_ro(
          "transition", [](Self self) { return TransitionName(self.request.reshard); },
          "A name such as 'p_to_s'.")
      .def_prop_ro(
          "source",
          [](Self self) { return LayoutOn(self, false, self.request.reshard.from.layout); })
      .def_prop_ro("target",
                   [](Self self) { return LayoutOn(self, true, self.request.reshard.to); })
      .def_prop_ro("steps", Steps)
      .def_prop_ro(
          "bytes", [](Self self) { return self.plan.bytes; },
          "The sum, over the steps, of what the busiest device receives.")
      .def_prop_ro(
          "lower_bound_bytes", [](Self self) { return self.plan.lower_bound_bytes; },
          "No plan moves fewer bytes.")
      .def_prop_ro(
          "peak_bytes", [](Self self) { return self.plan.peak_bytes; },
          "The largest shard on the way.")
      .def_prop_ro(
          "seconds", [](Self self) { return self.plan.seconds; }, "The estimated time.")
      .def("text", Report, nb::kw_only(), "draw"_a = false, "transfers"_a = false,
           "What `spmd reshard` prints, with these of its options.")
      .def("__repr__", [](Self self) { return Report(self, false, false); })
      .def("_repr_html_", [](Self self) { return Preformatted(Report(self, true, false)); });
  module.def("reshard", PlanMove, "source"_a, "target"_a, nb::kw_only(), "objective"_a = "time",
             "portable"_a = false, "memory_limit"_a = nb::none(), "network"_a = "nvlink",
             nb::rv_policy::take_ownership, kReshardDoc);
}

}  // namespace

void BindRequests(nb::module_& module) {
  nb::class_<RulesObject>(module, "Rules", "A catalogue of ops. It is immutable.")
      .def(
          "__init__",
          [](RulesObject* self, const std::vector<std::filesystem::path>& files) {
            new (self) RulesObject(LoadRules(files));
          },
          "files"_a = nb::tuple(), "The built-in ops, and those of the given rule spec files.")
      .def_prop_ro(
          "ops", [](const RulesObject& self) { return self.registry->Names(); },
          "The ops' names, sorted.")
      .def("__repr__", [](const RulesObject& self) {
        return absl::StrCat("Rules(", nb::repr(nb::cast(self.files)).c_str(), ")");
      });
  BindInfer(module);
  BindReshard(module);
}

}  // namespace spmd::python
