#include "spmd/rules/spec/family_reader.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

#include "spmd/error.h"
#include "spmd/rules/spec/signature_reader.h"

namespace spmd {
namespace {

bool Fits(const Formal& formal, absl::string_view wanted) {
  const bool may_be_absent = formal.optional || formal.present.has_value();
  return formal.list == absl::StrContains(wanted, "*") &&
         (!may_be_absent || absl::StrContains(wanted, "?"));
}

// `pattern` is one side of FamilyInfo::operands. Output slots that stay empty may follow it.
bool Fits(absl::Span<const Formal> formals, absl::string_view pattern) {
  for (absl::string_view wanted : absl::StrSplit(pattern, ", ", absl::SkipEmpty())) {
    const bool repeats = absl::StartsWith(wanted, "...");
    do {
      if (formals.empty() || !Fits(formals[0], wanted)) {
        if (repeats) break;
        return false;
      }
      formals.remove_prefix(1);
    } while (repeats);
  }
  while (!formals.empty() && formals[0].name == "_") formals.remove_prefix(1);
  return formals.empty();
}

absl::Status CheckOperands(const FamilyInfo& info, const Form& form) {
  for (absl::string_view signature : absl::StrSplit(info.operands, " | ")) {
    const std::pair<absl::string_view, absl::string_view> sides = absl::StrSplit(signature, " -> ");
    if (Fits(form.inputs, sides.first) && Fits(form.outputs, sides.second)) return absl::OkStatus();
  }
  return Invalid("", info.name, " needs a signature like \"", info.operands, "\"");
}

// What `argument` should be, if it is not of `kind`.
const char* Unmet(char kind, const Expr& argument, const std::vector<AttrSpec>& attrs,
                  const Form& form) {
  const AttrSpec::Type type =
      argument.kind == Expr::kAttr ? attrs[argument.index].type : AttrSpec::kUnused;
  const bool list = type == AttrSpec::kInts || argument.kind == Expr::kList;
  const bool text = type == AttrSpec::kString || argument.kind == Expr::kText;
  const bool input = argument.kind == Expr::kInput;
  switch (kind) {
    case 'l':
      return list && argument.args.empty() ? nullptr : "an attribute of type ints, or []";
    case 't':
      return text ? nullptr : "a text, or an attribute of type string";
    case 'i':
      return input && !form.inputs[argument.index].optional ? nullptr : "an input, not optional";
    case 'o':
      return input ? nullptr : "an input";
    default:
      return argument.constant && !list && !text && !input ? nullptr : "a number or a bool";
  }
}

}  // namespace

absl::Status ReadFamily(absl::string_view text, const std::vector<AttrSpec>& attrs, Scope& scope,
                        Form& form) {
  Scanner scanner(text);
  SPMD_ASSIGN_OR_RETURN(const FamilyInfo info, FindFamily(scanner.Word()));
  SPMD_RETURN_IF_ERROR(CheckOperands(info, form));
  SPMD_RETURN_IF_ERROR(scanner.Expect("("));
  std::vector<Expr> arguments;
  FormalSet named = 0;
  for (const char kind : absl::string_view(info.arguments)) {
    if (!arguments.empty()) SPMD_RETURN_IF_ERROR(scanner.Expect(","));
    SPMD_ASSIGN_OR_RETURN(arguments.emplace_back(), ReadExpr(scanner, scope));
    const Expr& argument = arguments.back();
    if (const char* wanted = Unmet(kind, argument, attrs, form)) {
      return Invalid("", "argument ", arguments.size(), " of ", info.name, " must be ", wanted);
    }
    if (argument.kind != Expr::kInput) continue;
    const FormalSet input = FormalSet{1} << argument.index;
    if ((named & input) != 0) return Invalid("", "names the input ", argument.text, " twice");
    named |= input;
  }
  SPMD_RETURN_IF_ERROR(scanner.Expect(")"));
  SPMD_RETURN_IF_ERROR(scanner.ExpectEnd());
  for (const std::string& group : info.groups) {
    SPMD_RETURN_IF_ERROR(DeclareGroup(group, scope, form).status());
  }
  form.family = info.make(std::move(arguments));
  return absl::OkStatus();
}

}  // namespace spmd
