#include <algorithm>
#include <cmath>

#include "spmd/executor/cpu/kernels.h"
#include "spmd/executor/interpreter.h"
#include "tests/executor/programs.h"
#include "tests/property.h"

namespace spmd {

namespace {

using enum CollectiveKind;
using enum DType;

// Devices in a random order, cut into groups that each run one collective of a random kind. Every
// operand is a matrix, and a message is a random set of its columns.
class RandomCollectives {
 public:
  explicit RandomCollectives(int devices) : job(devices), expected(devices), bytes(devices) {
    std::vector<int> order;
    for (int i = 0; i < devices; ++i) order.insert(order.begin() + Between(0, i), i);
    while (!order.empty()) {
      const auto end = order.begin() + Between(1, order.size());
      AddGroup({order.begin(), end});
      order.erase(order.begin(), end);
    }
  }

  Job job;
  std::vector<Buffer> expected;
  std::vector<double> bytes;

 private:
  static constexpr int64_t kRows = 2;
  static constexpr int64_t kColumns = 7;
  static constexpr int64_t kEvery = (1 << kColumns) - 1;

  // Columns of the operand, as the bits of a mask.
  static std::vector<int64_t> Picked(int64_t mask) {
    std::vector<int64_t> columns;
    for (int64_t column = 0; column < kColumns; ++column) {
      if ((mask >> column) % 2 == 1) columns.push_back(column);
    }
    return columns;
  }

  static Region RegionOf(const std::vector<int64_t>& columns) {
    Region region = {{{0, kRows}}, {}};
    for (int64_t column : columns) {
      if (region[1].empty() || region[1].back().end < column) region[1].push_back({column, column});
      ++region[1].back().end;
    }
    return region;
  }

  static Reduce RandomReduce(DType dtype) {
    if (dtype == kBool) return *rc::gen::element(Reduce::kSum, Reduce::kAny, Reduce::kAll);
    const auto reduce = static_cast<Reduce>(Between(0, static_cast<int>(Reduce::kProd)));
    return reduce == Reduce::kAvg && !IsFloat(dtype) ? Reduce::kSum : reduce;
  }

  void AddGroup(const std::vector<int>& group) {
    dtype_ = static_cast<DType>(Between(0, kDTypeCount - 1));
    Collective common = {static_cast<CollectiveKind>(Between(0, 5)), RandomReduce(dtype_), group};
    common.operand.shape = {kRows, kColumns};
    common.padded_count = kRows * kColumns + Between(0, 2);
    std::vector<Collective> members(group.size(), common);
    for (size_t i = 0; i < group.size(); ++i) {
      Buffer operand(dtype_, kRows * kColumns);
      const int64_t seed = Between(0, 1000);
      for (int64_t j = 0; j < operand.size(); ++j) {
        const int64_t draw = ToInteger(Uniform(seed, j) * 4);
        operand.SetInteger(j, IsFloat(dtype_) || dtype_ == kBool ? draw - 1 : draw * 37 - 30);
      }
      members[i].operand.value = job.Input(operand, group[i]);
    }
    for (size_t to = 0; to < group.size(); ++to) {
      common.kind >= kReduceScatter ? AddReduction(members, to) : AddDelivery(members, to);
    }
    for (size_t i = 0; i < group.size(); ++i) job.Add(members[i], dtype_, group[i], "label");
  }

  void AddReduction(std::vector<Collective>& members, size_t to) {
    Collective& self = members[to];
    const double n = members.size();
    const std::vector<int64_t> columns =
        Picked(self.kind == kAllReduce ? kEvery : Between(0, kEvery));
    self.result.shape = {kRows, static_cast<int64_t>(columns.size())};
    for (Collective& member : members) {
      if (self.kind == kReduceScatter) member.sends.emplace_back(RegionOf(columns));
    }
    Buffer& result = expected[self.group[to]] = Buffer(dtype_, Elements(self.result.shape));
    for (int64_t i = 0; i < result.size(); ++i) {
      const int64_t source = i / columns.size() * kColumns + columns[i % columns.size()];
      int64_t total = job.inputs[self.group[0]][0].GetInteger(source);
      for (size_t from = 1; from < members.size(); ++from) {
        total = Apply(executor::FoldOf(self.reduce, dtype_), total,
                      job.inputs[self.group[from]][0].GetInteger(source), 0);
      }
      self.reduce == Reduce::kAvg ? result.Set(i, total / n) : result.SetInteger(i, total);
    }
    bytes[self.group[to]] = (self.kind == kAllReduce ? 2 * (n - 1) / n : n - 1) * result.bytes();
  }

