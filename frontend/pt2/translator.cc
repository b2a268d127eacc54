#include "spmd/frontend/pt2/translator.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "spmd/error.h"
#include "spmd/text.h"

namespace spmd::pt2 {
namespace {

constexpr char kComplex[] = "complex::";

using Names = absl::InlinedVector<absl::string_view, 2>;

void AppendTensorNames(const std::vector<Argument>& arguments, Names& names) {
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::kTensor) names.push_back(argument.name);
    AppendTensorNames(argument.items, names);
  }
}

Names TensorNames(const std::vector<Argument>& arguments) {
  Names names;
  AppendTensorNames(arguments, names);
  return names;
}

bool IsCheck(absl::string_view key) {
  return absl::StartsWith(key, "_assert") || absl::StartsWith(key, "sym_constrain_range") ||
         key == "_print" || absl::StartsWith(key, "profiler::");
}

bool ReadsComplex(const ExportedNode& node, const ExportedGraph& graph) {
  return std::ranges::any_of(TensorNames(node.inputs), [&](absl::string_view name) {
    const auto meta = graph.tensors.find(name);
    return meta != graph.tensors.end() && meta->second.is_complex;
  });
}

// What a view is taken of: the first argument that is a tensor or a list. Null if there is none.
const Argument* Viewed(const ExportedNode& node) {
  const auto found = std::ranges::find_if(node.inputs, [](const Argument& input) {
    return input.kind == Argument::kTensor || input.kind == Argument::kList;
  });
  return found == node.inputs.end() ? nullptr : &*found;
}

absl::Status Mismatch(const TensorSpec& made, const TensorSpec& recorded) {
  const bool like_autocast =
      made.shape == recorded.shape && IsFloat(made.dtype) && IsFloat(recorded.dtype);
  return Invalid("", "the mapping gives ", ToText(made, Mesh()), ", but the archive records ",
                 ToText(recorded, Mesh()),
                 like_autocast ? "; if the export ran inside `with torch.autocast`, which an "
                                 "archive does not record, move that into the model's forward"
                               : "");
}

}  // namespace

Translator::Translator(const Sizes& sizes, const Mapping& mapping, GraphBuilder& builder)
    : sizes_(sizes),
      mapping_(mapping),
      builder_(builder),
      interpreter_(mapping, builder),
      variables_(interpreter_, builder.graph()) {}

auto Translator::Translate(const ExportedGraph& graph, const Slots& inputs, absl::string_view name)
    -> absl::StatusOr<Slots> {
  if (inputs.size() != graph.inputs.size()) {
    return Invalid("", "its graph takes ", graph.inputs.size(), " operands, not ", inputs.size());
  }
  constexpr size_t kLongestName = 64;
  Frame frame{graph, name.empty() ? "" : absl::StrCat(name.substr(0, kLongestName), "/")};
  frame.has_complex =
      std::ranges::any_of(graph.tensors, [](const auto& entry) { return entry.second.is_complex; });
  frame.variables.reserve(graph.tensors.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != kNone) frame.variables[graph.inputs[i].name] = inputs[i];
  }
  for (const ExportedNode& node : graph.nodes) {
    const absl::Status status = TranslateNode(node, frame);
    if (status.ok()) continue;
    const Names names = TensorNames(node.outputs);
    const absl::string_view scope = modules_.empty() ? "" : modules_.back();
    return Invalid(absl::StrCat("node ", frame.prefix, names.empty() ? "" : names[0], " (",
                                TargetOf(node.target).key, scope.empty() ? "" : " in ", scope, ")"),
                   status.message());
  }
  return SlotsOf(graph.outputs, frame);
}

