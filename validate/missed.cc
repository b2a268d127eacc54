#include "spmd/validate/missed.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

#include "spmd/error.h"
#include "spmd/rules/examples.h"
#include "spmd/rules/signature.h"
#include "spmd/text.h"
#include "spmd/validate/probe.h"

namespace spmd {
namespace {

using Kind = std::optional<Reduce>;

bool Includes(const std::vector<std::string>& all, const std::vector<std::string>& some) {
  return std::ranges::all_of(some, [&](const auto& name) { return std::ranges::count(all, name); });
}

Kind Spelled(Kind kind) { return kind ? AsNumeric(*kind) : kind; }

// Whether `needed` is `given`, or can be had from it by slicing or scaling.
bool IsFree(const Layout& given, const Layout& needed) {
  return given.is_replicated() || given == needed ||
         (given.is_partial() && needed.is_partial() && IsAdditive(given.reduce()) &&
          IsAdditive(needed.reduce()));
}

// The search on one call.
class Search {
 public:
  Search(const Signature& signature, Probe& probe, std::vector<Miss>& misses)
      : signature_(signature), call_(signature.query()), probe_(probe), misses_(misses) {
    for (const Operand& output : signature.outputs) rank_ = std::max(rank_, output.rank);
  }

  // Claims that change few inputs come first, so that those found are minimal.
  void Run() {
    const int most = call_.inputs.size() <= 5 ? 3 : 2;
    for (Reduce reduce : kFloatReductions) {
      Operands inputs = call_.inputs;
      for (int count = 1; count <= most; ++count) Vary(inputs, 0, count, reduce);
      for (size_t slot = 0; slot < inputs.size(); ++slot) {
        if (CanBePartial(slot, reduce)) MakePartial(*inputs[slot], reduce);
      }
      Try(inputs);
    }
    TryEqualDimensions();
    TryOutputs();
  }

 private:
  bool CanBeCut(size_t slot, int dim) const {
    const std::optional<TensorSpec>& input = call_.inputs[slot];
    return input && dim >= 0 && dim < input->rank() && input->shape[dim] >= 4 &&
           input->shape[dim] % 2 == 0;
  }

  // Test values are small, so they cannot show that integers wrap, nor that the terms of a sum or
  // product overflow a narrower output. Such claims are not tried.
  bool CanBePartial(size_t slot, Reduce reduce) const {
    if (!call_.inputs[slot]) return false;
    const DType dtype = call_.inputs[slot]->dtype;
    if (reduce == Reduce::kMax || reduce == Reduce::kMin) {
      return IsFloat(dtype) || dtype == DType::kBool;
    }
    const auto is_float = [](const Operand& output) {
      return output.present && IsFloat(output.dtype);
    };
    return IsFloat(dtype) && std::ranges::any_of(signature_.outputs, is_float) &&
           std::ranges::all_of(signature_.outputs, [&](const Operand& output) {
             return !output.present || !IsFloat(output.dtype) ||
                    Promote(dtype, output.dtype) == output.dtype;
           });
  }

  void MakePartial(TensorSpec& input, Reduce reduce) const {
    input.layout.AddPartial(mesh_.Axis(0), ReduceOn(input.dtype, reduce));
  }
  void Halve(TensorSpec& input, int dim) const { input.layout.AddCut(dim, Cut::By(mesh_.Axis(0))); }

  // Tries every way to change `count` more inputs from `first` on. Cuts go with sums, since a cut
  // contraction needs its addends partial.
  void Vary(Operands& inputs, size_t first, int count, Reduce reduce) {
    if (count == 0) return Try(inputs);
    for (size_t slot = first; slot < inputs.size(); ++slot) {
      for (int dim = -1; inputs[slot] && dim < inputs[slot]->rank(); ++dim) {
        if (dim < 0 ? !CanBePartial(slot, reduce)
                    : reduce != Reduce::kSum || !CanBeCut(slot, dim)) {
          continue;
        }
        dim < 0 ? MakePartial(*inputs[slot], reduce) : Halve(*inputs[slot], dim);
        Vary(inputs, slot + 1, count - 1, reduce);
        inputs[slot]->layout.Clear();
      }
    }
  }

  // For ops of many inputs: a dimension, and those of its size at its place in the others, counted
  // from either end.
  void TryEqualDimensions() {
    for (size_t seed = 0; seed < call_.inputs.size(); ++seed) {
      for (int dim = 0; dim < signature_.inputs[seed].rank; ++dim) {
        for (const bool from_end : {false, true}) {
          if (CanBeCut(seed, dim)) Try(CutLike(*call_.inputs[seed], dim, from_end));
        }
      }
    }
  }

  Operands CutLike(const TensorSpec& seed, int dim, bool from_end) const {
    Operands inputs = call_.inputs;
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      const int own = dim + (from_end ? signature_.inputs[slot].rank - seed.rank() : 0);
      if (CanBeCut(slot, own) && inputs[slot]->shape[own] == seed.shape[dim]) {
        Halve(*inputs[slot], own);
      }
    }
    return inputs;
  }

