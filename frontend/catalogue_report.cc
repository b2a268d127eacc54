#include "spmd/frontend/catalogue_report.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "spmd/frontend/op_json.h"
#include "spmd/frontend/op_report.h"
#include "spmd/frontend/text_report.h"
#include "spmd/rules/examples.h"
#include "spmd/rules/explain.h"
#include "spmd/rules/spec/form.h"
#include "spmd/rules/strategies.h"
#include "spmd/text.h"
#include "spmd/validate/cases.h"

namespace spmd {
namespace {

using Texts = std::vector<std::string>;
using Rows = std::vector<Texts>;

std::vector<std::string> DirectionsOf(const Op& op) {
  std::vector<std::string> names;
  for (Direction direction : kDirections) {
    if (direction != Direction::kGrad || op.has_gradient()) names.emplace_back(Name(direction));
  }
  return names;
}

std::string AttrText(const AttrSpec& spec) {
  constexpr const char* kTypes[] = {"bool", "int", "float", "list of ints", "string", "dtype"};
  const std::string name = absl::StrJoin(spec.names, " or ");
  if (spec.type == AttrSpec::kUnused) return name + ": accepted, with no effect";
  return absl::StrCat(
      name, ": ", spec.choices.empty() ? kTypes[spec.type] : absl::StrJoin(spec.choices, " | "),
      spec.fallback ? " = " + ValueText(spec.ValueOf(*spec.fallback)) : ", required");
}

void AddList(const char* title, const std::vector<std::string>& items, Rows& rows) {
  for (const std::string& item : items) rows.push_back({std::exchange(title, ""), item});
}

void AddNew(std::string text, Texts& texts) {
  if (!std::ranges::contains(texts, text)) texts.push_back(std::move(text));
}

// In the words of a spec; empty for a parallel factor.
std::string RoleText(const Group& group) {
  if (group.whole) return "whole";
  Texts words;
  if (group.positional) words.emplace_back(group.collective ? "cooperative" : "positional");
  if (group.even) words.emplace_back("even");
  if (group.contiguous) words.emplace_back("contiguous");
  if (group.leaves) words.emplace_back(Name(*group.leaves));
  return absl::StrJoin(words, " ");
}

// An op's spec in short texts, over all its forms.
struct Description {
  explicit Description(const Op& op) {
    for (const AttrSpec& spec : op.attrs()) attrs.push_back(AttrText(spec));
    for (const Form& form : op.forms()) {
      AddNew(form.signature, signatures);
      for (const Group& group : absl::MakeSpan(form.groups).subspan(Group::kWhole + 1)) {
        const std::string role = RoleText(group);
        if (!role.empty()) AddNew(absl::StrCat(group.name, ": ", role), roles);
      }
    }
    for (const KnownMiss& miss : op.known_misses()) {
      missed.push_back(absl::StrCat(miss.text, ": ", miss.reason));
    }
  }

