#include "spmd/frontend/pt2/syntax.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

#include "spmd/error.h"
#include "spmd/scanner.h"
#include "spmd/text.h"

namespace spmd::pt2 {
namespace {

struct Infix {
  absl::string_view token;
  int precedence;
  Operator op;
};
constexpr int kPowerPrecedence = 6;
// A token comes before those that it starts with.
constexpr Infix kInfixes[] = {
    {"||", 1, Operator::kOr},        {"&&", 2, Operator::kAnd},
    {"==", 3, Operator::kEqual},     {"!=", 3, Operator::kUnequal},
    {"<=", 3, Operator::kLessEqual}, {">=", 3, Operator::kGreaterEqual},
    {"<", 3, Operator::kLess},       {">", 3, Operator::kGreater},
    {"in ", 3, Operator::kIn},       {"+", 4, Operator::kAdd},
    {"-", 4, Operator::kSubtract},   {"**", kPowerPrecedence, Operator::kPower},
    {"*", 5, Operator::kMultiply},   {"//", 5, Operator::kFloorDivide},
    {"/", 5, Operator::kDivide},     {"%", 5, Operator::kRemainder},
};

Term Constant(Value value) { return {.constant = std::move(value)}; }

Term Compound(Term::Kind kind, Term first) {
  Term term{kind};
  term.terms.push_back(std::move(first));
  return term;
}

Term Joined(Operator op, Term left, Term right) {
  Term term = Compound(Term::kOperator, std::move(left));
  term.op = op;
  term.terms.push_back(std::move(right));
  return term;
}

Term Choice(Term first, Term condition, Term second) {
  Term term = Compound(Term::kChoice, std::move(first));
  term.terms.push_back(std::move(condition));
  term.terms.push_back(std::move(second));
  return term;
}

std::optional<Value> NamedConstant(absl::string_view name) {
  if (name == "true" || name == "false") return Value::Bool(name == "true");
  if (name == "none") return Value();
  if (name == "inf") return Value::Float(std::numeric_limits<double>::infinity());
  for (int dtype = 0; dtype < kDTypeCount; ++dtype) {
    if (name == Name(static_cast<DType>(dtype))) return Value::Text(name);
  }
  return std::nullopt;
}

// It keeps its first error, and reads nothing after that.
class TermParser {
 public:
  TermParser(absl::string_view text, Locals& locals) : scanner_(text), locals_(locals) {}

  template <typename T>
  absl::StatusOr<T> Finish(T parsed) {
    Check(scanner_.ExpectEnd());
    if (!status_.ok()) return status_;
    return parsed;
  }

  Heading ReadHeading() {
    Heading heading;
    do heading.names.push_back(scanner_.Word(".:"));
    while (scanner_.Take("|"));
    Expect("(");
    while (!Closes(")", heading.parameters.empty())) {
      Parameter& parameter = heading.parameters.emplace_back(Parameter{scanner_.Word()});
      if (locals_.Find(parameter.name) != kNone) Check(scanner_.Expected("another name"));
      locals_.Define(parameter.name);
      parameter.is_list = scanner_.Take("*");
      if (scanner_.Take("=")) parameter.fallback = Operation();
    }
    return heading;
  }

  Statement ReadStatement() {
    if (const absl::string_view name = TakeTarget(); !name.empty()) {
      return {locals_.Define(name), Expression()};
    }
    Statement statement{kNone, Operation()};
    if (!scanner_.TakeWord("if")) return statement;
    Term condition = Operation();
    if (scanner_.AtEnd()) {
      statement.condition = std::move(condition);
    } else {
      statement.value = Otherwise(std::move(statement.value), std::move(condition));
    }
    return statement;
  }

 private:
  void Check(const absl::Status& status) {
    status_.Update(status);
    if (!status_.ok()) scanner_ = Scanner("");
  }
  void Expect(absl::string_view token) { Check(scanner_.Expect(token)); }

  // Reads what comes before a list's next item, or its end.
  bool Closes(absl::string_view end, bool first) {
    if (scanner_.Take(end)) return true;
    if (!first) Expect(",");
    return !status_.ok();
  }

  // Reads "NAME =", if that comes next.
  absl::string_view TakeTarget() {
    Scanner ahead = scanner_;
    const absl::string_view name = ahead.Word();
    if (!ahead.Take("=") || ahead.Take("=")) return "";
    scanner_ = ahead;
    return name;
  }

  Term Expression() {
    Term term = Operation();
    if (!scanner_.TakeWord("if")) return term;
    return Otherwise(std::move(term), Operation());
  }

  Term Otherwise(Term first, Term condition) {
    Expect("else");
    return Choice(std::move(first), std::move(condition), Expression());
  }

