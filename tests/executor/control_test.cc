// Loops, branches, streams and concatenation.

#include "spmd/executor/cpu/kernels.h"
#include "spmd/executor/interpreter.h"
#include "tests/executor/programs.h"

namespace spmd {
namespace {

using enum Control::Kind;
using enum DType;
using testing::ElementsAre;

// Writes the same instructions, on single numbers, for every device.
class Script {
 public:
  explicit Script(int devices) : job(devices) {}

  // `numbers` has one for each device, or one for all.
  ValueId Input(const std::vector<double>& numbers, DType dtype = kInt64) {
    ValueId value = kNoValue;
    for (int device = 0; device < job.inputs.size(); ++device) {
      value = job.Input(BufferOf(dtype, {numbers[device % numbers.size()]}), device);
    }
    return value;
  }

  ValueId Map(Function function, ValueId a, ValueId b, DType dtype = kInt64) {
    const ValueId result = New(dtype);
    Emit({Compute{.operands = {{a}, {b}}, .result = {result}, .function = function}, "map"});
    return result;
  }
  ValueId Add(ValueId a, ValueId b) { return Map(Function::kAdd, a, b); }
  ValueId Less(ValueId a, ValueId b) { return Map(Function::kLess, a, b, kBool); }

  ValueId Sum(ValueId operand, Stream stream = Stream::kCompute, int32_t waits_for = kNoStep) {
    Collective sum = {.operand = {operand, {1}}, .result = {New(kInt64), {1}}};
    for (int device = 0; device < job.inputs.size(); ++device) sum.group.push_back(device);
    Emit({sum, "sum", stream, waits_for});
    return sum.result.value;
  }

  std::vector<ValueId> Mark(Control::Kind kind, const std::vector<ValueId>& operands = {}) {
    Control control = {kind, operands};
    for (ValueId operand : operands) {
      if (kind == kLoop || kind == kEndIf) control.results.push_back(New(first().dtypes[operand]));
    }
    Emit({control});
    return control.results;
  }

  ValueId New(DType dtype) {
    for (DeviceProgram& device : job.program.devices) device.NewValue(dtype);
    return first().dtypes.size() - 1;
  }
  void Emit(const Instruction& instruction) {
    for (DeviceProgram& device : job.program.devices) device.body.push_back(instruction);
  }
  DeviceProgram& first() { return job.program.devices[0]; }

  // The elements of `outputs` on the last device.
  absl::StatusOr<std::vector<double>> Run(Backend& backend, const std::vector<ValueId>& outputs) {
    for (DeviceProgram& device : job.program.devices) device.outputs = outputs;
    const absl::StatusOr<RunResult> result = job.Run(backend);
    if (!result.ok()) return result.status();
    collectives = result->devices.back().collectives.size();
    std::vector<double> elements;
    for (const Buffer& output : result->devices.back().outputs) {
      for (double element : ElementsOf(output)) elements.push_back(element);
    }
    return elements;
  }
  absl::Status Check() { return job.Run(*Ok(MakeBackend())).status(); }

