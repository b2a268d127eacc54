#include "spmd/executor/compute.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"

#include "spmd/error.h"

namespace spmd::executor {
namespace {

// Below this many multiplications for each matrix, a plain fold beats laying the matrices out.
constexpr int64_t kSmallestMatrixProduct = 64;

using LoopIds = absl::Span<const int>;
using LoopList = absl::InlinedVector<int, 8>;

struct Operand {
  View view;
  LoopIds loops;
};

LoopList Without(LoopIds loops, LoopIds dropped) {
  LoopList kept;
  for (int loop : loops) {
    if (!std::ranges::contains(dropped, loop)) kept.push_back(loop);
  }
  return kept;
}

LoopList Joined(std::initializer_list<LoopIds> lists) {
  LoopList joined;
  for (LoopIds list : lists) joined.insert(joined.end(), list.begin(), list.end());
  return joined;
}

absl::StatusOr<int64_t> Resolve(Kernels& kernels, const Extent& extent,
                                absl::Span<const Storage> values) {
  if (extent.held_in == kNoValue) return extent.size;
  const View holder = values[extent.held_in].view();
  if (holder.size != 1) {
    return Invalid("", "a loop's length is held in ", holder.size, " elements, not in one");
  }
  SPMD_ASSIGN_OR_RETURN(const Buffer host, Download(kernels, holder));
  if (host.GetInteger(0) < 0) return Invalid("", "a loop's length is ", host.GetInteger(0));
  return host.GetInteger(0);
}

// One instruction, with the lengths of its loops known.
class Computation {
 public:
  Computation(Kernels& kernels, const Compute& compute, DType dtype)
      : kernels_(kernels), compute_(compute), dtype_(dtype), fold_(FoldOf(compute.reduce, dtype)) {}