  Term Operation(int least_precedence = 0) {
    Term left = Unary();
    while (true) {
      const absl::string_view rest = scanner_.Rest();
      const Infix* const infix = std::ranges::find_if(
          kInfixes, [&](const Infix& one) { return absl::StartsWith(rest, one.token); });
      if (infix == std::end(kInfixes) || infix->precedence < least_precedence) return left;
      scanner_.Take(infix->token);
      left = Joined(infix->op, std::move(left), Operation(infix->precedence + 1));
    }
  }

  Term Unary() {
    if (scanner_.Take("-")) {
      return Joined(Operator::kMultiply, Constant(Value::Integer(-1)), Operation(kPowerPrecedence));
    }
    if (scanner_.Take("!")) {
      return Choice(Constant(Value::Bool(false)), Unary(), Constant(Value::Bool(true)));
    }
    Term term = Primary();
    while (scanner_.Take("[")) term = Subscript(std::move(term));
    return term;
  }

  Term Subscript(Term list) {
    Term term = Compound(Term::kIndex, std::move(list));
    const auto unless_next = [&](absl::string_view token) {
      return absl::StartsWith(scanner_.Rest(), token) ? Term() : Expression();
    };
    term.terms.push_back(unless_next(":"));
    if (scanner_.Take(":")) {
      term.kind = Term::kSlice;
      term.terms.push_back(unless_next("]"));
    }
    Expect("]");
    return term;
  }

  Term Primary() {
    if (scanner_.Take("(")) {
      Term term = Expression();
      Expect(")");
      return term;
    }
    if (scanner_.Take("[")) return List();
    if (scanner_.Take("'")) {
      const absl::StatusOr<absl::string_view> text = scanner_.Until('\'');
      Check(text.status());
      return Constant(Value::Text(text.value_or("")));
    }
    if (!scanner_.AtEnd() && absl::ascii_isdigit(scanner_.Rest()[0])) return Number();
    const absl::string_view name = scanner_.Word(".");
    if (name.empty()) Check(scanner_.Expected("an expression"));
    if (scanner_.Take("(")) return CallOf(name);
    if (std::optional<Value> constant = NamedConstant(name)) return Constant(*std::move(constant));
    return {.kind = Term::kLocal, .slot = locals_.Use(name)};
  }

  Term Number() {
    Scanner whole = scanner_;
    const absl::StatusOr<int64_t> integer = whole.Integer();
    const absl::StatusOr<double> number = scanner_.Number();
    const bool is_integer = integer.ok() && whole.Rest() == scanner_.Rest();
    Check(number.status());
    return Constant(is_integer ? Value::Integer(*integer) : Value::Float(number.value_or(0)));
  }

  Term List() {
    Term list{Term::kList};
    while (!Closes("]", list.terms.empty())) {
      list.terms.push_back(Expression());
      if (list.terms.size() > 1 || !scanner_.TakeWord("for")) continue;
      list.kind = Term::kEach;
      list.slot = locals_.Define(scanner_.Word());
      Expect("in");
      list.terms.push_back(Operation());
      list.terms.push_back(scanner_.TakeWord("if") ? Operation() : Constant(Value::Bool(true)));
      Expect("]");
      break;
    }
    return list;
  }

  Term CallOf(absl::string_view name) {
    Term call{.kind = Term::kCall, .slot = locals_.Find(name), .callee = name};
    while (!Closes(")", call.terms.empty())) {
      const absl::string_view keyword = TakeTarget();
      call.terms.emplace_back(Expression()).keyword = keyword;
    }
    return call;
  }

  Scanner scanner_;
  Locals& locals_;
  absl::Status status_;
};

}  // namespace

int Locals::Find(absl::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  return found == names_.end() ? kNone : static_cast<int>(found - names_.begin());
}

int Locals::Use(absl::string_view name) {
  if (const int slot = Find(name); slot != kNone) return slot;
  names_.push_back(name);
  defined_.push_back(false);
  return static_cast<int>(names_.size()) - 1;
}

int Locals::Define(absl::string_view name) {
  const int slot = Use(name);
  defined_[slot] = true;
  return slot;
}

absl::StatusOr<int> Locals::Count() const {
  for (size_t slot = 0; slot < names_.size(); ++slot) {
    if (!defined_[slot]) return Invalid("", "nothing gives \"", names_[slot], "\" a value");
  }
  return static_cast<int>(names_.size());
}

absl::StatusOr<Heading> ParseHeading(absl::string_view text, Locals& locals) {
  TermParser parser(text, locals);
  return parser.Finish(parser.ReadHeading());
}

absl::StatusOr<Statement> ParseStatement(absl::string_view text, Locals& locals) {
  TermParser parser(text, locals);
  return parser.Finish(parser.ReadStatement());
}

}  // namespace spmd::pt2
