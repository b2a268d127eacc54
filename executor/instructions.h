// Facts about instructions that checking and running them share.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"

#include "spmd/program.h"

namespace spmd::executor {

// Whether `kind` uses Collective::sends, Collective::receives, and Collective::reduce.
constexpr bool ListsSends(CollectiveKind kind) {
  return kind != CollectiveKind::kAllReduce && kind != CollectiveKind::kAllGather;
}
constexpr bool Reduces(CollectiveKind kind) {
  return kind == CollectiveKind::kAllReduce || kind == CollectiveKind::kReduceScatter;
}
constexpr bool ListsReceives(CollectiveKind kind) { return !Reduces(kind); }
constexpr bool IsPointToPoint(CollectiveKind kind) {
  return kind == CollectiveKind::kPermute || kind == CollectiveKind::kExchange;
}

inline bool HasRunTimeCounts(const Collective& collective) {
  return collective.send_counts != kNoValue || collective.receive_counts != kNoValue;
}

// The elements in a region, or 0 where there is no region.
inline int64_t MessageLength(const std::optional<Region>& region) {
  return region ? Volume(*region) : 0;
}

inline bool HasPredicate(const Control& control) {
  return control.kind == Control::kWhile || control.kind == Control::kIf;
}

// Whether `instruction` waits for other devices.
inline bool Communicates(const Instruction& instruction) {
  const auto* control = std::get_if<Control>(&instruction.action);
  return control ? HasPredicate(*control) : std::holds_alternative<Collective>(instruction.action);
}

// The values that an instruction names.
struct Uses {
  absl::InlinedVector<ValueId, 6> reads;
  absl::Span<const ValueId> writes;
};

inline Uses UsesOf(const Instruction& instruction) {
  struct Lister {
    Uses operator()(const Compute& compute) const {
      Uses uses = {.writes = {&compute.result.value, 1}};
      for (const Extent& extent : compute.loops) {
        if (extent.held_in != kNoValue) uses.reads.push_back(extent.held_in);
      }
      for (const Access& operand : compute.operands) uses.reads.push_back(operand.value);
      return uses;
    }
    Uses operator()(const Constant& constant) const { return {{}, {&constant.result, 1}}; }
    Uses operator()(const Copy& copy) const {
      return {{copy.operand.value}, {&copy.result.value, 1}};
    }
    Uses operator()(const Collective& collective) const {
      Uses uses = {{collective.operand.value}, {&collective.result.value, 1}};
      if (HasRunTimeCounts(collective)) {
        uses.reads.insert(uses.reads.end(), {collective.send_counts, collective.receive_counts});
      }
      return uses;
    }
    Uses operator()(const Concatenation& joined) const {
      return {{joined.operands.begin(), joined.operands.end()}, {&joined.result, 1}};
    }
    Uses operator()(const Control& control) const {
      return {{control.operands.begin(), control.operands.end()}, control.results};
    }
  };
  return std::visit(Lister(), instruction.action);
}

// Names an instruction in a message: `step 3 (matmul)`.
inline std::string DescribeStep(const DeviceProgram& program, size_t step) {
  const std::string& label = program.body[step].label;
  return absl::StrCat("step ", step, label.empty() ? "" : absl::StrCat(" (", label, ")"));
}

// `status` with the device and the step put before its message. An OK status stays OK.
inline absl::Status AtStep(const absl::Status& status, const DeviceProgram& program, int device,
                           size_t step) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("device ", device, ", ", DescribeStep(program, step), ": ",
                                      status.message())};
}

}  // namespace spmd::executor