auto Translator::TargetOf(absl::string_view name, bool complex) -> const Target& {
  const auto [entry, added] = targets_.try_emplace({name, complex});
  Target& target = entry->second;
  if (!added) return target;
  target.key = KeyOf(name);
  std::optional<std::string> twin = OutOfPlace(target.key);
  if (complex) {
    target.key.insert(0, kComplex);
    if (twin) twin->insert(0, kComplex);
  }
  target.in_place = twin.has_value();
  target.overload = mapping_.FindOp(target.key);
  if (target.overload == nullptr && twin) target.overload = mapping_.FindOp(*twin);
  if (target.overload == nullptr && absl::StrContains(target.key, "::") &&
      absl::StartsWith(name, "torch.ops.") && !absl::StartsWith(target.key, "higher_order::")) {
    target.op = builder_.registry().Find(target.key).value_or(nullptr);
  }
  return target;
}

absl::StatusOr<VariableId> Translator::VariableOf(const Argument& argument, const Frame& frame) {
  if (argument.kind != Argument::kTensor) return kNone;
  const auto found = frame.variables.find(argument.name);
  if (found != frame.variables.end()) return found->second;
  return Invalid("", "it reads ", argument.name, ", which no earlier node or mapping gives");
}

auto Translator::SlotsOf(absl::Span<const Argument> arguments, const Frame& frame)
    -> absl::StatusOr<Slots> {
  Slots slots;
  for (const Argument& argument : arguments) {
    SPMD_ASSIGN_OR_RETURN(slots.emplace_back(), VariableOf(argument, frame));
  }
  return slots;
}

absl::StatusOr<Value> Translator::ValueOf(const Argument& argument, const Frame& frame) {
  if (argument.kind == Argument::kConstant) return argument.constant;
  if (argument.kind == Argument::kTensor) {
    SPMD_ASSIGN_OR_RETURN(const VariableId variable, VariableOf(argument, frame));
    SPMD_ASSIGN_OR_RETURN(const TensorId tensor, variables_.Read(variable));
    return Value::Of(tensor);
  }
  if (argument.kind == Argument::kList) {
    if (argument.items.size() > kMaxOperands) {
      return Invalid("", "a list has more than the limit of ", kMaxOperands, " items");
    }
    Value list{Value::kList};
    list.items.reserve(argument.items.size());
    for (const Argument& item : argument.items) {
      SPMD_ASSIGN_OR_RETURN(list.items.emplace_back(), ValueOf(item, frame));
    }
    return list;
  }
  const auto symbol = frame.graph.symbols.find(argument.name);
  if (argument.kind != Argument::kSymbol || symbol == frame.graph.symbols.end()) {
    return Invalid("", "spmd cannot read its argument ", argument.keyword, " (", argument.name,
                   ")");
  }
  if (argument.constant.kind == Value::kInteger) {
    SPMD_ASSIGN_OR_RETURN(const int64_t integer, sizes_.IntegerOf(symbol->second));
    return Value::Integer(integer);
  }
  SPMD_ASSIGN_OR_RETURN(const double number, sizes_.NumberOf(symbol->second));
  return argument.constant.kind == Value::kBool ? Value::Bool(number != 0) : Value::Float(number);
}

absl::Status Translator::TranslateNode(const ExportedNode& node, Frame& frame) {
  const Target& target = TargetOf(node.target);
  const Names names = TensorNames(node.outputs);
  // The archive has a formula for each number that a node computes.
  const bool gives_number = !node.outputs.empty() && node.outputs[0].kind == Argument::kSymbol;
  if (names.empty() && (gives_number || IsCheck(target.key))) return absl::OkStatus();

  EnterModules(node.modules);
  absl::string_view name = target.key;
  SPMD_ASSIGN_OR_RETURN(Slots slots, absl::ConsumePrefix(&name, "higher_order::")
                                         ? TranslateHigherOrder(node, name, frame)
                                         : TranslateOp(node, target, frame));
  std::erase(slots, kNone);
  for (size_t i = std::min(slots.size(), names.size()); i-- > 0;) {
    frame.variables[names[i]] = slots[i];
    SPMD_ASSIGN_OR_RETURN(last_result_, variables_.Read(slots[i]));
    if (IsSource(builder_.graph().tensors[last_result_].role)) {
      last_result_ = kNone;
    } else {  // a source keeps a name that a node has too
      builder_.Name(last_result_, absl::StrCat(frame.prefix, names[i])).IgnoreError();
    }
  }
  return absl::OkStatus();
}

