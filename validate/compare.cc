#include "spmd/validate/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "spmd/region.h"
#include "spmd/text.h"
#include "spmd/validate/shards.h"

namespace spmd {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A few roundings for the half types, which kernels round to once; hundreds for the working types.
double RelativeError(DType dtype) {
  switch (dtype) {
    case DType::kBfloat16:
      return 0x1p-5;
    case DType::kFloat16:
      return 0x1p-8;
    case DType::kFloat32:
      return 0x1p-15;
    case DType::kFloat64:
      return 0x1p-40;
    default:
      return 0;
  }
}

Shape Unflatten(int64_t index, const Shape& shape) {
  Shape element(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; index /= shape[dim]) element[dim] = index % shape[dim];
  return element;
}

class Comparison {
 public:
  Comparison(absl::string_view name, const Buffer& reference, const TensorSpec& tensor,
             const Mesh& mesh, const std::vector<Buffer>& shards, const Tolerance& tolerance,
             Verdict& verdict)
      : name_(name),
        reference_(reference),
        tensor_(tensor),
        mesh_(mesh),
        shards_(shards),
        tolerance_(tolerance),
        verdict_(verdict),
        scale_(std::max(ScaleOf(reference, tolerance.has_masks), tolerance.hidden_terms)) {}

  void Run() {
    for (int64_t position = 0; position < mesh_.size(); ++position) {
      if (!Fits(position)) return;
    }
    const Layout& layout = tensor_.layout;
    AxisParts used = PartsOf(layout.all_cuts());
    used.insert(used.end(), layout.partial().begin(), layout.partial().end());
    const std::vector<int64_t> originals = mesh_.Group(0, used);
    for (int64_t position : originals) {
      if (mesh_.IndexInGroup(position, layout.partial()) == 0) CheckTerms(position);
    }
    for (int64_t position = 0; position < mesh_.size(); ++position) {
      CheckReplica(position, originals[mesh_.IndexInGroup(position, used)]);
    }
  }

 private:
  bool Fits(int64_t position) {
    const Buffer& shard = shards_[position];
    const Shape shape = LocalShape(tensor_.shape, tensor_.layout, mesh_, position);
    if (shard.size() == Elements(shape) && shard.dtype() == tensor_.dtype) return true;
    verdict_.max_error = kInfinity;
    verdict_.Fail(absl::StrCat(name_, " has ", shard.size(), " elements of ", Name(shard.dtype()),
                               " on device ", mesh_.DeviceAt(position), ", where its layout needs ",
                               ToText(shape), " of ", Name(tensor_.dtype)));
    return false;
  }

  // Reduces the terms of the group that `position` starts, and compares them with the reference.
  void CheckTerms(int64_t position) {
    const std::vector<int64_t> group = mesh_.Group(position, tensor_.layout.partial());
    const std::vector<int64_t> indices = HeldIndices(tensor_, mesh_, position);
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      const Value got = IsFloat(tensor_.dtype) ? FoldFloats(group, i) : FoldIntegers(group, i);
      const Value expected = Read(reference_, indices[i]);
      // Terms of both signs, each times an infinite factor, add up to NaN.
      const bool overflowed = group.size() > 1 && IsAdditive(tensor_.layout.reduce()) &&
                              std::isinf(expected.number) && std::isnan(got.number);
      if (overflowed || Matches(got, expected) || !verdict_.ok()) continue;
      const std::string how =
          group.size() == 1 ? ""
                            : absl::StrCat(", after the ", Name(tensor_.layout.reduce()), " over ",
                                           ToText(tensor_.layout.partial(), mesh_), ",");
      Report(position, indices[i], got, expected, how, "one device alone computes");
    }
  }

