#include "spmd/frontend/pt2/aten_names.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

#include "spmd/error.h"
#include "spmd/frontend/pt2/interpreter.h"

namespace spmd {
namespace pt2 {
namespace {

absl::StatusOr<std::vector<Overload>> OverloadsNamed(absl::string_view name) {
  SPMD_RETURN_IF_ERROR(Mapping::Builtin().status());
  const Mapping& mapping = *Mapping::Builtin();
  const std::string given = KeyOf(name);
  for (const std::string& key : {given, OutOfPlace(given).value_or(given)}) {
    std::vector<Overload> overloads = mapping.OverloadsOf(key);
    if (!overloads.empty()) return overloads;
  }
  return Invalid("op", UnknownName("ATen op", given, mapping.keys()));
}

// `attr` must outlive the result. The argument's default shows whether it takes a list or text.
Value ValueOfAttr(const AttrValue& attr, const Term& fallback) {
  const bool is_text = fallback.constant.kind == Value::kText;
  if (const auto* flag = std::get_if<bool>(&attr)) return Value::Bool(*flag);
  if (const auto* integer = std::get_if<int64_t>(&attr)) {
    return fallback.kind == Term::kList ? Value::Integers({*integer}) : Value::Integer(*integer);
  }
  if (const auto* number = std::get_if<double>(&attr)) return Value::Float(*number);
  if (const auto* list = std::get_if<std::vector<int64_t>>(&attr)) return Value::Integers(*list);
  const auto* text = std::get_if<std::string>(&attr);
  if (text == nullptr || (!is_text && absl::EqualsIgnoreCase(*text, "none"))) return {};
  if (double number = 0; absl::SimpleAtod(*text, &number)) return Value::Float(number);
  return Value::Text(*text);
}

absl::StatusOr<Arguments> ArgumentsOf(const Overload& overload, absl::Span<const TensorId> tensors,
                                      const NamedAttrs& attrs) {
  Arguments arguments;
  std::vector<const Parameter*> open;
  const std::vector<Parameter>& parameters = overload.entry->heading.parameters;
  open.reserve(parameters.size());
  for (const Parameter& parameter : parameters) open.push_back(&parameter);
  for (const auto& [name, attr] : attrs) {
    const auto named = std::ranges::find(parameters, name, &Parameter::name);
    const bool known = named != parameters.end();
    if (known) std::erase(open, &*named);
    arguments.push_back(
        {name, ValueOfAttr(attr, known ? named->fallback.value_or(Term()) : Term())});
  }
  for (auto next = open.begin(); next != open.end() && !tensors.empty(); ++next) {
    const auto required =
        std::count_if(next + 1, open.end(), [](auto* one) { return !one->fallback; });
    const int64_t count =
        (*next)->is_list ? std::max<int64_t>(std::ssize(tensors) - required, 1) : 1;
    Value list{Value::kList};
    for (TensorId tensor : tensors.first(count)) list.items.push_back(Value::Of(tensor));
    arguments.push_back({(*next)->name, (*next)->is_list ? list : list.items[0]});
    tensors.remove_prefix(count);
  }
  if (tensors.empty()) return arguments;
  return Invalid("inputs", "there are ", tensors.size(), " more than aten.", overload.key,
                 " takes");
}

// The one call of `graph`, whose sources are `inputs`. Scalars may follow them as further inputs.
absl::StatusOr<Query> OnlyCall(const Graph& graph, absl::string_view key, const Operands& inputs,
                               const TensorIds& sources) {
  std::vector<std::string> names;
  for (const GraphNode& node : graph.nodes) {
    if (!node.inputs.empty() || &node == &graph.nodes.back()) names.push_back(NameOf(graph, node));
  }
  if (names.size() > 1) {
    return Invalid("op", "with these arguments aten.", key,
                   " is made of several ops: ", absl::StrJoin(names, ", "),
                   "; ask about each, or plan a graph");
  }
  const GraphNode& node = graph.nodes.back();
  Query query = graph.calls[node.call].query;
  size_t slot = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (sources[i] == kNone) continue;
    while (slot < node.inputs.size() && node.inputs[slot] == kNone) ++slot;
    if (slot == node.inputs.size() || node.inputs[slot] != sources[i]) {
      return Invalid("op", "aten.", key, " is the op ", names[0],
                     ", whose inputs differ in number or order; ask about that");
    }
    query.inputs[slot++] = inputs[i];
  }
  return query;
}

absl::StatusOr<Query> QueryOf(const Overload& overload, const Operands& inputs,
                              const NamedAttrs& attrs, const Registry& registry) {
  GraphBuilder builder(registry);
  TensorIds sources(inputs.size(), kNone);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const std::string name = Indexed("inputs", i);
    if (std::ranges::contains(inputs[i]->shape, kUnknown)) {
      return Invalid(name + ".shape",
                     "an ATen name needs every size; name the catalogue's op instead");
    }
    SPMD_ASSIGN_OR_RETURN(
        sources[i], builder.AddSource(name, Role::kInput, inputs[i]->shape, inputs[i]->dtype));
  }
  SPMD_ASSIGN_OR_RETURN(Arguments arguments, ArgumentsOf(overload, sources, attrs));
  const absl::StatusOr<Value> value =
      Interpreter(*Mapping::Builtin(), builder)
          .Run(overload, overload.entry->body, std::move(arguments), {});
  if (!value.ok()) return Invalid("op", "aten.", overload.key, ": ", value.status().message());
  std::vector<TensorId> results;
  value->ForEachLeaf([&](const Value& leaf) { results.push_back(leaf.tensor()); });
  // If the op of the first result gives the others too, such as a norm's statistics, they stay as
  // it has them.
  for (const GraphNode& node : builder.graph().nodes) {
    if (!results.empty() && node.outputs[0] == results[0] &&
        node.outputs.size() >= results.size()) {
      results.erase(results.begin() + 1, results.end());
    }
  }
  if (results.size() == 1 && std::ranges::contains(sources, results[0])) {
    SPMD_ASSIGN_OR_RETURN(results[0], builder.Apply("assign", {results[0]}));
  }
  SPMD_ASSIGN_OR_RETURN(const Graph graph, std::move(builder).Finish(std::move(results)));

