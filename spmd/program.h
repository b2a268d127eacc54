// What a back end runs: for each device, a list of primitives and collectives on flat buffers.
//
// Each device has its own list, so sizes and offsets may differ by device. A program is plain data
// that knows no op and no layout, and a device's part of it can be sent to a worker process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "spmd/collective.h"
#include "spmd/dtype.h"
#include "spmd/function.h"
#include "spmd/region.h"

namespace spmd {

// A flat buffer on one device. The instruction that writes it gives it its length.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

// The length of a loop: `size`, or, if it is known only at run time, the one integer in `held_in`.
struct Extent {
  int64_t size = 0;
  ValueId held_in = kNoValue;
};

// A buffer seen as a dense row-major array with one dimension for each of `loops`, which index
// Compute::loops. An operand is broadcast along loops that it lacks; one that it lists twice reads
// a diagonal.
struct Access {
  ValueId value = kNoValue;
  std::vector<int> loops;
};

// In these, "along" stands for the loops of Compute::along flattened into one, the first major.
enum class Primitive : uint8_t {
  kMap,       // result = function(operands...)
  kIota,      // result = the row-major index of its own element; no operand
  kReduce,    // folds the operand by `reduce` over the loops that the result lacks
  kContract,  // sums the product of two operands over the loops that the result lacks
  kGather,    // (source, index): result = source[along = index]; only the source has `along`
  kScatter,   // (updates, index): folds by `reduce` into result[along = index]; only the result
              // has `along`, and loops that it lacks are folded too
  kScan,      // the inclusive running `reduce` of the operand along `along`
  kArgsort,   // the positions along `along` in stable ascending order, with NaN last
};

// One primitive, written as in einsum. Operands may be of any dtype; the result is rounded to its
// own, and integers wrap. A fold of nothing gives the identity of `reduce`, which is never kAvg.
// A negative index means "none": it gathers 0 and scatters nothing. An index past the end stops the
// run with an out-of-range error.
struct Compute {
  Primitive primitive = Primitive::kMap;
  std::vector<Extent> loops;
  std::vector<Access> operands;
  Access result;
  std::vector<int> along;
  Function function = Function::kCopy;
  Reduce reduce = Reduce::kSum;
};

// Literal elements, rounded to the result's dtype.
struct Constant {
  ValueId result = kNoValue;
  std::variant<std::vector<int64_t>, std::vector<double>> elements;
};

// A buffer seen as a dense array of `shape`.
struct Array {
  ValueId value = kNoValue;
  Shape shape;
};

// Copies the region `from` of `operand` to the equally large region `to` of `result`, and fills the
// rest of the result with the identity of `fill`.
struct Copy {
  Array operand;
  Array result;
  Region from;
  Region to;
  Reduce fill = Reduce::kSum;
};

// One device's share in a collective. Every member of `group` has a matching instruction, and all
// devices run their collectives in one consistent order.
//
// Elements of the result that nothing writes stay poisoned, so a wrong plan cannot pass.
struct Collective {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  Reduce reduce = Reduce::kSum;
  std::vector<int> group;  // indices into Program::devices, in the same order on every member
  Array operand;
  Array result;
  // For each member, itself included: the region of the operand that goes to it, and the region of
  // the result that comes from it; no region means nothing. An all-reduce has neither list, an
  // all-gather has no `sends` (all get the whole operand), and a reduce-scatter has no `receives`.
  std::vector<std::optional<Region>> sends;
  std::vector<std::optional<Region>> receives;
  // For the kinds whose members must pass equal counts (all-gather, all-to-all, reduce-scatter):
  // the most elements in any one message of the group, to which all are padded.
  int64_t padded_count = 0;
  // For an exchange whose lengths are known only at run time: for each member, how many elements go
  // to it and come from it. Operand and result are then those messages back to back, and are
  // declared empty. Members that disagree may hang, so get the second by an all-to-all of the
  // first.
  ValueId send_counts = kNoValue;
  ValueId receive_counts = kNoValue;
};

// Lays whole buffers of the result's dtype end to end. A Copy takes one out again.
struct Concatenation {
  std::vector<ValueId> operands;
  ValueId result = kNoValue;
};

// The most times that the loops of one run may repeat, all counted together.
inline constexpr int64_t kMaxLoopTrips = 100'000;

// Control flow is flat, and properly nested:
//
//   kLoop  steps...  kWhile  steps...  kRepeat          kIf  steps...  kElse  steps...  kEndIf
//
// All devices have the same markers in the same order, and no collective spans one. What a loop or
// a branch writes inside cannot be read once it has ended. Values are handed on all at once, keep
// their dtypes, and may change length. A predicate is one bool, and devices that disagree on it
// stop the run.
struct Control {
  enum Kind : uint8_t {
    kLoop,    // reads the first values, and gives the carried ones, which outlast the loop
    kWhile,   // reads a predicate, and leaves the loop unless it holds
    kRepeat,  // reads the next carried values
    kIf,      // reads a predicate, and goes to the second branch unless it holds
    kElse,    // reads the results of the first branch
    kEndIf,   // reads those of the second, and gives those of the branch that ran
  };

  Kind kind = kLoop;
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
};

// The instructions of one stream run in order. Only Instruction::waits_for orders those of
// different streams, except that both streams meet at each Control and at the program's end.
enum class Stream : uint8_t { kCompute, kCommunication };

inline constexpr int32_t kNoStep = -1;

struct Instruction {
  std::variant<Compute, Constant, Copy, Collective, Concatenation, Control> action;
  std::string label;  // names the step in errors and timings
  Stream stream = Stream::kCompute;
  // An earlier index into the body. This instruction, and so the rest of its stream, waits for the
  // event that the other stream has finished all its instructions up to and including that one.
  int32_t waits_for = kNoStep;
};

struct DeviceProgram {
  std::vector<DType> dtypes;  // by ValueId
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Instruction> body;

  ValueId NewValue(DType dtype) {
    dtypes.push_back(dtype);
    return static_cast<ValueId>(dtypes.size()) - 1;
  }
};

struct Program {
  std::vector<DeviceProgram> devices;
};

}  // namespace spmd