  // The messages land side by side.
  void AddDelivery(std::vector<Collective>& members, size_t to) {
    Collective& self = members[to];
    std::vector<double> rows[kRows];
    for (size_t from = 0; from < members.size(); ++from) {
      const bool silent = self.kind == kPermute ? to != (from + 1) % members.size()
                                                : self.kind != kAllGather && Between(0, 3) == 0;
      const auto columns = Picked(silent                    ? 0
                                  : self.kind == kAllGather ? kEvery
                                                            : Between(0, kEvery));
      const int64_t begin = rows[0].size(), end = begin + columns.size();
      if (self.kind != kAllGather) {
        members[from].sends.push_back(silent ? std::optional<Region>() : RegionOf(columns));
      }
      self.receives.push_back(silent ? std::optional<Region>()
                                     : Region{{{0, kRows}}, {{begin, end}}});
      for (int64_t row = 0; row < kRows; ++row) {
        for (int64_t column : columns) {
          rows[row].push_back(job.inputs[self.group[from]][0].Get(row * kColumns + column));
        }
      }
      if (from != to) bytes[self.group[to]] += kRows * (end - begin) * ItemBytes(dtype_);
    }
    self.result.shape = {kRows, static_cast<int64_t>(rows[0].size())};
    rows[0].insert(rows[0].end(), rows[1].begin(), rows[1].end());
    expected[self.group[to]] = BufferOf(dtype_, rows[0]);
  }

  DType dtype_ = kFloat32;
};

TEST_P(BackendTest, CollectivesMoveAndReduceEveryDtype) {
  CheckProperty(200, [&] {
    const RandomCollectives random(Between(1, 8));
    const RunResult result = Ok(random.job.Run(*backend_));
    for (size_t device = 0; device < random.expected.size(); ++device) {
      const DeviceResult& got = result.devices[device];
      RC_ASSERT(ElementsOf(got.outputs[0]) == ElementsOf(random.expected[device]));
      RC_ASSERT(got.collectives.size() == 1U);
      RC_ASSERT(got.collectives[0].label == "label");
      RC_ASSERT(got.collectives[0].bytes == random.bytes[device]);
    }
  });
}

TEST_P(BackendTest, WhatNoMessageCoversStaysPoisoned) {
  for (DType dtype : {kBfloat16, kInt8, kBool}) {
    Job job;
    const Region first = {{{0, 1}}};
    job.Add(Collective{kExchange,
                       {},
                       {0},
                       {job.Input(BufferOf(dtype, {1})), {1}},
                       {.shape = {2}},
                       {first},
                       {first}},
            dtype);
    EXPECT_THAT(ElementsOf(Last(job)),
                testing::ElementsAre(1, testing::NanSensitiveDoubleEq(IsFloat(dtype) ? NAN : 90)));
  }
}

TEST_P(BackendTest, AnIndexPastTheEndFailsOneRunOnly) {
  for (Primitive primitive : {Primitive::kGather, Primitive::kScatter}) {
    Job job(2);
    const bool gathers = primitive == Primitive::kGather;
    const std::vector<int> along = {0}, other = {1};
    job.Add(Compute{primitive,
                    {{2}, {2}},
                    {{job.Input(BufferOf(kFloat32, {5, 6}), 1), gathers ? along : other},
                     {job.Input(BufferOf(kInt64, {0, 2}), 1), other}},
                    {.loops = gathers ? other : along},
                    along},
            kFloat32, 1, "lookup");
    job.AddAllReduce(BufferOf(kInt32, {3}), "sum");
    const absl::Status status = job.Run(*backend_).status();
    EXPECT_TRUE(absl::IsOutOfRange(status));
    EXPECT_THAT(status, FailsWith("device 1, step 0 (lookup): index 2 is past the end of 2"));
    job.inputs[1][1].Set(1, -1);
    EXPECT_EQ(Last(job).Get(0), 6);
  }
}

// Device d sends `sends[d]` elements to the two devices, after an all-to-all of those counts.
Job CountedExchange(const std::vector<std::vector<double>>& sends,
                    const std::vector<std::vector<double>>& operands) {
  Job job(2);
  for (int device : {0, 1}) {
    const ValueId counts = job.Input(BufferOf(kInt64, sends[device]), device);
    const std::vector<std::optional<Region>> each = {Region{{{0, 1}}}, Region{{{1, 2}}}};
    const ValueId received =
        job.Add(Collective{kAllToAll, {}, {0, 1}, {counts, {2}}, {.shape = {2}}, each, each, 1},
                kInt64, device);
    job.Add(Collective{.kind = kExchange,
                       .group = {0, 1},
                       .operand = {job.Input(BufferOf(kFloat32, operands[device]), device), {0}},
                       .result = {.shape = {0}},
                       .sends = {{}, {}},
                       .receives = {{}, {}},
                       .send_counts = counts,
                       .receive_counts = received},
            kFloat32, device);
  }
  return job;
}

TEST_P(BackendTest, AnExchangeTakesItsCountsFromTheData) {
  EXPECT_THAT(CountedExchange({{1, 2}, {3, 0}}, {{1, 2}, {4, 5, 6}}).Run(*backend_).status(),
              FailsWith("the operand has 2 elements"));
  const RunResult run =
      Ok(CountedExchange({{1, 2}, {3, 0}}, {{1, 2, 3}, {4, 5, 6}}).Run(*backend_));
  EXPECT_EQ(ElementsOf(run.devices[0].outputs[1]), (std::vector<double>{1, 4, 5, 6}));
  EXPECT_EQ(ElementsOf(run.devices[1].outputs[1]), (std::vector<double>{2, 3}));
  EXPECT_EQ(run.devices[0].collectives[1].bytes, 12);
  EXPECT_EQ(run.devices[1].collectives[1].bytes, 8);
}

TEST_P(BackendTest, AnOperandOfTheWrongLengthIsAnError) {
  Job job(2);
  job.AddAllReduce(Buffer(kFloat32, 3), "sum");
  job.inputs[1][0] = Buffer(kFloat32, 2);
  EXPECT_THAT(job.Run(*backend_), FailsWith("device 1, step 0 (sum): the operand has 2 elements"));
  Job map;
  map.Add(Compute{Primitive::kMap, {{3}}, {{map.Input(Buffer(kInt8, 2)), {0}}}, {.loops = {0}}},
          kInt8);
  EXPECT_THAT(map.Run(*backend_), FailsWith("operand 0 has 2 elements, but its loops span 3"));
}

TEST(CpuTest, RunsAtMost64Devices) {
  const auto cpu = Ok(MakeBackend());
  Job most(64), more(65);
  most.AddAllReduce(BufferOf(kInt16, {1000}), "sum");
  EXPECT_EQ(Ok(most.Run(*cpu)).devices[63].outputs[0].Get(0), 64000 - 65536);
  EXPECT_THAT(more.Run(*cpu), FailsWith("at most 64 devices"));
}

TEST(CpuTest, RefusesMoreThanTheMachineHolds) {
  Job job;
  job.Add(Compute{Primitive::kIota, {{int64_t{1} << 50}}, {}, {.loops = {0}}}, kInt64);
  const absl::Status status = job.Run(*Ok(MakeBackend())).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status, FailsWith("device 0, step 0: out of memory"));
}

TEST(CpuTest, FreesABufferAfterItsLastUse) {
  struct : executor::Transport {
    absl::Status Start(const executor::Transfer&) override { return absl::UnknownError("unused"); }
    absl::StatusOr<std::optional<double>> Wait() override { return absl::UnknownError("unused"); }
  } transport;
  Job job;
  ValueId value = job.Input(Buffer(kInt8, 100));
  for (int i = 0; i < 3; ++i) {
    value = job.Add(Compute{Primitive::kMap, {{100}}, {{value, {0}}}, {.loops = {0}}}, kInt8);
  }
  job.program.devices[0].outputs = {value};
  executor::CpuKernels kernels;
  executor::Interpreter interpreter(job.program.devices[0], 0, 1, kernels, transport);
  Ok(interpreter.Load(job.inputs[0]));
  while (!interpreter.done()) {
    Ok(interpreter.Advance());
    EXPECT_EQ(kernels.held_bytes(), 100);
  }
}

// Spoils the second device's share in a good all-reduce.
template <typename Spoil>
absl::Status RunSpoiled(Spoil spoil) {
  Job job(2);
  job.AddAllReduce(Buffer(kInt32, 4), "sum");
  DeviceProgram& device = job.program.devices[1];
  spoil(std::get<Collective>(device.body[0].action), device);
  absl::Status status = job.Run(*Ok(MakeBackend())).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status));
  return status;
}