  if (graph.nodes.empty())
    return Invalid("op", "aten.", overload.key, " gives its inputs as they are");
  return OnlyCall(graph, overload.key, inputs, sources);
}

// Collects the catalogue ops that entries name, also through other entries.
class PartFinder {
 public:
  explicit PartFinder(const Registry& registry) : registry_(registry) {}

  std::vector<const Op*> Run(const std::vector<Overload>& overloads) && {
    for (const Overload& overload : overloads) Visit(overload);
    const auto is_plumbing = [](const Op* op) {
      return op->name() == "cast" || op->name() == "full";
    };
    if (!std::ranges::all_of(parts_, is_plumbing)) std::erase_if(parts_, is_plumbing);
    if (parts_.empty()) Note("assign");
    return std::move(parts_);
  }

 private:
  void Visit(const Overload& overload) {
    if (!visited_.insert(overload.key).second) return;
    for (const Statement& statement : overload.entry->body) Visit(statement.value, overload);
  }

  void Visit(const Term& term, const Overload& within) {
    if (term.kind == Term::kCall && !Interpreter::IsBuiltin(term.callee)) {
      absl::string_view name = term.slot == kOwnSlot ? within.name() : term.callee;
      const Mapping& mapping = *Mapping::Builtin();
      const Overload* const callee =
          absl::ConsumePrefix(&name, "aten.") ? mapping.FindOp(name) : mapping.FindFunction(name);
      callee != nullptr ? Visit(*callee) : Note(name);
      // An op that is passed by name, as in binary('add', x, y).
      if (callee != nullptr && !term.terms.empty()) {
        Note(term.terms[0].slot == kOwnSlot ? within.name() : term.terms[0].constant.text);
      }
    }
    for (const Term& inner : term.terms) Visit(inner, within);
  }

  void Note(absl::string_view name) {
    const Op* const op = name.empty() ? nullptr : registry_.Find(name).value_or(nullptr);
    if (op != nullptr && !std::ranges::contains(parts_, op)) parts_.push_back(op);
  }

  const Registry& registry_;
  absl::flat_hash_set<absl::string_view> visited_;
  std::vector<const Op*> parts_;
};

}  // namespace
}  // namespace pt2

absl::StatusOr<Query> AtenQuery(absl::string_view name, const Operands& inputs,
                                const NamedAttrs& attrs, const Registry& registry) {
  SPMD_ASSIGN_OR_RETURN(const std::vector<pt2::Overload> overloads, pt2::OverloadsNamed(name));
  absl::Status first_error;
  for (const pt2::Overload& overload : overloads) {
    absl::StatusOr<Query> query = pt2::QueryOf(overload, inputs, attrs, registry);
    if (query.ok()) return query;
    first_error.Update(query.status());
  }
  return first_error;
}

absl::StatusOr<std::vector<const Op*>> AtenParts(absl::string_view name, const Registry& registry) {
  SPMD_ASSIGN_OR_RETURN(const std::vector<pt2::Overload> overloads, pt2::OverloadsNamed(name));
  return pt2::PartFinder(registry).Run(overloads);
}

}  // namespace spmd