auto Translator::TranslateOp(const ExportedNode& node, const Target& target, Frame& frame)
    -> absl::StatusOr<Slots> {
  const bool complex = frame.has_complex && ReadsComplex(node, frame.graph);
  Step step{node, complex ? TargetOf(node.target, true) : target};
  for (const absl::string_view name : TensorNames(node.outputs)) {
    const auto meta = frame.graph.tensors.find(name);
    if (meta == frame.graph.tensors.end())
      return Invalid("", "the archive has no record of ", name);
    step.metas.push_back(&meta->second);
    SPMD_ASSIGN_OR_RETURN(step.types.emplace_back(), sizes_.TypeOf(meta->second));
  }
  if (step.types.empty()) {
    return Invalid("", "it gives no tensor, so it has an effect that spmd cannot follow");
  }
  if (target.in_place && (node.inputs.empty() || node.inputs[0].kind != Argument::kTensor)) {
    return Invalid("", "it works in place, but its first argument is no tensor");
  }
  step.arguments.reserve(node.inputs.size());
  for (const Argument& input : node.inputs) {
    if (input.keyword == "out") return Invalid("", "spmd cannot follow out=; assign the result");
    SPMD_ASSIGN_OR_RETURN(Value value, ValueOf(input, frame));
    step.arguments.push_back({input.keyword, std::move(value)});
  }
  SPMD_RETURN_IF_ERROR(AddStorageFacts(step, frame));

  absl::Status status = Compute(step);
  if (!status.ok() && autocast_) {
    SPMD_RETURN_IF_ERROR(Autocast(step));
    status = Compute(step);
  }
  SPMD_RETURN_IF_ERROR(status);
  if (step.mapped) SPMD_RETURN_IF_ERROR(Store(step, frame));
  return Keep(step, frame);
}

