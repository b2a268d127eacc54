#include "spmd/executor/schedule.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"

#include "spmd/error.h"
#include "spmd/executor/instructions.h"

namespace spmd::executor {
namespace {

bool IsPadded(CollectiveKind kind) {
  return kind != CollectiveKind::kAllReduce && !IsPointToPoint(kind);
}

// `sender` and `receiver` are members `from` and `to` of one group.
absl::Status CheckMessage(const Collective& sender, size_t from, const Collective& receiver,
                          size_t to) {
  const int64_t sent =
      ListsSends(sender.kind) ? MessageLength(sender.sends[to]) : Elements(sender.operand.shape);
  const int64_t received = ListsReceives(receiver.kind) ? MessageLength(receiver.receives[from])
                                                        : Elements(receiver.result.shape);
  if (sent != received) {
    return Invalid("", "device ", sender.group[from], " sends ", sent, " elements to device ",
                   sender.group[to], ", which expects ", received);
  }
  if (IsPadded(sender.kind) && sent > sender.padded_count) {
    return Invalid("", "a message of ", sent, " elements is longer than the padded count, ",
                   sender.padded_count);
  }
  return absl::OkStatus();
}

class Scheduler {
 public:
  explicit Scheduler(const Program& program) : program_(program), steps_(program.devices.size()) {}

  absl::StatusOr<Schedule> Run() {
    Schedule schedule;
    while (true) {
      SPMD_RETURN_IF_ERROR(RunToMarker(schedule));
      SPMD_RETURN_IF_ERROR(CheckMarkers());
      if (steps_.empty() || Marker(0) == nullptr) return schedule;
      if (HasPredicate(*Marker(0))) std::ranges::iota(schedule.emplace_back(steps_.size()), 0);
      for (size_t& step : steps_) ++step;
    }
  }

 private:
  absl::Status RunToMarker(Schedule& schedule) {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int device = 0; device < steps_.size(); ++device) {
        const Collective* next = Next(device);
        if (next == nullptr || Absentee(*next) >= 0) continue;
        SPMD_RETURN_IF_ERROR(At(device, CheckMembers(*next, device)));
        for (int member : next->group) ++steps_[member];
        std::ranges::sort(schedule.emplace_back(next->group));
        moved = true;
      }
    }
    for (int device = 0; device < steps_.size(); ++device) {
      const Collective* next = Next(device);
      if (next == nullptr) continue;
      return At(device, Invalid("", "it would wait forever: device ", Absentee(*next),
                                " does not come to a collective of the group [",
                                absl::StrJoin(next->group, ","), "]"));
    }
    return absl::OkStatus();
  }

  // The marker that `device` has come to, or null at its end.
  const Control* Marker(int device) const {
    const std::vector<Instruction>& body = program_.devices[device].body;
    if (steps_[device] == body.size()) return nullptr;
    return &std::get<Control>(body[steps_[device]].action);
  }

  absl::Status CheckMarkers() const {
    for (int device = 1; device < steps_.size(); ++device) {
      const Control* first = Marker(0);
      const Control* other = Marker(device);
      if (first && other ? first->kind == other->kind : first == other) continue;
      return At(first ? 0 : device,
                Invalid("", "device ", first ? device : 0, " does not come to this marker"));
    }
    return absl::OkStatus();
  }

  // The collective that `device` comes to before any marker, or null.
  const Collective* Next(int device) {
    const std::vector<Instruction>& body = program_.devices[device].body;
    for (size_t& step = steps_[device]; step < body.size(); ++step) {
      if (const auto* collective = std::get_if<Collective>(&body[step].action)) return collective;
      if (std::holds_alternative<Control>(body[step].action)) break;
    }
    return nullptr;
  }

  // A member that has not come to `collective`, or -1.
  int Absentee(const Collective& collective) {
    for (int member : collective.group) {
      const Collective* next = Next(member);
      if (next == nullptr || next->group != collective.group) return member;
    }
    return -1;
  }

  absl::Status At(int device, const absl::Status& status) const {
    return AtStep(status, program_.devices[device], device, steps_[device]);
  }

  absl::Status CheckMembers(const Collective& first, int device) {
    const auto dtype = [&](const Collective& collective, int owner) {
      return program_.devices[owner].dtypes[collective.operand.value];
    };
    absl::InlinedVector<const Collective*, 8> members;
    for (int member : first.group) {
      const Collective& other = *members.emplace_back(Next(member));
      if (other.kind != first.kind || dtype(other, member) != dtype(first, device) ||
          (Reduces(first.kind) && other.reduce != first.reduce) ||
          HasRunTimeCounts(other) != HasRunTimeCounts(first) ||
          (IsPadded(first.kind) && other.padded_count != first.padded_count)) {
        return Invalid("", "device ", member,
                       " disagrees on the kind, dtype, reduction or padding");
      }
    }
    for (size_t from = 0; from < members.size(); ++from) {
      for (size_t to = 0; to < members.size(); ++to) {
        SPMD_RETURN_IF_ERROR(CheckMessage(*members[from], from, *members[to], to));
      }
    }
    return absl::OkStatus();
  }

  const Program& program_;
  std::vector<size_t> steps_;  // by device
};

}  // namespace

absl::StatusOr<Schedule> ScheduleCollectives(const Program& program) {
  return Scheduler(program).Run();
}

}  // namespace spmd::executor
