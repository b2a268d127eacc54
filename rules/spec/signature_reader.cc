#include "spmd/rules/spec/signature_reader.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"
#include "spmd/rules/families/pattern.h"
#include "spmd/rules/signature.h"

namespace spmd {
namespace {

constexpr uint16_t From(DType first, DType last) {
  return Bit(static_cast<int>(last) + 1) - Bit(static_cast<int>(first));
}

struct DTypeClass {
  const char* word;
  uint16_t dtypes;
  const char* description;
};
constexpr DTypeClass kDTypeClasses[] = {
    {"float", From(DType::kFloat16, DType::kFloat64), "a float dtype"},
    {"number", From(DType::kInt8, DType::kFloat64), "an integer or float dtype"},
    {"integer", From(DType::kBool, DType::kInt64), "an integer or bool dtype"},
    {"index", From(DType::kInt32, DType::kInt64), "dtype int32 or int64"},
    {"bool", From(DType::kBool, DType::kBool), "dtype bool"},
};

class SignatureReader {
 public:
  SignatureReader(bool patterns, Scope& scope, Form& form)
      : scanner_(form.signature), patterns_(patterns), scope_(scope), form_(form) {}

  absl::Status Read() {
    for (bool more = !Scanner(scanner_).Take("->"); more; more = scanner_.Take(",")) {
      SPMD_RETURN_IF_ERROR(ReadInput());
    }
    input_groups_ = seen_groups_;
    SPMD_RETURN_IF_ERROR(scanner_.Expect("->"));
    do {
      SPMD_RETURN_IF_ERROR(ReadOutput());
    } while (scanner_.Take(","));
    SPMD_RETURN_IF_ERROR(scanner_.ExpectEnd());
    if (!patterns_) return absl::OkStatus();
    // Without a role, cutting a factor that no output has could only be wrong.
    for (size_t group = 0; group < form_.groups.size(); ++group) {
      form_.groups[group].whole = !Contains(output_groups_, group);
    }
    form_.family = MakePatternFamily(std::move(inputs_), std::move(outputs_));
    return absl::OkStatus();
  }

  GroupSet OnlyInOutputs() const { return output_groups_ & ~input_groups_; }

 private:
  absl::StatusOr<Formal*> ReadName(std::vector<Formal>& formals, Expr::Kind kind) {
    const std::string name(scanner_.Word());
    if (name.empty()) return scanner_.Expected("an operand's name");
    if (formals.size() == kMaxFormals)
      return Invalid("", "has more than ", kMaxFormals, " operands");
    if (name != "_") SPMD_RETURN_IF_ERROR(scope_.Declare(name, kind, formals.size()));
    Formal& formal = formals.emplace_back();
    formal.name = name;
    formal.list = scanner_.Take("*");
    formal.optional = scanner_.Take("?");
    return &formal;
  }

  absl::Status ReadInput() {
    SPMD_ASSIGN_OR_RETURN(Formal* const formal, ReadName(form_.inputs, Expr::kInput));
    if (formal->list) {
      if (form_.list_input >= 0) return Invalid("", "only one input can be a list");
      form_.list_input = static_cast<int>(form_.inputs.size()) - 1;
    }
    if (scanner_.Take(":")) {
      formal->constant = scanner_.TakeWord("const") || Scanner(scanner_).TakeWord("index");
      for (const DTypeClass& dtypes : kDTypeClasses) {
        if (!scanner_.TakeWord(dtypes.word)) continue;
        formal->dtypes = dtypes.dtypes;
        formal->dtypes_name = dtypes.description;
      }
    }
    SPMD_RETURN_IF_ERROR(ReadPattern(inputs_.emplace_back()));
    const Pattern& pattern = inputs_.back();
    const auto dots = std::ranges::count(pattern, Item::kBroadcast, &Item::kind);
    if (dots > 1 || (dots == 1 && std::ranges::contains(pattern, Item::kFactors, &Item::kind))) {
      return Invalid("", formal->name, " has \"...\" beside another run of dimensions");
    }
    return absl::OkStatus();
  }