  Texts signatures;
  Texts roles;
  Texts attrs;
  Texts missed;
};

// Code spans for a cell of a Markdown table.
std::string Spans(const Texts& texts, absl::string_view separator) {
  return absl::StrJoin(texts, separator, [](std::string* out, const std::string& text) {
    absl::StrAppend(out, "`", absl::StrReplaceAll(text, {{"|", "\\|"}, {"`", "'"}, {"\n", " "}}),
                    "`");
  });
}

std::string Prose(const std::string& text) {
  return absl::StrReplaceAll(
      text, {{"\\", "\\\\"}, {"|", "\\|"}, {"*", "\\*"}, {"<", "&lt;"}, {"[", "\\["}, {"\n", " "}});
}

void AddCells(const Operands& tensors, const Mesh& mesh, Texts& row) {
  for (const std::optional<TensorSpec>& tensor : tensors) {
    if (tensor) row.push_back(ToText(*tensor, mesh));
  }
}

void AddNames(const Operands& tensors, const std::vector<OperandNote>& notes, const char* suffix,
              Texts& row) {
  for (size_t slot = 0; slot < tensors.size(); ++slot) {
    if (tensors[slot]) row.push_back(notes[slot].name + suffix);
  }
}

Texts HeadRow(const Sharding& sharding, const Mesh& mesh) {
  const Decision& decision = sharding.decision;
  const Explanation names = Explain(sharding.query, decision, mesh);
  Texts row;
  AddNames(decision.inputs, names.inputs, "", row);
  AddNames(decision.output_grads, names.outputs, ".grad", row);
  row.emplace_back("");
  AddNames(decision.outputs, names.outputs, "", row);
  AddNames(decision.input_grads, names.inputs, ".grad", row);
  return row;
}

Texts StrategyRow(const Decision& decision, const Mesh& mesh) {
  Texts row;
  AddCells(decision.inputs, mesh, row);
  AddCells(decision.output_grads, mesh, row);
  row.emplace_back("->");
  AddCells(decision.outputs, mesh, row);
  AddCells(decision.input_grads, mesh, row);
  if (decision.bytes > 0) {
    row.push_back("cooperative, " + BytesText(decision.bytes));
  } else if (decision.cooperative) {
    row.emplace_back("cooperative");
  }
  return row;
}

}  // namespace

void AppendCatalogue(absl::Span<const Op* const> ops, std::string& out) {
  Rows rows;
  for (const Op* op : ops) rows.push_back({op->name(), op->summary()});
  AppendTable(rows, out);
}

void AppendCataloguePage(absl::Span<const Op* const> ops, std::string& out) {
  out +=
      "# Ops\n\n"
      "`./dev docs` generates this page from the rule specs, whose notation\n"
      "[rule_specs.md](rule_specs.md) explains. A factor with no role here is parallel.\n"
      "`spmd ops NAME` adds an op's attributes, notes and strategies.\n\n"
      "| Op | Computes | Signature | Roles |\n| --- | --- | --- | --- |\n";
  for (const Op* op : ops) {
    const Description description(*op);
    Texts names = op->aliases();
    names.insert(names.begin(), op->name());
    absl::StrAppend(&out, "| ", Spans(names, ", "), " | ", Prose(op->summary()), " | ",
                    Spans(description.signatures, "<br>"), " | ", Spans(description.roles, ", "),
                    " |\n");
  }
}

absl::Status AppendOp(const Op& op, Format format, std::string& out) {
  const Description description(op);
  if (format == Format::kJson) {
    JsonWriter json(out);
    json.BeginObject().Key("name").String(op.name()).Key("aliases").Strings(op.aliases());
    json.Key("directions").Strings(DirectionsOf(op)).Key("summary").String(op.summary());
    json.Key("signatures").Strings(description.signatures).Key("roles").Strings(description.roles);
    json.Key("attrs").Strings(description.attrs).Key("notes").Strings(op.notes());
    json.Key("missed").Strings(description.missed).Key("examples").Strings(op.examples());
    json.Key("runnable").Bool(op.has_meaning()).EndObject();
    return absl::OkStatus();
  }
  absl::StrAppend(&out, op.name(), ": ", op.summary(), "\n");
  Rows rows;
  if (!op.aliases().empty()) rows.push_back({"also named", absl::StrJoin(op.aliases(), ", ")});
  rows.push_back({"directions", absl::StrJoin(DirectionsOf(op), ", ")});
  AddList("signature", description.signatures, rows);
  AddList("roles", description.roles, rows);
  AddList("attributes", description.attrs, rows);
  AddList("notes", op.notes(), rows);
  AddList("not claimed", description.missed, rows);
  AddList("examples", op.examples(), rows);
  AppendTable(rows, out);
  SPMD_ASSIGN_OR_RETURN(const std::vector<Query> calls, ExampleCalls(op));
  if (calls.empty()) return absl::OkStatus();
  out += '\n';
  return AppendStrategies(calls[0], LineOf(2), format, out);
}

absl::Status AppendStrategies(const Query& call, const Mesh& mesh, Format format,
                              std::string& out) {
  SPMD_ASSIGN_OR_RETURN(const std::vector<Sharding> shardings, Strategies(call, mesh.Axis(0)));
  if (format == Format::kJson) {
    JsonWriter json(out);
    WriteRequest({mesh, call}, json.BeginObject().Key("request"));
    json.Key("strategies").BeginArray();
    for (const Sharding& one : shardings) WriteDecision(one.query, one.decision, mesh, json);
    json.EndArray().EndObject();
    return absl::OkStatus();
  }
  absl::StrAppend(&out, "spmd strategies ", CommandWords(call, mesh), "\n");
  Rows rows = {shardings.empty() ? Texts{"none: it runs only replicated"}
                                 : HeadRow(shardings[0], mesh)};
  for (const Sharding& one : shardings) rows.push_back(StrategyRow(one.decision, mesh));
  AppendTable(rows, out);
  return absl::OkStatus();
}

}  // namespace spmd