  void CheckReplica(int64_t position, int64_t original) {
    if (position == original || shards_[position] == shards_[original]) return;
    const std::vector<int64_t> indices = HeldIndices(tensor_, mesh_, position);
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      const Value got = Read(shards_[position], i);
      const Value expected = Read(shards_[original], i);
      if (Matches(got, expected) || !verdict_.ok()) continue;
      Report(position, indices[i], got, expected, "",
             absl::StrCat("its replica on device ", mesh_.DeviceAt(original), " holds"));
    }
  }

  struct Value {
    double number = 0;
    int64_t integer = 0;  // exact, where the dtype is not a float
    double terms = 0;     // the size of what was added up
  };

  static Value Read(const Buffer& values, int64_t index) {
    const double number = values.Get(index);
    return {number, values.GetInteger(index), std::abs(number)};
  }

  Value FoldFloats(const std::vector<int64_t>& group, int64_t index) const {
    const Reduce reduce = tensor_.layout.reduce();
    const double weight = reduce == Reduce::kAvg ? 1.0 / static_cast<double>(group.size()) : 1.0;
    double folded = shards_[group[0]].Get(index);
    double terms = std::abs(folded);
    for (size_t member = 1; member < group.size(); ++member) {
      const double term = shards_[group[member]].Get(index);
      folded = Apply(Folding(reduce), folded, term, 0.0);
      terms += std::abs(term);
    }
    if (reduce == Reduce::kAvg) folded /= static_cast<double>(group.size());
    return {folded, 0, IsAdditive(reduce) ? terms * weight : 0};
  }

  Value FoldIntegers(const std::vector<int64_t>& group, int64_t index) {
    int64_t folded = shards_[group[0]].GetInteger(index);
    for (size_t member = 1; member < group.size(); ++member) {
      folded = Apply(Folding(tensor_.layout.reduce()), folded,
                     shards_[group[member]].GetInteger(index), int64_t{0});
    }
    if (tensor_.dtype == DType::kBool) return {static_cast<double>(folded), folded};
    wrapped_.SetInteger(0, folded);
    return Read(wrapped_, 0);
  }

  bool Matches(const Value& got, const Value& expected) {
    const bool same = IsFloat(tensor_.dtype)
                          ? got.number == expected.number ||
                                (std::isnan(got.number) && std::isnan(expected.number))
                          : got.integer == expected.integer;
    if (same) return true;
    double error = std::abs(got.number - expected.number);
    if (std::isnan(error)) error = kInfinity;
    verdict_.max_error = std::max(verdict_.max_error, error);
    const double size = std::max({scale_, got.terms, std::abs(expected.number)});
    return IsFloat(tensor_.dtype) && error < kInfinity &&
           error <= tolerance_.relative * size + tolerance_.absolute;
  }

  void Report(int64_t position, int64_t index, const Value& got, const Value& expected,
              absl::string_view how, absl::string_view source) {
    const Mismatch& at = verdict_.mismatch.emplace(
        Mismatch{std::string(name_), mesh_.DeviceAt(position), Unflatten(index, tensor_.shape),
                 got.number, expected.number});
    verdict_.Fail(absl::StrFormat("element %s of %s on device %d%s is %.9g, but %s %.9g",
                                  ToText(at.element), name_, at.device, how, at.got, source,
                                  at.expected));
  }

  absl::string_view name_;
  const Buffer& reference_;
  const TensorSpec& tensor_;
  const Mesh& mesh_;
  const std::vector<Buffer>& shards_;
  const Tolerance& tolerance_;
  Verdict& verdict_;
  double scale_;
  Buffer wrapped_{tensor_.dtype, 1};  // brings a folded integer back into its dtype's range
};

}  // namespace

double ScaleOf(const Buffer& values, bool has_masks) {
  const double floor = has_masks ? -8192 : -kInfinity;
  double largest = 0;
  for (int64_t i = 0; i < values.size(); ++i) {
    if (const double value = values.Get(i); value > floor && value < kInfinity) {
      largest = std::max(largest, std::abs(value));
    }
  }
  return largest;
}

void Tolerance::Admit(DType dtype) {
  relative = std::max(relative, RelativeError(dtype));
  absolute = std::max(absolute, RelativeError(WorkingType(dtype)));
}

void Compare(absl::string_view name, const Buffer& reference, const TensorSpec& tensor,
             const Mesh& mesh, const std::vector<Buffer>& shards, const Tolerance& tolerance,
             Verdict& verdict) {
  Comparison(name, reference, tensor, mesh, shards, tolerance, verdict).Run();
}

}  // namespace spmd
