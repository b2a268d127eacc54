// The expression language of rule specs: conditions, sizes and meanings. docs/rule_specs.md has
// the reference.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

#include "spmd/function.h"
#include "spmd/scanner.h"

namespace spmd {

// Columns: enumerator, name, number of arguments. Facts about the call are known without running
// it; evaluate.cc computes them.
#define SPMD_FACTS(X)        \
  X(kHas, "has", 1)          \
  X(kHasGrad, "has_grad", 1) \
  X(kRank, "rank", 1)        \
  X(kDim, "dim", 2)          \
  X(kSize, "size", 1)        \
  X(kLength, "len", 1)       \
  X(kAt, "at", 2)            \
  X(kDTypeOf, "dtype", 1)    \
  X(kIsFloat, "is_float", 1) \
  X(kPromote, "promote", 2)  \
  X(kWorking, "working", 1)  \
  X(kSameText, "same_text", 2)

// Operations on tensors other than element functions; meaning/interpreter.cc traces them. The last
// column has a letter for each argument: a tensor, factors, a dtype, or a constant condition.
#define SPMD_OPERATIONS(X)                \
  X(kCast, "cast", "td")                  \
  X(kDetach, "detach", "t")               \
  X(kIota, "iota", "f")                   \
  X(kSum, "sum", "tf")                    \
  X(kMax, "max", "tf")                    \
  X(kMin, "min", "tf")                    \
  X(kProd, "prod", "tf")                  \
  X(kSumList, "sum_list", "t")            \
  X(kDot, "dot", "ttf")                   \
  X(kTake, "take", "tft")                 \
  X(kScatterSum, "scatter_sum", "ttff")   \
  X(kScatterMax, "scatter_max", "ttff")   \
  X(kScatterMin, "scatter_min", "ttff")   \
  X(kScatterProd, "scatter_prod", "ttff") \
  X(kRunningSum, "running_sum", "tfcc")   \
  X(kCumMax, "cummax", "tf")              \
  X(kCumMin, "cummin", "tf")              \
  X(kCumArgMax, "cumargmax", "tf")        \
  X(kCumArgMin, "cumargmin", "tf")        \
  X(kArgTop, "argtop", "tffc")            \
  X(kIotaUntil, "iota_until", "ft")       \
  X(kExchange, "exchange", "tttf")        \
  X(kDraw, "draw", "")

enum class Builtin : uint8_t {
#define SPMD_ENUMERATOR(id, ...) id,
  SPMD_FACTS(SPMD_ENUMERATOR) SPMD_OPERATIONS(SPMD_ENUMERATOR)
#undef SPMD_ENUMERATOR
};

// The letters of an operation's row in SPMD_OPERATIONS.
const char* ArgumentKinds(Builtin operation);

struct Expr {
  enum Kind : uint8_t {
    kNumber,  // also a dtype, by its enumerator
    kText,
    kList,
    kAttr,  // this and the next four are names, resolved to `index`
    kInput,
    kOutput,
    kGroup,
    kLocal,
    kFunction,  // `index` is a Function
    kBuiltin,   // `index` is a Builtin
  };

  Kind kind = kNumber;
  bool constant = true;  // reads no tensor's elements
  bool integer = true;   // if constant: is no float
  int index = 0;
  double number = 0;
  std::string text;  // the literal, or the name
  std::vector<Expr> args;

  Function function() const { return static_cast<Function>(index); }
  Builtin builtin() const { return static_cast<Builtin>(index); }
};

// A function that a spec file defines. Each call is parsed as its body.
struct Macro {
  std::vector<std::string> parameters;
  std::string body;
};
using Macros = absl::flat_hash_map<std::string, Macro>;

// What names mean in an expression.
struct Scope {
  const Macros* macros = nullptr;
  absl::flat_hash_map<std::string, Expr> names;

  // Fails if `name` already means something.
  absl::Status Declare(const std::string& name, Expr::Kind kind, int index, bool integer = true);
  // The index of `name`, which must be of `kind`; `what` names the kind in the error.
  absl::StatusOr<int> Find(absl::string_view name, Expr::Kind kind, absl::string_view what) const;
};

// Reads one expression and leaves the scanner after it.
absl::StatusOr<Expr> ReadExpr(Scanner& scanner, const Scope& scope);
// Reads a name, a literal or a call, with no operator after it.
absl::StatusOr<Expr> ReadOperand(Scanner& scanner, const Scope& scope);
absl::StatusOr<Expr> ParseExpr(absl::string_view text, const Scope& scope);

}  // namespace spmd
