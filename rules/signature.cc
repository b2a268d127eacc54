#include "spmd/rules/signature.h"

#include <algorithm>

#include "spmd/error.h"
#include "spmd/rules/op.h"
#include "spmd/rules/spec/evaluate.h"
#include "spmd/text.h"

namespace spmd {
namespace {

// Says what is wrong with input `slot`, which stands for the formal at `index`.
[[gnu::cold, gnu::noinline]] absl::Status BadInput(const Form& form, int slot, int index,
                                                   const TensorSpec* tensor) {
  const std::string path = Indexed("inputs", slot);
  if (index >= form.inputs.size()) return Invalid(path, "is one too many for ", form.signature);
  const Formal& formal = form.inputs[index];
  if (tensor == nullptr) return Invalid(path, formal.name, " is missing from ", form.signature);
  SPMD_RETURN_IF_ERROR(Within(path, CheckShape(tensor->shape)));
  return Invalid(path + ".dtype", formal.name, " needs ", formal.dtypes_name, ", not ",
                 Name(tensor->dtype));
}

}  // namespace

absl::Status Signature::Bind(const Query& query) {
  if (query.op == nullptr) return Invalid("op", "is not set");
  const Op& op = *query.op;
  if (query.attrs.size() != op.attrs().size()) return Invalid("attrs", "must come from Op::Bind");
  if (std::max(query.inputs.size(), query.outputs.size()) > kMaxOperands) {
    return Invalid("", "an op can have at most ", kMaxOperands, " inputs and as many outputs");
  }
  query_ = &query;
  for (const Form& form : op.forms()) {
    form_ = &form;
    if (!Holds(form.when, *this)) continue;
    SPMD_RETURN_IF_ERROR(BindInputs());
    SPMD_RETURN_IF_ERROR(form.family->Bind(*this));
    return FinishOutputs();
  }
  return Invalid("", "no form of ", op.name(), " takes these inputs and attributes");
}

absl::Status Signature::BindInputs() {
  const absl::Span<const std::optional<TensorSpec>> given = query_->inputs;
  const absl::Span<const Formal> formals = form_->inputs;
  const int list = form_->list_input;
  const int count = static_cast<int>(std::max(formals.size(), given.size()));
  const int extra = count - static_cast<int>(formals.size());
  DType promoted = DType::kBool;
  for (int i = 0; i < count; ++i) {
    const int index = list < 0 || i <= list ? i : std::max(list, i - extra);
    if (i >= given.size() || !given[i]) {
      if (index >= formals.size()) continue;
      if (!formals[index].optional) [[unlikely]]
        return BadInput(*form_, i, index, nullptr);
      inputs.emplace_back(index);
      continue;
    }
    const TensorSpec& tensor = *given[i];
    const absl::Span<const int64_t> shape = tensor.shape;
    if (index >= formals.size() || shape.size() > kMaxRank ||
        !Contains(formals[index].dtypes, static_cast<int>(tensor.dtype))) [[unlikely]] {
      return BadInput(*form_, i, index, &tensor);
    }
    Operand& input = inputs.emplace_back(index);
    input.present = true;
    input.dtype = tensor.dtype;
    input.rank = static_cast<int>(shape.size());
    CopySizes(shape, input.sizes.data());
    if (tensor.dtype != promoted && !formals[index].constant) {
      promoted = Promote(promoted, tensor.dtype);
    }
  }
  dtype_ = promoted;
  return absl::OkStatus();
}

absl::Status Signature::FinishOutputs() {
  if (overflow_) {
    return Invalid("", "the call passes the limit of ", kMaxRank, " dimensions or ", kMaxFactors,
                   " factors");
  }
  for (const Requirement& requirement : form_->requirements) {
    if (Evaluate(requirement.condition, *this) == 0) return Invalid("", requirement.message);
  }
  for (Operand& output : outputs) {
    if (!output.present) continue;
    const Formal& formal = form_->outputs[output.formal];
    if (formal.dtype) {
      const std::optional<DType> dtype = AsDType(Evaluate(*formal.dtype, *this));
      if (!dtype) return EvaluateDType(*formal.dtype, *this).status();
      output.dtype = *dtype;
    }
    double elements = 1;
    for (int64_t size : output.shape()) elements *= static_cast<double>(std::max<int64_t>(size, 1));
    // A double cannot tell the limit from a size that is saturated just past it.
    if (elements >= kMaxElements) {
      SPMD_RETURN_IF_ERROR(
          Within(Indexed("outputs", &output - outputs.data()), CheckShape(output.shape())));
    }
  }
  return absl::OkStatus();
}

FactorSet Signature::FactorsOf(GroupSet groups) const {
  FactorSet factors = 0;
  for (int factor = 0; factor < factor_count_; ++factor) {
    factors |= FactorSet{Contains(groups, groups_[factor])} << factor;
  }
  return factors;
}

void Signature::SetRagged(int factor, Packing packing) {
  ragged_ = factor;
  packing_ = packing;
  mixed_ |= Bit(factor);
}

bool Signature::IsPresent(int output_formal) const {
  return Holds(form_->outputs[output_formal].present, *this);
}

void Signature::ExtendDim(Operand& output, int factor) {
  int64_t& size = output.sizes[output.rank - 1];
  size = SizeProduct(size, sizes_[factor]);
  AddTerm(output, output.rank - 1, factor);
}

// A minor factor's cuts sit behind blocks that stand for the major ones, so those must be cut
// evenly and have known sizes.
void Signature::JoinDimension(const Operand& operand, int factor) {
  const int dim = operand.terms().back().dim;
  for (Term major : operand.terms()) {
    if (major.dim != dim) continue;
    const FactorSet both = Bit(major.factor) | Bit(factor);
    even_ |= Bit(major.factor);
    mixed_ |= both;
    if (sizes_[major.factor] <= 0 || sizes_[factor] == 0) whole_ |= both;
  }
}

}  // namespace spmd
