#include "spmd/rules/spec/expression.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

#include "spmd/error.h"
#include "spmd/rules/attrs.h"
#include "spmd/text.h"

namespace spmd {
namespace {

// Limits on one expression, with macros expanded.
constexpr int kMaxDepth = 100;
constexpr int kMaxNodes = 20000;

struct BuiltinInfo {
  const char* name;
  int arity;
  const char* kinds;  // null for a fact
};
constexpr BuiltinInfo kBuiltins[] = {
#define SPMD_FACT(id, name, arity) {name, arity, nullptr},
#define SPMD_OPERATION(id, name, kinds) {name, sizeof(kinds) - 1, kinds},
    SPMD_FACTS(SPMD_FACT) SPMD_OPERATIONS(SPMD_OPERATION)
#undef SPMD_FACT
#undef SPMD_OPERATION
};

struct Operator {
  const char* token;
  int precedence;
  Function function;
  bool swapped = false;
  bool negated = false;
};
// A token comes before those that it starts with.
constexpr Operator kOperators[] = {
    {"||", 1, Function::kOr},        {"&&", 2, Function::kAnd},
    {"==", 3, Function::kEqual},     {"!=", 3, Function::kEqual, false, true},
    {"<=", 3, Function::kLessEqual}, {">=", 3, Function::kLessEqual, true},
    {"<", 3, Function::kLess},       {">", 3, Function::kLess, true},
    {"+", 4, Function::kAdd},        {"-", 4, Function::kSubtract},
    {"*", 5, Function::kMultiply},   {"//", 5, Function::kFloorDivide},
    {"/", 5, Function::kDivide},
};

Expr Number(double number, bool integer) { return {.integer = integer, .number = number}; }

Expr Applied(Function function, std::vector<Expr> args) {
  Expr expr{.kind = Expr::kFunction, .index = static_cast<int>(function), .args = std::move(args)};
  expr.constant = std::ranges::all_of(expr.args, &Expr::constant);
  const FunctionInfo::Result result = Info(function).result;
  expr.integer = result == FunctionInfo::kBool ||
                 (result == FunctionInfo::kSame && std::ranges::all_of(expr.args, &Expr::integer));
  return expr;
}

Expr Not(Expr expr) { return Applied(Function::kEqual, {std::move(expr), Number(0, true)}); }

Expr Joined(const Operator& op, Expr left, Expr right) {
  if (op.swapped) std::swap(left, right);
  const bool texts = left.kind == Expr::kText || right.kind == Expr::kText;
  std::vector<Expr> args;
  args.push_back(std::move(left));
  args.push_back(std::move(right));
  Expr expr = Applied(op.function, std::move(args));
  if (texts && op.function == Function::kEqual) {
    expr.kind = Expr::kBuiltin;
    expr.index = static_cast<int>(Builtin::kSameText);
  }
  return op.negated ? Not(std::move(expr)) : expr;
}

std::optional<Expr> Keyword(absl::string_view name) {
  if (name == "true" || name == "True") return Number(1, true);
  if (name == "false" || name == "False") return Number(0, true);
  if (name == "none" || name == "None") return Number(Attr::kNoDType, true);
  if (name == "inf") return Number(std::numeric_limits<double>::infinity(), false);
  if (name == "unknown") return Number(std::numeric_limits<double>::quiet_NaN(), false);
  for (int dtype = 0; dtype < kDTypeCount; ++dtype) {
    if (absl::EqualsIgnoreCase(name, Name(static_cast<DType>(dtype)))) return Number(dtype, true);
  }
  return std::nullopt;
}

int CountNodes(const Expr& expr) {
  int count = 1;
  for (const Expr& arg : expr.args) count += CountNodes(arg);
  return count;
}

class Parser {
 public:
  Parser(Scanner& scanner, const Scope& scope, int depth, int& nodes)
      : scanner_(scanner), scope_(scope), depth_(depth), nodes_(nodes) {}