  absl::Status Bind(absl::Span<const Storage> values) {
    int64_t iterations = 1;
    int long_loops = 0;
    for (const Extent& extent : compute_.loops) {
      SPMD_ASSIGN_OR_RETURN(const int64_t size, Resolve(kernels_, extent, values));
      if (!std::ranges::contains(compute_.result.loops, sizes_.size()))
        folded_.push_back(sizes_.size());
      sizes_.push_back(size);
      iterations = SizeProduct(iterations, std::max<int64_t>(size, 1));
      long_loops += size > 1;
    }
    if (iterations > kMaxElements || long_loops > kMaxLoops) {
      return Invalid("", "too large to run: the limits are 2^54 iterations and ", kMaxLoops,
                     " loops longer than 1");
    }
    for (const Access& access : compute_.operands) {
      const View view = values[access.value].view();
      if (view.size != Count(access.loops)) {
        return Invalid("", "operand ", operands_.size(), " has ", view.size,
                       " elements, but its loops span ", Count(access.loops));
      }
      operands_.push_back({view, access.loops});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Storage> Run() {
    if (Count(compute_.result.loops) == 0) return Storage::Poisoned(kernels_, dtype_, 0);
    switch (compute_.primitive) {
      case Primitive::kMap:
        return Launch(Nest::kMap, compute_.function,
                      AnyFloat() || Info(compute_.function).result == FunctionInfo::kReal);
      case Primitive::kIota:
        return Launch(Nest::kIota, Function::kCopy, false);
      case Primitive::kReduce:
        return Launch(Nest::kReduce, fold_, FoldsReals());
      case Primitive::kContract:
        return Contract();
      case Primitive::kGather:
        return Launch(Nest::kGather, Function::kCopy, IsFloat(operands_[0].view.dtype));
      case Primitive::kScatter:
        return Scatter();
      case Primitive::kScan:
        return Scan();
      case Primitive::kArgsort:
        return Argsort();
    }
    return Invalid("", "unknown primitive");
  }

 private:
  int64_t Count(LoopIds loops) const {
    int64_t count = 1;
    for (int loop : loops) count = SizeProduct(count, sizes_[loop]);
    return count;
  }

  bool AnyFloat() const {
    return std::ranges::any_of(operands_, [](const Operand& o) { return IsFloat(o.view.dtype); });
  }
  bool FoldsReals() const { return IsFloat(operands_[0].view.dtype) || IsFloat(dtype_); }
  static DType Wide(bool real) { return real ? DType::kFloat64 : DType::kInt64; }

  int64_t Stride(LoopIds dimensions, int loop) const {
    int64_t stride = 0;
    for (int dimension : dimensions) stride = stride * sizes_[dimension] + (dimension == loop);
    return stride;
  }

  void Describe(const Operand& result, absl::Span<const Operand> operands, LoopIds outer,
                LoopIds folded, LoopIds along, Nest& nest) const {
    nest.result = result.view;
    for (const Operand& operand : operands) nest.operands[nest.arity++] = operand.view;
    const auto append = [&](LoopIds ids, Loops& loops) {
      for (int id : ids) {
        if (sizes_[id] == 1) continue;
        Loop loop = {sizes_[id], {Stride(result.loops, id), {}}};
        for (int i = 0; i < nest.arity; ++i)
          loop.stride.operands[i] = Stride(operands[i].loops, id);
        loops.Append(loop);
      }
    };
    append(outer, nest.outer);
    append(folded, nest.folded);
    append(along, nest.along);
  }

  // `from` as a new dense array of `dtype` over `loops`.
  absl::StatusOr<Storage> Rearranged(const Operand& from, DType dtype, LoopIds loops) {
    SPMD_ASSIGN_OR_RETURN(Storage to, Storage::Poisoned(kernels_, dtype, Count(loops)));
    Nest nest;
    nest.real = IsFloat(from.view.dtype);
    Describe({to.view(), loops}, {&from, 1}, loops, {}, {}, nest);
    SPMD_RETURN_IF_ERROR(kernels_.Run(nest));
    return to;
  }

  absl::StatusOr<Storage> AsResult(const Storage& dense, LoopIds loops) {
    return Rearranged({dense.view(), loops}, dtype_, compute_.result.loops);
  }

  absl::Status RunInto(const Storage& result, Nest::Kind kind, Function function, bool real) {
    Nest nest;
    nest.kind = kind;
    nest.function = function;
    nest.real = real;
    Describe({result.view(), compute_.result.loops}, operands_,
             Without(compute_.result.loops, compute_.along), Without(folded_, compute_.along),
             compute_.along, nest);
    if (kind != Nest::kGather && kind != Nest::kScatter) return kernels_.Run(nest);

    SPMD_ASSIGN_OR_RETURN(const Storage stray,
                          Storage::Filled(kernels_, DType::kInt64, 1, Reduce::kMax));
    nest.stray_index = stray.data<int64_t>();
    SPMD_RETURN_IF_ERROR(kernels_.Run(nest));
    SPMD_ASSIGN_OR_RETURN(const Buffer index, Download(kernels_, stray.view()));
    if (index.GetInteger(0) < 0) return absl::OkStatus();
    return absl::OutOfRangeError(absl::StrCat("index ", index.GetInteger(0), " is past the end of ",
                                              nest.along.count(), " elements"));
  }

  absl::StatusOr<Storage> Launch(Nest::Kind kind, Function function, bool real) {
    SPMD_ASSIGN_OR_RETURN(Storage result,
                          Storage::Poisoned(kernels_, dtype_, Count(compute_.result.loops)));
    SPMD_RETURN_IF_ERROR(RunInto(result, kind, function, real));
    return result;
  }

  absl::StatusOr<Storage> Contract() {
    LoopList batch, rows, columns;
    for (int loop : compute_.result.loops) {
      const bool left = std::ranges::contains(operands_[0].loops, loop);
      const bool right = std::ranges::contains(operands_[1].loops, loop);
      (left == right ? batch : left ? rows : columns).push_back(loop);
    }
    MatrixProduct product = {Count(batch), Count(rows), Count(columns), Count(folded_)};
    const bool real = AnyFloat() || IsFloat(dtype_);
    if (!real || product.m * product.n * product.k < kSmallestMatrixProduct) {
      return Launch(Nest::kContract, Function::kAdd, real);
    }
    SPMD_ASSIGN_OR_RETURN(const Storage left, Rearranged(operands_[0], DType::kFloat64,
                                                         Joined({batch, rows, folded_})));
    SPMD_ASSIGN_OR_RETURN(const Storage right, Rearranged(operands_[1], DType::kFloat64,
                                                          Joined({batch, columns, folded_})));
    const LoopList loops = Joined({batch, rows, columns});
    SPMD_ASSIGN_OR_RETURN(const Storage sums,
                          Storage::Poisoned(kernels_, DType::kFloat64, Count(loops)));
    product.left = left.data<double>();
    product.right = right.data<double>();
    product.result = sums.data<double>();
    SPMD_RETURN_IF_ERROR(kernels_.Run(product));
    return AsResult(sums, loops);
  }

  // Totals are kept wide and rounded once. They start as the identity of the result's own dtype.
  absl::StatusOr<Storage> Scatter() {
    SPMD_ASSIGN_OR_RETURN(
        Storage totals,
        Storage::Filled(kernels_, dtype_, Count(compute_.result.loops), compute_.reduce));
    SPMD_ASSIGN_OR_RETURN(totals, Storage::Converted(kernels_, totals.view(), Wide(FoldsReals())));
    SPMD_RETURN_IF_ERROR(RunInto(totals, Nest::kScatter, fold_, FoldsReals()));
    return Storage::Converted(kernels_, totals.view(), dtype_);
  }

  LoopList AlongLast() const {
    return Joined({Without(compute_.result.loops, compute_.along), compute_.along});
  }

  Rows AsRows(const Storage& dense) const { return {dense.view(), Count(compute_.along)}; }

  absl::StatusOr<Storage> Scan() {
    const LoopList loops = AlongLast();
    SPMD_ASSIGN_OR_RETURN(const Storage dense, Rearranged(operands_[0], Wide(FoldsReals()), loops));
    SPMD_RETURN_IF_ERROR(kernels_.Scan(AsRows(dense), fold_));
    return AsResult(dense, loops);
  }

  absl::StatusOr<Storage> Argsort() {
    const LoopList loops = AlongLast();
    SPMD_ASSIGN_OR_RETURN(const Storage keys, Rearranged(operands_[0], Wide(AnyFloat()), loops));
    SPMD_ASSIGN_OR_RETURN(const Storage positions,
                          Storage::Poisoned(kernels_, DType::kInt64, Count(loops)));
    SPMD_RETURN_IF_ERROR(kernels_.Argsort(AsRows(keys), positions.data<int64_t>()));
    return AsResult(positions, loops);
  }

  Kernels& kernels_;
  const Compute& compute_;
  const DType dtype_;
  const Function fold_;
  absl::InlinedVector<int64_t, 8> sizes_;
  LoopList folded_;  // the loops that the result lacks
  absl::InlinedVector<Operand, kMaxOperands> operands_;
};

}  // namespace

absl::StatusOr<Storage> RunCompute(Kernels& kernels, const Compute& compute,
                                   absl::Span<const Storage> values, DType dtype) {
  Computation computation(kernels, compute, dtype);
  SPMD_RETURN_IF_ERROR(computation.Bind(values));
  return computation.Run();
}

}  // namespace spmd::executor
