// The language of the ATen mapping. Whatever is parsed refers to its text, which must outlive it.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "spmd/frontend/pt2/value.h"

namespace spmd::pt2 {

enum class Operator : uint8_t {
  kOr,
  kAnd,
  kEqual,
  kUnequal,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kRemainder,
  kPower,
};

struct Term {
  enum Kind : uint8_t {
    kConstant,
    kLocal,
    kList,
    kEach,      // [terms[0] for `slot` in terms[1] if terms[2]]
    kChoice,    // terms[0] if terms[1] else terms[2]
    kIndex,     // terms[0][terms[1]]
    kSlice,     // terms[0][terms[1]:terms[2]]
    kOperator,  // on two terms
    kCall,      // of `callee`; `slot` is the local of that name, if there is one
  };

  Kind kind = kConstant;
  Operator op = Operator::kOr;
  int slot = kNone;
  Value constant;
  absl::string_view callee;
  absl::string_view keyword;  // of an argument that is given by name
  std::vector<Term> terms;
};

// Gives the local `slot` a value or, if that is kNone, is the result if its condition holds.
struct Statement {
  int slot = kNone;
  Term value;
  std::optional<Term> condition;
};
using Body = std::vector<Statement>;

// The locals that every entry has. Its parameters follow them.
enum Slot : uint8_t { kOwnSlot, kResultSlot, kPieceSlot, kSameMemorySlot, kParameterSlots };

struct Parameter {
  absl::string_view name;
  bool is_list = false;  // of tensors
  std::optional<Term> fallback;
};

// "add.Tensor|add.Scalar(self, other, alpha=1)".
struct Heading {
  std::vector<absl::string_view> names;
  std::vector<Parameter> parameters;
  int slots = 0;  // the number of the entry's locals
};

// Numbers the locals of one entry.
class Locals {
 public:
  int Find(absl::string_view name) const;
  // A name may be used before it is defined, as in [i for i in list].
  int Use(absl::string_view name);
  int Define(absl::string_view name);
  // Fails if some name was never defined.
  absl::StatusOr<int> Count() const;

 private:
  std::vector<absl::string_view> names_ = {"own", "result", "piece", "same_memory"};
  std::vector<bool> defined_ = std::vector<bool>(kParameterSlots, true);
};

absl::StatusOr<Heading> ParseHeading(absl::string_view text, Locals& locals);
absl::StatusOr<Statement> ParseStatement(absl::string_view text, Locals& locals);

}  // namespace spmd::pt2