TEST(CheckTest, NamesWhatIsMalformed) {
#define EXPECT_REFUSED(change, message)                                           \
  EXPECT_THAT(RunSpoiled([]([[maybe_unused]] Collective& sum,                     \
                            [[maybe_unused]] DeviceProgram& device) { change; }), \
              FailsWith(message))
  EXPECT_REFUSED(sum.reduce = Reduce::kMax, "device 1 disagrees");
  EXPECT_REFUSED(sum.reduce = Reduce::kAvg, "avg needs a float");
  EXPECT_REFUSED(sum.result.shape = {5}, "sends 4 elements to device 1, which expects 5");
  EXPECT_REFUSED(sum.group = {1}, "device 0, step 0 (sum): it would wait forever");
  EXPECT_REFUSED(sum.group.push_back(7), "the group must list");
  EXPECT_REFUSED(sum.kind = kAllGather, "lists 0 sends or receives");
  EXPECT_REFUSED(sum.operand.value = sum.result.value, "read before it is written");
  EXPECT_REFUSED(sum.operand.value = 9, "there is no value 9");
  EXPECT_REFUSED(device.body.clear(), "never writes its output");
  EXPECT_REFUSED(device.dtypes[0] = kBool, "input 0 of device 1");
  EXPECT_REFUSED(device.body.push_back({Copy{{0, {4}}, {1, {4}}, {{{2, 6}}}, {{{0, 4}}}}}),
                 "a region does not ascend within shape [4]");
  EXPECT_REFUSED(device.body.push_back({Compute{Primitive::kMap, {{4}}, {{0, {0}}}, {1, {}}}}),
                 "which the result lacks");
#undef EXPECT_REFUSED
}

}  // namespace
}  // namespace spmd