  absl::StatusOr<Expr> Binary(int least_precedence = 0) {
    SPMD_ASSIGN_OR_RETURN(Expr left, Operand());
    for (int length = 0; const Operator* op = TakeOperator(least_precedence); ++length) {
      if (length > kMaxDepth) return scanner_.Expected("a shorter expression");
      SPMD_ASSIGN_OR_RETURN(Expr right, Binary(op->precedence + 1));
      left = Joined(*op, std::move(left), std::move(right));
    }
    return left;
  }

  absl::StatusOr<Expr> Operand() {
    if (depth_ > kMaxDepth || ++nodes_ > kMaxNodes)
      return scanner_.Expected("a simpler expression");
    Parser inner(scanner_, scope_, depth_ + 1, nodes_);
    if (const bool minus = scanner_.Take("-"); minus || scanner_.Take("!")) {
      SPMD_ASSIGN_OR_RETURN(Expr operand, inner.Operand());
      return minus ? Applied(Function::kNegate, {std::move(operand)}) : Not(std::move(operand));
    }
    if (scanner_.Take("(")) {
      SPMD_ASSIGN_OR_RETURN(Expr expr, inner.Binary());
      SPMD_RETURN_IF_ERROR(scanner_.Expect(")"));
      return expr;
    }
    if (scanner_.Take("[")) {
      SPMD_ASSIGN_OR_RETURN(std::vector<Expr> items, inner.List("]"));
      return Expr{.kind = Expr::kList, .args = std::move(items)};
    }
    if (scanner_.Take("'")) {
      SPMD_ASSIGN_OR_RETURN(const absl::string_view text, scanner_.Until('\''));
      return Expr{.kind = Expr::kText, .text = std::string(text)};
    }
    if (const absl::string_view rest = scanner_.Rest();
        absl::ascii_isdigit(rest.empty() ? ' ' : rest[0])) {
      SPMD_ASSIGN_OR_RETURN(const double number, scanner_.Number());
      const absl::string_view digits = rest.substr(0, rest.size() - scanner_.Rest().size());
      return Number(number, digits.find_first_of(".eE") == absl::string_view::npos);
    }
    const absl::string_view name = scanner_.Take("...") ? "..." : scanner_.Word();
    if (name.empty()) return scanner_.Expected("an expression");
    if (!scanner_.Take("(")) return Named(name);
    SPMD_ASSIGN_OR_RETURN(std::vector<Expr> args, inner.List(")"));
    return Called(name, std::move(args));
  }

 private:
  const Operator* TakeOperator(int least_precedence) {
    if (Scanner(scanner_).Take("->")) return nullptr;
    for (const Operator& op : kOperators) {
      if (!Scanner(scanner_).Take(op.token)) continue;
      return op.precedence >= least_precedence && scanner_.Take(op.token) ? &op : nullptr;
    }
    return nullptr;
  }

  absl::StatusOr<std::vector<Expr>> List(const char* close) {
    std::vector<Expr> items;
    if (scanner_.Take(close)) return items;
    do {
      SPMD_ASSIGN_OR_RETURN(items.emplace_back(), Binary());
    } while (scanner_.Take(","));
    SPMD_RETURN_IF_ERROR(scanner_.Expect(close));
    return items;
  }

  absl::StatusOr<Expr> Named(absl::string_view name) {
    if (const auto found = scope_.names.find(name); found != scope_.names.end()) {
      nodes_ += CountNodes(found->second);
      return found->second;
    }
    if (std::optional<Expr> keyword = Keyword(name)) return *std::move(keyword);
    std::vector<std::string> known;
    for (const auto& entry : scope_.names) known.push_back(entry.first);
    std::ranges::sort(known);
    return Invalid("", UnknownName("name", name, known));
  }