  absl::Status ReadOutput() {
    SPMD_ASSIGN_OR_RETURN(Formal* const formal, ReadName(form_.outputs, Expr::kOutput));
    if (formal->optional) return Invalid("", "an output is made optional by `if`, not by `?`");
    if (formal->list && patterns_) return Invalid("", "only a family can make a list of outputs");
    Pattern& pattern = outputs_.emplace_back();
    if (formal->name == "_") {
      formal->present = Expr();
      return absl::OkStatus();
    }
    if (scanner_.Take(":")) {
      SPMD_ASSIGN_OR_RETURN(formal->dtype, ReadOperand(scanner_, scope_));
    }
    seen_groups_ = 0;
    SPMD_RETURN_IF_ERROR(ReadPattern(pattern));
    output_groups_ |= seen_groups_;
    if (scanner_.TakeWord("if")) {
      SPMD_ASSIGN_OR_RETURN(formal->present, ReadExpr(scanner_, scope_));
    }
    return absl::OkStatus();
  }

  absl::Status ReadPattern(Pattern& pattern) {
    if (!patterns_) return absl::OkStatus();
    SPMD_RETURN_IF_ERROR(scanner_.Expect("["));
    if (scanner_.Take("]")) return absl::OkStatus();
    do {
      SPMD_RETURN_IF_ERROR(ReadItem(pattern.emplace_back()));
    } while (scanner_.Take(","));
    return scanner_.Expect("]");
  }

  absl::Status ReadItem(Item& item) {
    if (scanner_.Take("(")) {
      item.kind = Item::kProduct;
      do {
        SPMD_RETURN_IF_ERROR(ReadFactors(item.parts.emplace_back()));
      } while (scanner_.Take(","));
      SPMD_RETURN_IF_ERROR(scanner_.Expect(")"));
    } else if (scanner_.Take("...")) {
      item.kind = Item::kBroadcast;
      SPMD_RETURN_IF_ERROR(SetGroup("...", item));
    } else if (scanner_.TakeWord("1")) {
      item.optional = scanner_.Take("?");
    } else {
      item.may_repeat = scanner_.Take("~");
      SPMD_RETURN_IF_ERROR(ReadFactors(item));
    }
    if (scanner_.Take("@")) {
      SPMD_ASSIGN_OR_RETURN(item.anchor, ReadOperand(scanner_, scope_));
    }
    return absl::OkStatus();
  }

  absl::Status ReadFactors(Item& item) {
    const std::string name(scanner_.Word());
    if (name.empty()) return scanner_.Expected("a factor's name");
    item.kind = scanner_.Take("...") ? Item::kFactors : Item::kFactor;
    SPMD_RETURN_IF_ERROR(SetGroup(name, item));
    const GroupSet bit = Bit(item.group);
    (item.kind == Item::kFactors ? runs_ : singles_) |= bit;
    if ((runs_ & singles_) != 0) return Invalid("", name, " is both one factor and a run of them");
    return absl::OkStatus();
  }

  absl::Status SetGroup(const std::string& name, Item& item) {
    SPMD_ASSIGN_OR_RETURN(item.group, DeclareGroup(name, scope_, form_));
    seen_groups_ |= Bit(item.group);
    return absl::OkStatus();
  }

  Scanner scanner_;
  bool patterns_;
  Scope& scope_;
  Form& form_;
  std::vector<Pattern> inputs_;
  std::vector<Pattern> outputs_;
  GroupSet seen_groups_ = 0;
  GroupSet input_groups_ = 0;
  GroupSet output_groups_ = 0;
  GroupSet runs_ = 0;
  GroupSet singles_ = 0;
};

}  // namespace

absl::StatusOr<GroupSet> ReadSignature(const std::string& signature, bool patterns, Scope& scope,
                                       Form& form) {
  form.signature = signature;
  form.groups = {{.name = "whole", .whole = true}};
  SignatureReader reader(patterns, scope, form);
  SPMD_RETURN_IF_ERROR(reader.Read());
  return reader.OnlyInOutputs();
}

absl::StatusOr<int> DeclareGroup(const std::string& name, Scope& scope, Form& form) {
  const auto known = scope.names.find(name);
  if (known != scope.names.end() && known->second.kind == Expr::kGroup) return known->second.index;
  if (form.groups.size() == kMaxGroups)
    return Invalid("", "has more than ", kMaxGroups - 1, " factors");
  SPMD_RETURN_IF_ERROR(scope.Declare(name, Expr::kGroup, form.groups.size()));
  form.groups.push_back({.name = name});
  return static_cast<int>(form.groups.size()) - 1;
}

}  // namespace spmd
