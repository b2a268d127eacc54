// How the dimensions of one call's operands relate, through shared factors as in einsum.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"

#include "spmd/rules/query.h"
#include "spmd/rules/spec/form.h"

namespace spmd {

// A bit mask by factor index.
using FactorSet = uint64_t;
inline constexpr int kMaxFactors = 64;
inline constexpr int kNoFactor = 255;

constexpr uint64_t Bit(int index) { return uint64_t{1} << index; }
constexpr bool Contains(uint64_t set, int index) { return (set >> index & 1) != 0; }

// Calls `visit` with each index in `set`, ascending.
template <typename Visit>
void ForEach(uint64_t set, Visit visit) {
  for (; set != 0; set &= set - 1) visit(std::countr_zero(set));
}

// Copies a few sizes. The loop ends on the rank's limit too, which keeps it from becoming a call.
inline void CopySizes(absl::Span<const int64_t> from, int64_t* to) {
#pragma GCC unroll 16
  for (size_t dim = 0; dim < kMaxRank; ++dim) {
    if (dim == from.size()) return;
    to[dim] = from[dim];
  }
}

// Says that a dimension has a factor. A dimension is the row-major product of its terms; one with
// no term is never cut, and in an op with a meaning has size 1.
struct Term {
  int16_t dim;
  int16_t factor;
};

struct Operand {
  // Spelled out so that a new operand does not zero its arrays.
  explicit Operand(int formal) : formal(formal) {}

  absl::Span<const int64_t> shape() const { return {sizes.data(), static_cast<size_t>(rank)}; }
  absl::Span<const Term> terms() const {
    return {term_array.data(), static_cast<size_t>(term_count)};
  }

  FactorSet factors = 0;
  int formal;
  int rank = 0;
  int term_count = 0;
  bool present = false;
  DType dtype = DType::kFloat32;
  std::array<int64_t, kMaxRank> sizes;
  std::array<Term, kMaxFactors> term_array;
};

// A family fills this in; nothing in it depends on layouts.
class Signature {
 public:
  Signature() {}
  Signature(const Signature&) = delete;

  // Chooses the form of `query.op` and matches it against the query's shapes, dtypes and
  // attributes. Call it once; the query must outlive the signature.
  absl::Status Bind(const Query& query);

  const Query& query() const { return *query_; }
  const Form& form() const { return *form_; }

  absl::InlinedVector<Operand, 12> inputs;
  absl::InlinedVector<Operand, 12> outputs;

  // The promotion of the dtypes of the inputs that are not constant.
  DType dtype() const { return dtype_; }
  bool HasGradient(const Operand& input) const {
    return input.present && IsFloat(input.dtype) && !form_->inputs[input.formal].constant;
  }

  int factor_count() const { return factor_count_; }
  int64_t size(int factor) const { return sizes_[factor]; }
  int group_index(int factor) const { return groups_[factor]; }
  const Group& group(int factor) const { return form_->groups[groups_[factor]]; }
  FactorSet FactorsOf(GroupSet groups) const;

  FactorSet whole() const { return whole_; }  // never cut
  FactorSet even() const { return even_; }    // every cut must divide it
  // Shares a dimension with others or differs in size, so sized blocks mean nothing on it.
  FactorSet mixed() const { return mixed_; }

  // The factor whose size differs between operands, or kNoFactor; each is cut alike.
  int ragged() const { return ragged_; }
  // If one side's operands are the parts of the other side's only operand: that operand.
  const Operand* packed() const {
    if (packing_ == kNotPacked) return nullptr;
    return packing_ == kPackedOutput ? outputs.data() : inputs.data();
  }
  // Whether the op splits its input into parts that have to be equal.
  bool has_equal_parts() const { return packing_ == kEqualParts; }

  // Building. Past a limit these do nothing, and Bind fails.

  int AddFactor(int64_t size, int group);
  // Adds `size` to what is known of `factor`; false if the two differ.
  bool Unify(int factor, int64_t size);
  void KeepWhole(int factor) { whole_ |= Bit(factor); }
  enum Packing : uint8_t { kNotPacked, kPackedInput, kEqualParts, kPackedOutput };
  void SetRagged(int factor, Packing packing);

  // Gives dimension `dim` its next factor. Terms are added in order.
  void AddTerm(Operand& operand, int dim, int factor);
  // Adds the next output, which is absent if its formal's condition fails. It stays valid until
  // the next one is added.
  Operand& AddOutput(int formal) {
    Operand& output = outputs.emplace_back(formal);
    output.present = !form_->outputs[formal].present || IsPresent(formal);
    output.dtype = dtype_;
    return output;
  }
  // Adds a last dimension to an output: of `size` and with no term, or of one factor.
  void AddSize(Operand& output, int64_t size);
  void AddDim(Operand& output, int factor) {
    const int dim = output.rank;
    if (dim == kMaxRank || output.term_count == kMaxFactors) [[unlikely]] {
      overflow_ = true;
      return;
    }
    output.sizes[dim] = sizes_[factor];
    output.rank = dim + 1;
    AppendTerm(output, dim, factor);
  }
  // Multiplies the last dimension of an output by a minor factor.
  void ExtendDim(Operand& output, int factor);

 private:
  absl::Status BindInputs();
  absl::Status FinishOutputs();
  bool IsPresent(int output_formal) const;
  void AppendTerm(Operand& operand, int dim, int factor);
  void JoinDimension(const Operand& operand, int factor);

  const Query* query_ = nullptr;
  const Form* form_ = nullptr;
  FactorSet whole_ = 0;
  FactorSet even_ = 0;
  FactorSet mixed_ = 0;
  int factor_count_ = 0;
  int ragged_ = kNoFactor;
  Packing packing_ = kNotPacked;
  DType dtype_ = DType::kBool;
  bool overflow_ = false;
  std::array<int64_t, kMaxFactors> sizes_;
  std::array<int16_t, kMaxFactors> groups_;
};

inline int Signature::AddFactor(int64_t size, int group) {
  if (factor_count_ == kMaxFactors) [[unlikely]] {
    overflow_ = true;
    return 0;
  }
  const int factor = factor_count_++;
  const Group& role = form_->groups[group];
  if (role.whole) whole_ |= Bit(factor);
  if (role.even) even_ |= Bit(factor);
  sizes_[factor] = size;
  groups_[factor] = group;
  return factor;
}

inline bool Signature::Unify(int factor, int64_t size) {
  if (sizes_[factor] == kUnknown) sizes_[factor] = size;
  return size == sizes_[factor] || size == kUnknown;
}

inline void Signature::AddTerm(Operand& operand, int dim, int factor) {
  const int count = operand.term_count;
  if (count == kMaxFactors) [[unlikely]] {
    overflow_ = true;
    return;
  }
  if (count > 0 && operand.term_array[count - 1].dim == dim) JoinDimension(operand, factor);
  AppendTerm(operand, dim, factor);
}

inline void Signature::AppendTerm(Operand& operand, int dim, int factor) {
  whole_ |= operand.factors & Bit(factor);  // a diagonal
  operand.factors |= Bit(factor);
  operand.term_array[operand.term_count++] = {static_cast<int16_t>(dim),
                                              static_cast<int16_t>(factor)};
}

inline void Signature::AddSize(Operand& output, int64_t size) {
  if (output.rank == kMaxRank) [[unlikely]] {
    overflow_ = true;
    return;
  }
  output.sizes[output.rank++] = size;
}

}  // namespace spmd