// Gives an entry, as further arguments, what only the archive knows of its operands.
absl::Status Translator::AddStorageFacts(Step& step, const Frame& frame) const {
  const bool complex = absl::StartsWith(step.target.key, kComplex);
  if (!complex && !absl::StartsWith(step.target.key, "as_strided")) return absl::OkStatus();
  for (const Argument& input : step.node.inputs) {
    const auto meta = frame.graph.tensors.find(input.name);
    if (input.kind != Argument::kTensor || meta == frame.graph.tensors.end()) continue;
    if (complex) {
      if (!meta->second.is_complex) step.arguments.push_back({"real", Value::Text(input.keyword)});
    } else if (input.keyword == "self") {
      SPMD_ASSIGN_OR_RETURN(const Shape strides, sizes_.ShapeOf(meta->second.strides));
      SPMD_ASSIGN_OR_RETURN(const int64_t offset, sizes_.IntegerOf(meta->second.offset));
      step.arguments.push_back({"own_stride", Value::Integers(strides)});
      step.arguments.push_back({"own_offset", Value::Integer(offset)});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> Translator::Apply(const Step& step) {
  if (const Overload* const overload = step.target.overload) {
    return interpreter_.Run(*overload, overload->entry->body, step.arguments, {step.types.data()});
  }
  if (step.target.op == nullptr) return absl::UnimplementedError("");
  Arguments arguments = step.arguments;
  for (NamedValue& argument : arguments) {
    const bool is_attr = std::ranges::any_of(step.target.op->attrs(), [&](const AttrSpec& attr) {
      return std::ranges::contains(attr.names, argument.name);
    });
    bool is_input = !is_attr;
    argument.value.ForEachLeaf([&](const Value& leaf) {
      is_input &= leaf.kind == Value::kTensor || leaf.kind == Value::kNothing;
    });
    if (is_input) argument.name = "";
  }
  return interpreter_.CallOp(*step.target.op, arguments);
}

// Gives the step the results that the archive records or, if its mapping has fewer, the first ones.
absl::Status Translator::Compute(Step& step) {
  const absl::StatusOr<Value> value = Apply(step);
  if (absl::IsUnimplemented(value.status())) return CallUnknown(step);
  SPMD_RETURN_IF_ERROR(value.status());
  step.mapped = step.target.overload != nullptr;
  step.results.clear();
  value->ForEachLeaf([&](const Value& leaf) {
    if (step.results.size() < step.types.size()) step.results.push_back(leaf.tensor());
  });
  if (step.results.empty() || std::ranges::contains(step.results, kNone)) {
    return Invalid("", "the mapping gives something other than tensors");
  }
  for (size_t i = 0; i < step.results.size(); ++i) {
    TensorId& result = step.results[i];
    const TensorSpec& recorded = step.types[i];
    const DType dtype = builder_.graph().type(result).dtype;
    // The precision of further results, such as a norm's statistics, depends on the device.
    const bool adapts =
        step.target.in_place || (i > 0 && IsFloat(dtype) && IsFloat(recorded.dtype));
    if (adapts && dtype != recorded.dtype) {
      SPMD_ASSIGN_OR_RETURN(
          result, builder_.Apply("cast", {result}, {{"dtype", std::string(Name(recorded.dtype))}}));
    }
    const TensorSpec& made = builder_.graph().type(result);
    if (made.shape != recorded.shape || made.dtype != recorded.dtype)
      return Mismatch(made, recorded);
    if (interpreter_.stops_gradients()) {
      SPMD_ASSIGN_OR_RETURN(result, interpreter_.Detach(result));
    }
  }
  return absl::OkStatus();
}

absl::Status Translator::CallUnknown(Step& step) {
  TensorIds inputs;
  for (const NamedValue& argument : step.arguments) {
    argument.value.ForEachLeaf([&](const Value& leaf) {
      if (leaf.kind == Value::kTensor) inputs.push_back(leaf.tensor());
    });
  }
  step.mapped = false;
  std::string name(absl::StripPrefix(step.node.target, "torch.ops."));
  SPMD_ASSIGN_OR_RETURN(step.results,
                        builder_.AddUnknown(std::move(name), std::move(inputs),
                                            Operands(step.types.begin(), step.types.end())));
  return absl::OkStatus();
}

// The archive leaves out the casts of autocast. Where they matter, the result's dtype shows them.
absl::Status Translator::Autocast(Step& step) {
  const DType wanted = step.types[0].dtype;
  const auto cast = [&](Value& value) -> absl::Status {
    if (value.kind != Value::kTensor) return absl::OkStatus();
    const DType dtype = builder_.graph().type(value.tensor()).dtype;
    if (!IsFloat(wanted) || !IsFloat(dtype) || dtype == wanted) return absl::OkStatus();
    SPMD_ASSIGN_OR_RETURN(value.integer, builder_.Apply("cast", {value.tensor()},
                                                        {{"dtype", std::string(Name(wanted))}}));
    return absl::OkStatus();
  };
  for (NamedValue& argument : step.arguments) {
    SPMD_RETURN_IF_ERROR(cast(argument.value));
    for (Value& item : argument.value.items) SPMD_RETURN_IF_ERROR(cast(item));
  }
  return absl::OkStatus();
}

// Writes the arguments that the entry changed with `store`.
absl::Status Translator::Store(const Step& step, const Frame& frame) {
  for (const auto& [name, value] : std::vector(interpreter_.stores())) {
    const auto input = std::ranges::find(step.node.inputs, name, &Argument::keyword);
    if (input == step.node.inputs.end() || input->kind != Argument::kTensor) continue;
    SPMD_ASSIGN_OR_RETURN(const VariableId variable, VariableOf(*input, frame));
    SPMD_RETURN_IF_ERROR(variables_.Write(variable, value));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Translator::IsView(const Step& step, const Frame& frame) {
  if (!step.mapped || !step.target.overload->entry->view) return false;
  const Argument* const viewed = Viewed(step.node);
  if (viewed == nullptr) return false;
  const bool is_list = viewed->kind == Argument::kList;
  if (is_list && (viewed->items.size() != step.results.size() ||
                  std::ranges::count(viewed->items, Argument::kTensor, &Argument::kind) !=
                      std::ssize(step.results))) {
    return false;
  }
  const Argument& base = is_list ? viewed->items[0] : *viewed;
  const auto meta = frame.graph.tensors.find(base.name);
  if (meta == frame.graph.tensors.end()) return false;
  const Overload& overload = *step.target.overload;
  if (overload.entry->when.empty()) return true;
  const Context context{step.types.data(), sizes_.SameMemory(meta->second, *step.metas[0])};
  SPMD_ASSIGN_OR_RETURN(const Value holds,
                        interpreter_.Run(overload, overload.entry->when, step.arguments, context));
  return holds.number != 0;
}

// Gives the results their variables: views, the first argument, or new ones.
auto Translator::Keep(Step& step, Frame& frame) -> absl::StatusOr<Slots> {
  SPMD_ASSIGN_OR_RETURN(const bool is_view, IsView(step, frame));
  if (!is_view && !step.target.in_place) return NewVariables(step.results);
  const Argument& first = step.node.inputs[0];
  if (!is_view) {
    SPMD_ASSIGN_OR_RETURN(const VariableId base, VariableOf(first, frame));
    SPMD_RETURN_IF_ERROR(variables_.Write(base, step.results[0]));
    return Slots{base};
  }
  SPMD_ASSIGN_OR_RETURN(Slots views, AddViews(step, frame));
  if (step.target.in_place) frame.variables[first.name] = views[0];  // as after t_ or detach_
  return views;
}

// The results are all views of one tensor, or each a view of its own item of a list.
auto Translator::AddViews(Step& step, const Frame& frame) -> absl::StatusOr<Slots> {
  const Argument& viewed = *Viewed(step.node);
  ViewCall call{*step.target.overload,
                std::move(step.arguments),
                static_cast<int>(&viewed - step.node.inputs.data()),
                std::move(step.types[0]),
                kNone,
                interpreter_.stops_gradients()};
  if (viewed.kind == Argument::kTensor) {
    SPMD_ASSIGN_OR_RETURN(call.base, VariableOf(viewed, frame));
    return variables_.AddViews(std::move(call), step.results, 0);
  }
  Slots views;
  for (int piece = 0; piece < std::ssize(step.results); ++piece) {
    SPMD_ASSIGN_OR_RETURN(call.base, VariableOf(viewed.items[piece], frame));
    views.push_back(variables_.AddViews(call, {step.results[piece]}, piece)[0]);
  }
  return views;
}

void Translator::EnterModules(absl::string_view stack) {
  if (stack == stack_ || stack.empty() || absl::StartsWith(stack, "_empty_nn_module_stack")) return;
  stack_ = stack;
  std::vector<absl::string_view> paths;
  for (absl::string_view module : absl::StrSplit(stack, ';')) {
    module.remove_prefix(module.find(',') + 1);
    const absl::string_view path = module.substr(0, module.find(','));
    if (!path.empty()) paths.push_back(path);
  }
  for (auto left = std::ranges::mismatch(modules_, paths).in1; left != modules_.end(); ++left) {
    // Of a module that runs twice, the first output has the name.
    if (last_result_ != kNone)
      builder_.Name(last_result_, absl::StrCat(*left, ":output")).IgnoreError();
  }
  modules_ = std::move(paths);
  builder_.SetScope(modules_.empty() ? "" : modules_.back().substr(0, modules_.back().find('@')));
}

}  // namespace spmd::pt2