  absl::StatusOr<Expr> Called(absl::string_view name, std::vector<Expr> args) {
    const auto check_arity = [&](size_t arity) {
      if (args.size() == arity) return absl::OkStatus();
      return Invalid("", name, " takes ", arity, " arguments, not ", args.size());
    };
    for (const FunctionInfo& info : kFunctions) {
      if (name != info.name) continue;
      SPMD_RETURN_IF_ERROR(check_arity(info.arity));
      return Applied(static_cast<Function>(&info - kFunctions), std::move(args));
    }
    for (const BuiltinInfo& info : kBuiltins) {
      if (name != info.name) continue;
      SPMD_RETURN_IF_ERROR(check_arity(info.arity));
      return Expr{.kind = Expr::kBuiltin,
                  .constant = info.kinds == nullptr,
                  .index = static_cast<int>(&info - kBuiltins),
                  .text = info.name,
                  .args = std::move(args)};
    }
    const auto macro = scope_.macros->find(name);
    if (macro == scope_.macros->end()) return UnknownFunction(name);
    SPMD_RETURN_IF_ERROR(check_arity(macro->second.parameters.size()));
    return Expanded(macro->second, std::move(args));
  }

  absl::StatusOr<Expr> Expanded(const Macro& macro, std::vector<Expr> args) {
    Scope scope{.macros = scope_.macros};
    for (size_t i = 0; i < args.size(); ++i) scope.names[macro.parameters[i]] = std::move(args[i]);
    Scanner body(macro.body);
    SPMD_ASSIGN_OR_RETURN(Expr expr, Parser(body, scope, depth_ + 1, nodes_).Binary());
    SPMD_RETURN_IF_ERROR(body.ExpectEnd());
    return expr;
  }

  absl::Status UnknownFunction(absl::string_view name) const {
    std::vector<std::string> known;
    for (const FunctionInfo& info : kFunctions) known.push_back(info.name);
    for (const BuiltinInfo& info : kBuiltins) known.push_back(info.name);
    for (const auto& entry : *scope_.macros) known.push_back(entry.first);
    std::ranges::sort(known);
    return Invalid("", UnknownName("function", name, known));
  }

  Scanner& scanner_;
  const Scope& scope_;
  int depth_;
  int& nodes_;
};

}  // namespace

const char* ArgumentKinds(Builtin operation) {
  return kBuiltins[static_cast<int>(operation)].kinds;
}

absl::Status Scope::Declare(const std::string& name, Expr::Kind kind, int index, bool integer) {
  const bool constant = kind == Expr::kAttr || kind == Expr::kGroup;
  const Expr expr{
      .kind = kind, .constant = constant, .integer = integer, .index = index, .text = name};
  if (names.emplace(name, expr).second) return absl::OkStatus();
  return Invalid("", "\"", name, "\" names two things");
}

absl::StatusOr<int> Scope::Find(absl::string_view name, Expr::Kind kind,
                                absl::string_view what) const {
  const auto found = names.find(name);
  if (found != names.end() && found->second.kind == kind) return found->second.index;
  std::vector<std::string> known;
  for (const auto& [other, expr] : names) {
    if (expr.kind == kind) known.push_back(other);
  }
  std::ranges::sort(known);
  return Invalid("", UnknownName(what, name, known));
}

absl::StatusOr<Expr> ReadExpr(Scanner& scanner, const Scope& scope) {
  int nodes = 0;
  return Parser(scanner, scope, 0, nodes).Binary();
}

absl::StatusOr<Expr> ReadOperand(Scanner& scanner, const Scope& scope) {
  int nodes = 0;
  return Parser(scanner, scope, 0, nodes).Operand();
}

absl::StatusOr<Expr> ParseExpr(absl::string_view text, const Scope& scope) {
  Scanner scanner(text);
  SPMD_ASSIGN_OR_RETURN(Expr expr, ReadExpr(scanner, scope));
  SPMD_RETURN_IF_ERROR(scanner.ExpectEnd());
  return expr;
}

}  // namespace spmd
