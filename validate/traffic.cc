#include "spmd/validate/traffic.h"

#include "absl/strings/str_format.h"

namespace spmd {

Traffic::Traffic(const Program& program, const RunResult& run) {
  for (size_t device = 0; device < run.devices.size(); ++device) {
    for (const Instruction& instruction : program.devices[device].body) {
      if (!std::holds_alternative<Collective>(instruction.action)) continue;
      ++received_.try_emplace(instruction.label, run.devices.size())
            .first->second[device]
            .instructions;
    }
    for (const CollectiveRecord& record : run.devices[device].collectives) {
      Received& received = received_.at(record.label)[device];
      ++received.calls;
      received.bytes += record.bytes;
      received.exchanges |= record.kind == CollectiveKind::kExchange;
    }
  }
}

void Traffic::Check(const Charge& charge, Verdict& verdict) const {
  double busiest = 0;
  double mean = 0;
  bool bounded = false;
  if (const auto found = received_.find(charge.label); found != received_.end()) {
    for (const Received& received : found->second) {
      if (received.instructions == 0) continue;
      if (received.calls == 0) return;
      const double bytes = received.bytes * received.instructions / received.calls;
      busiest = std::max(busiest, bytes);
      mean += bytes / static_cast<double>(found->second.size());
      bounded |= charge.inside_op && received.exchanges;
    }
  }
  const double measured = bounded ? mean : busiest;
  if (SameBytes(measured, charge.bytes) || (bounded && measured < charge.bytes)) return;
  verdict.Fail(absl::StrFormat("%s declares %.10g bytes, but the %s device received %.10g",
                               charge.label, charge.bytes, bounded ? "average" : "busiest",
                               measured));
}

}  // namespace spmd
