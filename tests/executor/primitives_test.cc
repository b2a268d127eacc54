#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "tests/executor/programs.h"
#include "tests/property.h"

namespace spmd {
namespace {

using enum DType;
using enum Primitive;
using testing::ElementsAre;
using testing::IsNan;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST(BufferTest, RoundsOnceToTheNearestEven) {
  EXPECT_THAT(ElementsOf(BufferOf(kFloat16, {2049, 2051, 2049 + 0x1p-30, 65519, 65520, 0x1p-25})),
              ElementsAre(2048, 2052, 2050, 65504, kInfinity, 0));
  EXPECT_THAT(ElementsOf(BufferOf(kBfloat16, {257, 257 + 0x1p-30, -259 + 0x1p-30, 1e300, NAN})),
              ElementsAre(256, 258, -258, kInfinity, IsNan()));
}

TEST(BufferTest, IntegersTruncateAndWrap) {
  EXPECT_THAT(ElementsOf(BufferOf(kInt8, {-1.9, 200, NAN})), ElementsAre(-1, -56, 0));
  EXPECT_THAT(ElementsOf(BufferOf(kBool, {0, 0.5, 256})), ElementsAre(0, 1, 1));
  Buffer wide(kInt64, 1);
  wide.SetInteger(0, INT64_MAX - 1);
  EXPECT_EQ(wide.GetInteger(0), INT64_MAX - 1);
}

TEST_P(BackendTest, MapsEveryFunctionOnRealsAndIntegers) {
  const std::vector<double> operands[] = {{7, -3, 0, 2}, {2, 2, 5, -1}, {1, 9, 4, 3}};
  for (DType dtype : {kFloat64, kInt64}) {
    Job job;
    for (const FunctionInfo& info : kFunctions) {
      Compute map = {.loops = {{4}}, .result = {.loops = {0}}};
      map.function = static_cast<Function>(&info - kFunctions);
      for (int i = 0; i < info.arity; ++i) {
        map.operands.push_back({job.Input(BufferOf(dtype, operands[i])), {0}});
      }
      job.Add(map, kFloat64);
    }
    const std::vector<Buffer> outputs = Ok(job.Run(*backend_)).devices[0].outputs;
    for (size_t f = 0; f < outputs.size(); ++f) {
      const auto function = static_cast<Function>(f);
      for (int i = 0; i < 4; ++i) {
        const double a = operands[0][i], b = operands[1][i], c = operands[2][i];
        const double expected = dtype == kInt64 && Info(function).result != FunctionInfo::kReal
                                    ? Apply(function, ToInteger(a), ToInteger(b), ToInteger(c))
                                    : Apply(function, a, b, c);
        // A GPU's logarithm may differ in its last bit, which digamma's cancellation magnifies.
        EXPECT_THAT(outputs[f].Get(i), testing::NanSensitiveDoubleNear(expected, 1e-11))
            << Info(function).name;
      }
    }
  }
}

TEST_P(BackendTest, KeepsAllBitsOfInt64) {
  Job job;
  DeviceProgram& device = job.program.devices[0];
  const ValueId large = device.NewValue(kInt64);
  device.body.push_back({Constant{large, std::vector<int64_t>{INT64_MAX - 2, 5}}});
  job.Add(Compute{kReduce, {{2}}, {{large, {0}}}}, kInt64);
  EXPECT_EQ(Last(job).GetInteger(0), INT64_MIN + 2);
}

TEST_P(BackendTest, FoldOfNothingIsTheIdentity) {
  const auto fold = [&](DType dtype, Reduce reduce) {
    Job job;
    job.Add(Compute{kReduce, {{0}}, {{job.Input(Buffer(dtype, 0)), {0}}}, {}, {}, {}, reduce},
            dtype);
    return Last(job).Get(0);
  };
  EXPECT_EQ(fold(kFloat16, Reduce::kMax), -kInfinity);
  EXPECT_EQ(fold(kInt16, Reduce::kMax), -32768);
  EXPECT_EQ(fold(kUint8, Reduce::kMax), 0);
  EXPECT_EQ(fold(kUint8, Reduce::kMin), 255);
  EXPECT_EQ(fold(kInt32, Reduce::kProd), 1);
  EXPECT_EQ(fold(kBool, Reduce::kMin), 1);
  EXPECT_EQ(fold(kBool, Reduce::kSum), 0);
}

TEST_P(BackendTest, SortsStablyWithNanLast) {
  Job job;
  const ValueId keys = job.Input(BufferOf(kFloat32, {NAN, 0.0, kInfinity, -0.0, -1, NAN}));
  job.Add(Compute{kArgsort, {{6}}, {{keys, {0}}}, {.loops = {0}}, {0}}, kInt32);
  EXPECT_THAT(ElementsOf(Last(job)), ElementsAre(4, 1, 3, 2, 0, 5));
}

TEST_P(BackendTest, TakesALengthFromTheData) {
  Job job;
  const ValueId mask = job.Input(BufferOf(kBool, {1, 0, 1, 1}));
  const ValueId count = job.Add(Compute{kReduce, {{4}}, {{mask, {0}}}}, kInt64);
  job.Add(Compute{kIota, {{.held_in = count}}, {}, {.loops = {0}}}, kInt32);
  EXPECT_THAT(ElementsOf(Last(job)), ElementsAre(0, 1, 2));
}

TEST_P(BackendTest, CopiesBlocksAndFillsTheRest) {
  Job job;
  const ValueId matrix = job.Input(BufferOf(kInt8, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  job.Add(Copy{{matrix, {2, 5}},
               {.shape = {8}},
               {{{0, 2}}, {{0, 1}, {3, 5}}},
               {{{0, 2}, {3, 7}}},
               Reduce::kMax},
          kInt8);
  EXPECT_THAT(ElementsOf(Last(job)), ElementsAre(0, 3, -128, 4, 5, 8, 9, -128));
}

// A random Compute, and its meaning found by visiting every point of its loops.
class RandomCompute {
 public:
  RandomCompute() {
    compute_.primitive = static_cast<Primitive>(Between(0, 7));
    compute_.reduce = *rc::gen::element(Reduce::kSum, Reduce::kMax, Reduce::kMin);
    compute_.function = Function::kSubtract;
    const bool has_along = compute_.primitive >= kGather;
    const bool folds = Is(kReduce) || Is(kContract) || Is(kScatter);
    const int rank = Between(0, 4);
    for (int loop = 0; loop < rank; ++loop) {
      compute_.loops.push_back(
          {rank <= 2 && loop == 0 && Between(0, 2) == 0 ? 300 : Between(0, 6)});
      const bool along = has_along && Between(0, 1) == 1;
      if (along) InsertAnywhere(compute_.along, loop);
      if (along ? !Is(kGather) : !folds || Between(0, 2) > 0) {
        InsertAnywhere(compute_.result.loops, loop);
      }
    }
    constexpr int kArity[] = {2, 0, 1, 2, 2, 2, 1, 1};
    for (int i = 0; i < kArity[static_cast<int>(compute_.primitive)]; ++i) AddOperand(i);
    job.Add(compute_, *rc::gen::element(kInt32, kInt64, kFloat32, kFloat64));
  }

  std::vector<double> Expected() const {
    std::vector<int> all(compute_.loops.size());
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::vector<double>> terms(Count(compute_.result.loops));
    for (int64_t flat = 0; flat < Count(all); ++flat) {
      const Point point = With(Point(all.size()), all, flat);
      AddTerms(point, terms[Offset(compute_.result.loops, point)]);
    }
    Buffer result(job.program.devices[0].dtypes.back(), terms.size());
    const Reduce reduce = Is(kReduce) || Is(kScatter) || Is(kScan) ? compute_.reduce : Reduce::kSum;
    for (size_t i = 0; i < terms.size(); ++i) result.Set(i, Fold(reduce, terms[i], result.dtype()));
    return ElementsOf(result);
  }

  Job job;

 private:
  using Point = std::vector<int64_t>;

  static void InsertAnywhere(std::vector<int>& loops, int loop) {
    loops.insert(loops.begin() + Between(0, loops.size()), loop);
  }

  static double Fold(Reduce reduce, const std::vector<double>& terms, DType dtype) {
    if (reduce == Reduce::kSum) return std::accumulate(terms.begin(), terms.end(), 0.0);
    const bool max = reduce == Reduce::kMax;
    if (terms.empty() && dtype == kInt32) return max ? INT32_MIN : INT32_MAX;
    if (terms.empty()) return max ? -kInfinity : kInfinity;
    return max ? std::ranges::max(terms) : std::ranges::min(terms);
  }

  bool Is(Primitive primitive) const { return compute_.primitive == primitive; }

  void AddOperand(int position) {
    std::vector<int> loops;
    for (int loop = 0; loop < compute_.loops.size(); ++loop) {
      if (std::ranges::contains(compute_.along, loop) && (position > 0 || Is(kScatter))) continue;
      if (Between(0, 3) > 0) InsertAnywhere(loops, loop);
      if (compute_.loops[loop].size < 4 && Between(0, 9) == 0) InsertAnywhere(loops, loop);
    }
    const bool is_index = position == 1 && (Is(kGather) || Is(kScatter));
    Buffer buffer(is_index ? kInt32 : static_cast<DType>(Between(0, kDTypeCount - 1)),
                  Count(loops));
    const int64_t seed = Between(0, 1000);
    for (int64_t i = 0; i < buffer.size(); ++i) {
      const int64_t choices = is_index ? Count(compute_.along) + 1 : 9;
      buffer.SetInteger(i, ToInteger(Uniform(seed, i) * choices) - 1);
    }
    compute_.operands.push_back({job.Input(buffer), loops});
  }

  int64_t Count(const std::vector<int>& loops) const {
    int64_t count = 1;
    for (int loop : loops) count *= compute_.loops[loop].size;
    return count;
  }

  int64_t Offset(const std::vector<int>& loops, const Point& point) const {
    int64_t offset = 0;
    for (int loop : loops) offset = offset * compute_.loops[loop].size + point[loop];
    return offset;
  }

  Point With(Point point, const std::vector<int>& loops, int64_t offset) const {
    for (int i = std::ssize(loops) - 1; i >= 0; --i) {
      point[loops[i]] = offset % compute_.loops[loops[i]].size;
      offset /= compute_.loops[loops[i]].size;
    }
    return point;
  }

  double At(int operand, const Point& point) const {
    return job.inputs[0][operand].Get(Offset(compute_.operands[operand].loops, point));
  }

  void AddTerms(const Point& point, std::vector<double>& terms) const {
    const int64_t along = Offset(compute_.along, point);
    const auto row = [&](int64_t i) { return At(0, With(point, compute_.along, i)); };
    if (Is(kMap)) terms.push_back(At(0, point) - At(1, point));
    if (Is(kIota)) terms.push_back(Offset(compute_.result.loops, point));
    if (Is(kReduce)) terms.push_back(At(0, point));
    if (Is(kContract)) terms.push_back(At(0, point) * At(1, point));
    if ((Is(kGather) || Is(kScatter)) && At(1, point) == along) terms.push_back(At(0, point));
    if (Is(kScan)) {
      for (int64_t i = 0; i <= along; ++i) terms.push_back(row(i));
    }
    if (Is(kArgsort)) {
      std::multimap<double, int64_t> sorted;
      for (int64_t i = 0; i < Count(compute_.along); ++i) sorted.emplace(row(i), i);
      terms.push_back(std::next(sorted.begin(), along)->second);
    }
  }

  Compute compute_;
};

TEST_P(BackendTest, PrimitivesMeanWhatTheirLoopsSay) {
  CheckProperty(500, [&] {
    const RandomCompute random;
    RC_ASSERT(ElementsOf(Last(random.job)) == random.Expected());
  });
}

TEST_P(BackendTest, MultipliesBatchesOfMatrices) {
  constexpr int kBatch = 2, kM = 5, kN = 7, kK = 3;
  Buffer left(kFloat16, kBatch * kM * kK), right(kFloat32, kK * kBatch * kN);
  for (int i = 0; i < left.size(); ++i) left.Set(i, i * 0.5);
  for (int i = 0; i < right.size(); ++i) right.Set(i, i % 11 - 4);
  Job job;
  job.Add(Compute{kContract,
                  {{kBatch}, {kM}, {kN}, {kK}},
                  {{job.Input(left), {0, 1, 3}}, {job.Input(right), {3, 0, 2}}},
                  {.loops = {2, 0, 1}}},
          kFloat32);
  const Buffer product = Last(job);
  for (int i = 0; i < kN * kBatch * kM; ++i) {
    const int n = i / (kBatch * kM), b = i / kM % kBatch, m = i % kM;
    double sum = 0;
    for (int k = 0; k < kK; ++k) {
      sum += left.Get((b * kM + m) * kK + k) * right.Get((k * kBatch + b) * kN + n);
    }
    EXPECT_EQ(product.Get(i), sum);
  }
}

}  // namespace
}  // namespace spmd