  // Outputs that can be cut although the inputs are whole: less work, if no fewer bytes.
  void TryOutputs() {
    for (int dim = 0; dim < rank_; ++dim) {
      std::optional<Operands> outputs = probe_.Outputs(call_.inputs, dim, mesh_);
      if (!outputs) continue;
      const Query wanted{call_.op, Direction::kBackward, call_.attrs, call_.inputs, *outputs};
      Miss miss{std::nullopt, Changed(*outputs, signature_.outputs, signature_.form().outputs)};
      if (!Infer(wanted, answer_).ok() || answer_.outputs == *outputs || IsKnown(miss)) continue;
      Record(std::move(miss), call_.inputs, *std::move(outputs));
    }
  }

  void Try(const Operands& inputs) {
    Miss miss{KindOf(inputs), Changed(inputs, signature_.inputs, signature_.form().inputs)};
    if (IsKnown(miss) || IsClaimed(inputs)) return;
    std::optional<Operands> outputs = probe_.Outputs(inputs, std::nullopt, mesh_);
    for (int dim = 0; !miss.kind && !outputs && dim < rank_; ++dim) {
      outputs = probe_.Outputs(inputs, dim, mesh_);
    }
    if (outputs && (!miss.kind || HoldsOnThreeDevices(inputs))) {
      Record(std::move(miss), inputs, *std::move(outputs));
    }
  }

  // Two signs cancel, where three do not.
  bool HoldsOnThreeDevices(Operands inputs) {
    const Mesh three = LineOf(3);
    for (std::optional<TensorSpec>& input : inputs) {
      if (input && input->layout.is_partial()) {
        input->layout.SetPartial({three.Axis(0)}, input->layout.reduce());
      }
    }
    return probe_.Outputs(inputs, std::nullopt, three).has_value();
  }

  bool IsClaimed(const Operands& inputs) {
    if (!Infer({call_.op, Direction::kForward, call_.attrs, inputs}, answer_).ok()) return false;
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (inputs[slot] && !IsFree(inputs[slot]->layout, answer_.inputs[slot]->layout)) return false;
    }
    return answer_.bytes == 0;
  }

  // An average passes wherever a sum does.
  bool IsKnown(const Miss& miss) const {
    return std::ranges::any_of(misses_, [&](const Miss& known) {
      return (known.kind == miss.kind ||
              (known.kind == Reduce::kSum && miss.kind == Reduce::kAvg)) &&
             Includes(miss.operands, known.operands);
    });
  }

  static Kind KindOf(const Operands& inputs) {
    Kind kind;
    for (const std::optional<TensorSpec>& input : inputs) {
      if (input && input->layout.is_cut()) return std::nullopt;
      if (input && input->layout.is_partial()) kind = input->layout.reduce();
    }
    return Spelled(kind);
  }

  static std::vector<std::string> Changed(const Operands& tensors,
                                          absl::Span<const Operand> operands,
                                          const std::vector<Formal>& formals) {
    std::vector<std::string> names;
    for (size_t slot = 0; slot < tensors.size(); ++slot) {
      if (!tensors[slot] || tensors[slot]->layout.is_replicated()) continue;
      const std::string& name = formals[operands[slot].formal].name;
      if (names.empty() || names.back() != name) names.push_back(name);
    }
    return names;
  }

  void Record(Miss miss, const Operands& inputs, Operands outputs) {
    miss.request = {mesh_, {call_.op, Direction::kForward, call_.attrs, inputs}};
    miss.claim = {inputs, std::move(outputs)};
    misses_.push_back(std::move(miss));
  }

  const Signature& signature_;
  const Query& call_;
  Probe& probe_;
  std::vector<Miss>& misses_;
  const Mesh mesh_ = LineOf(2);
  int rank_ = 0;  // the highest among the outputs
  Decision answer_;
};

}  // namespace

std::string Miss::Key() const {
  return absl::StrCat(kind ? Name(*kind) : "cut", " of ", absl::StrJoin(operands, ", "));
}

bool Miss::IsStatedBy(const KnownMiss& known) const {
  return std::ranges::contains(known.kinds, kind, Spelled) && Includes(known.operands, operands);
}

absl::StatusOr<std::vector<Miss>> FindMisses(const Op& op, Backend& backend) {
  SPMD_ASSIGN_OR_RETURN(const std::vector<Query> examples, ExampleCalls(op));
  std::vector<Miss> misses;
  for (const Query& example : examples) {
    Query call = WithRoomySizes(example, 0);
    while (!call.inputs.empty() && !call.inputs.back()) call.inputs.pop_back();
    SPMD_ASSIGN_OR_RETURN(Probe probe, Probe::Make(call, backend));
    Signature signature;
    SPMD_RETURN_IF_ERROR(signature.Bind(call));
    if (probe.OutputsVary()) Search(signature, probe, misses).Run();
  }
  return misses;
}

}  // namespace spmd