  Job job;
  int collectives = 0;  // that the last run recorded
};

// Counts from 0 up to each device's limit, and gives the count.
ValueId Count(Script& script, const std::vector<double>& limits) {
  const ValueId limit = script.Input(limits), one = script.Input({1});
  const ValueId count = script.Mark(kLoop, {script.Input({0})})[0];
  script.Mark(kWhile, {script.Less(count, limit)});
  script.Mark(kRepeat, {script.Add(count, one)});
  return count;
}

TEST_P(BackendTest, ALoopCarriesValuesAndRunsItsCollectivesOnEachTrip) {
  for (const auto& [trips, last] : {std::pair(0, 30), {1, 60}, {3, 540}}) {
    Script script(3);
    const ValueId limit = script.Input({1. * trips}), one = script.Input({1});
    const auto carried = script.Mark(kLoop, {script.Input({0}), script.Input({10, 20, 30}),
                                             script.Input({7}), script.Input({8})});
    script.Mark(kWhile, {script.Less(carried[0], limit)});
    // The last two change places.
    script.Mark(kRepeat,
                {script.Add(carried[0], one), script.Sum(carried[1]), carried[3], carried[2]});
    EXPECT_THAT(Ok(script.Run(*backend_, carried)),
                ElementsAre(trips, last, 7 + trips % 2, 8 - trips % 2));
    EXPECT_EQ(script.collectives, trips);
  }
}

TEST_P(BackendTest, BranchesAndLoopsNest) {
  Script script(2);
  const ValueId one = script.Input({1}), two = script.Input({2}), five = script.Input({5});
  const auto carried = script.Mark(kLoop, {script.Input({0}), script.Input({0})});
  script.Mark(kWhile, {script.Less(carried[0], five)});
  script.Mark(kIf, {script.Less(carried[0], two)});
  script.Mark(kElse, {script.Sum(five)});
  const ValueId term = script.Mark(kEndIf, {Count(script, {3})})[0];
  script.Mark(kRepeat, {script.Add(carried[0], one), script.Add(carried[1], term)});
  EXPECT_THAT(Ok(script.Run(*backend_, {carried[1]})), ElementsAre(2 * 10 + 3 * 3));
}

TEST_P(BackendTest, DevicesThatDisagreeOnAPredicateFailOneRunOnly) {
  Script uneven(3), even(3);
  const absl::Status status =
      uneven.Run(*backend_, {uneven.Sum(Count(uneven, {4, 2, 4}))}).status();
  EXPECT_TRUE(absl::IsFailedPrecondition(status));
  EXPECT_THAT(status, FailsWith("it holds on device 0 but not on device 1"));
  EXPECT_THAT(Ok(even.Run(*backend_, {even.Sum(Count(even, {4}))})), ElementsAre(12));
}

TEST_P(BackendTest, AFailureInAnEndlessLoopStopsEveryDevice) {
  Script script(3), next(3);
  const ValueId index = script.Input({0, 9, 0}), one = script.Input({1});
  script.Mark(kLoop);
  script.Mark(kWhile, {script.Input({1}, kBool)});
  const ValueId picked = script.New(kInt64);
  script.Emit({Compute{Primitive::kGather, {{1}}, {{one, {0}}, {index}}, {picked}, {0}}, "pick"});
  script.Sum(picked);
  script.Mark(kRepeat);
  const absl::Status status = script.Run(*backend_, {}).status();
  EXPECT_TRUE(absl::IsOutOfRange(status));
  EXPECT_THAT(status, FailsWith("device 1, step 2 (pick)"));
  EXPECT_THAT(Ok(next.Run(*backend_, {Count(next, {2})})), ElementsAre(2));
}

TEST_P(BackendTest, BuffersAreJoinedReducedAsideAndSplit) {
  Script script(2);
  const ValueId a = script.Input({1, 2}), b = script.Input({10, 20}), none = script.New(kInt64);
  const ValueId joined = script.New(kInt64), total = script.New(kInt64), part = script.New(kInt64);
  script.Emit({Constant{none}});
  script.Emit({Concatenation{{a, none, b, a}, joined}});
  script.Emit({Collective{.group = {0, 1}, .operand = {joined, {3}}, .result = {total, {3}}}, "",
               Stream::kCommunication, 1});
  script.Emit({Copy{{total, {3}}, {part, {1}}, {{{1, 2}}}, {{{0, 1}}}}, "", Stream::kCompute, 2});
  EXPECT_THAT(Ok(script.Run(*backend_, {total, part})), ElementsAre(3, 30, 3, 30));
}

TEST(CpuTest, LoopsRepeatUpToTheLimitInAll) {
  const auto cpu = Ok(MakeBackend());
  Script most(1), more(1);
  EXPECT_THAT(Ok(most.Run(*cpu, {Count(most, {kMaxLoopTrips})})), ElementsAre(kMaxLoopTrips));
  Count(more, {1});
  Count(more, {kMaxLoopTrips});
  EXPECT_THAT(more.Check(), FailsWith("repeated more than 100000 times"));
}

TEST(CpuTest, FreesWhatALoopReadsOnlyOnceItIsLeft) {
  struct : executor::Transport {
    absl::Status Start(const executor::Transfer& transfer) override {
      *transfer.receive.data = *transfer.send.data;
      return absl::OkStatus();
    }
    absl::StatusOr<std::optional<double>> Wait() override { return std::nullopt; }
  } transport;
  Script script(1);
  script.first().outputs = {Count(script, {3})};
  executor::CpuKernels kernels;
  executor::Interpreter interpreter(script.first(), 0, 1, kernels, transport);
  Ok(interpreter.Load(script.job.inputs[0]));
  while (!interpreter.done()) Ok(interpreter.Advance());
  EXPECT_EQ(kernels.held_bytes(), 8);
  EXPECT_EQ(Ok(interpreter.TakeResult()).outputs[0].Get(0), 3);
}

// Computes at steps 0 and 1, reduces the first result aside at step 2, and reads that at step 3.
Script Overlapped(int32_t sum_waits_for, int32_t reader_waits_for) {
  Script script(1);
  const ValueId x = script.Input({1});
  const ValueId first = script.Add(x, x), second = script.Add(x, x);
  script.Add(script.Sum(first, Stream::kCommunication, sum_waits_for), second);
  script.first().body[3].waits_for = reader_waits_for;
  return script;
}

TEST(CheckTest, FindsAMissingEvent) {
  Ok(Overlapped(0, 2).Check());
  Ok(Overlapped(1, 2).Check());
  EXPECT_TRUE(absl::IsFailedPrecondition(Overlapped(kNoStep, 2).Check()));
  EXPECT_THAT(Overlapped(kNoStep, 2).Check(),
              FailsWith("step 2 (sum): an event is missing: it reads value 1, which step 0 (map) "
                        "writes on the compute stream"));
  EXPECT_THAT(Overlapped(0, 1).Check(), FailsWith("step 2 (sum) writes on the communication"));
  EXPECT_THAT(Overlapped(2, 2).Check(), FailsWith("waits for step 2, which is not earlier"));

  for (const auto& [value, race] : {std::pair(1, "(sum) reads"), {3, "(sum) writes"}}) {
    Script overwriting = Overlapped(0, kNoStep);
    overwriting.first().body[3] = {Constant{value}};
    EXPECT_THAT(overwriting.Check(), FailsWith(race));
  }

  Script meeting(1);
  const ValueId sum = meeting.Sum(meeting.Input({1}), Stream::kCommunication);
  meeting.Add(sum, Count(meeting, {1}));
  Ok(meeting.Check());
}

TEST(CheckTest, NamesMalformedControlFlow) {
#define EXPECT_REFUSED(steps, message)                                               \
  {                                                                                  \
    Script s(2);                                                                     \
    [[maybe_unused]] const ValueId number = s.Input({1}), yes = s.Input({1}, kBool); \
    steps;                                                                           \
    EXPECT_THAT(s.Check(), FailsWith(message));                                      \
  }
  EXPECT_REFUSED(s.Mark(kLoop), "never ends");
  EXPECT_REFUSED(s.Mark(kElse), "does not continue");
  EXPECT_REFUSED(s.Mark(kLoop); s.Mark(kRepeat), "does not continue");
  EXPECT_REFUSED(s.Mark(kLoop); s.Mark(kWhile, {yes}); s.Mark(kEndIf), "does not continue");
  EXPECT_REFUSED(s.Mark(kIf, {number}); s.Mark(kElse); s.Mark(kEndIf), "one value of dtype bool");
  EXPECT_REFUSED(s.Mark(kIf, {yes}); s.Mark(kElse, {yes});
                 s.Mark(kEndIf, {number}), "differ in number or dtype");
  EXPECT_REFUSED(s.Mark(kIf, {yes}); const ValueId inner = s.Add(number, number);
                 s.Mark(kElse, {inner}); s.Mark(kEndIf, {inner}), "read before it is written");
  EXPECT_REFUSED(Count(s, {1});
                 s.Add(number, s.first().dtypes.size() - 1), "read before it is written");
  EXPECT_REFUSED(Count(s, {1}); s.first().body.clear(), "device 0 does not come to this marker");
  EXPECT_REFUSED(s.Sum(number); Count(s, {1}); auto& body = s.first().body;
                 std::swap(body[0], body[1]), "it would wait forever");
  EXPECT_REFUSED(s.Mark(kIf, {yes}); s.Mark(kElse); s.Mark(kEndIf);
                 s.job.inputs[1][1] = Buffer(kBool, 2), "has 2 elements");
  EXPECT_REFUSED(s.Emit({Concatenation{{yes}, s.New(kInt64)}}), "differ in dtype");
#undef EXPECT_REFUSED
}

}  // namespace
}  // namespace spmd
