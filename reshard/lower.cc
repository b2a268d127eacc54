#include "spmd/reshard/lower.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

#include "spmd/reshard/traffic.h"
#include "spmd/reshard/transfers.h"

namespace spmd {
namespace {

// The shards of one placement, by position.
struct Shards {
  const Mesh* mesh;
  std::vector<int> devices;  // indices into Program::devices
  std::vector<Region> regions;
  std::vector<ValueId> values;

  Array At(int64_t position) const { return {values[position], ShapeOf(regions[position])}; }
};

std::vector<int> FirstDevices(int64_t count) {
  std::vector<int> devices(count);
  std::iota(devices.begin(), devices.end(), 0);
  return devices;
}

// Appends the instructions of one step.
class StepLowering {
 public:
  StepLowering(const TensorSpec& tensor, Placement before, const Step& step, const Shards& old,
               Shards& now, Program& program)
      : tensor_(tensor), before_(before), step_(step), old_(old), now_(now), program_(program) {}

  void Lower(std::string label) {
    label_ = std::move(label);
    for (int device : now_.devices) now_.values.push_back(NewValue(device));
    if (IsLocal(step_.kind)) {
      for (int64_t position = 0; position < now_.mesh->size(); ++position) LowerLocal(position);
    } else if (now_.mesh != old_.mesh) {
      LowerExchange({FirstDevices(program_.devices.size())});
    } else if (step_.kind == StepKind::kPermute || step_.kind == StepKind::kExchange) {
      LowerExchange(Groups());
    } else {
      for (const std::vector<int>& group : Groups()) LowerStandard(group);
    }
  }

 private:
  // Slices, and makes partial, with nothing but what the device holds.
  void LowerLocal(int64_t position) {
    const int device = now_.devices[position];
    const std::optional<int64_t> source = Find(old_.devices, device);
    const Region& wanted = now_.regions[position];

    const Reduce reduce = step_.to.reduce();
    int64_t factor = 1;
    bool contributes = source.has_value();
    if (step_.kind == StepKind::kToPartial) {
      // Where replicas all keep a value, a sum or a product would count it more than once.
      const std::vector<int64_t> group = now_.mesh->Group(position, step_.axes);
      const auto replica = [&](int64_t other) {
        return old_.regions[other] == old_.regions[position];
      };
      const bool counts_copies = reduce == Reduce::kSum || reduce == Reduce::kProd;
      contributes = !counts_copies || *std::ranges::find_if(group, replica) == position;
      if (reduce == Reduce::kAvg) factor = group.size() / std::ranges::count_if(group, replica);
    } else if (step_.kind == StepKind::kScale) {
      factor = GroupSize(step_.axes);
    }
    if (!contributes) {
      Fill(device, now_.At(position), reduce);
      return;
    }
    const Region kept = Intersect(old_.regions[*source], wanted);
    Append(device, Copy{old_.At(*source), now_.At(position), Relative(kept, old_.regions[*source]),
                        Relative(kept, wanted), Identity(reduce)});
    if (factor != 1) {
      Scale(position, reduce == Reduce::kAvg ? Function::kMultiply : Function::kDivide, factor);
    }
  }

  // All-gathers, all-to-alls and reductions: every member deals with every other.
  void LowerStandard(const std::vector<int>& group) {
    std::vector<Collective> shares;
    int64_t padded_count = 0;
    for (int device : group) {
      Collective& share = shares.emplace_back(Share(device, group));
      share.reduce = before_.layout.reduce();
      const int64_t self = PositionOf(device);
      for (int member : group) {
        const int64_t other = PositionOf(member);
        const Region out = Intersect(old_.regions[self], now_.regions[other]);
        const Region in = Intersect(old_.regions[other], now_.regions[self]);
        padded_count = std::max(padded_count, Volume(out));
        if (step_.kind == StepKind::kAllToAll || step_.kind == StepKind::kReduceScatter) {
          share.sends.emplace_back(Relative(out, old_.regions[self]));
        }
        if (step_.kind == StepKind::kAllToAll || step_.kind == StepKind::kAllGather) {
          share.receives.emplace_back(Relative(in, now_.regions[self]));
        }
      }
    }
    for (size_t i = 0; i < group.size(); ++i) {
      shares[i].padded_count = padded_count;
      Append(group[i], std::move(shares[i]));
    }
  }

  void LowerExchange(const std::vector<std::vector<int>>& groups) {
    std::vector<Collective> shares(program_.devices.size());
    std::vector<size_t> rank(program_.devices.size());
    for (const std::vector<int>& group : groups) {
      for (size_t i = 0; i < group.size(); ++i) {
        Collective& share = shares[group[i]] = Share(group[i], group);
        share.sends.resize(group.size());
        share.receives.resize(group.size());
        rank[group[i]] = i;
      }
    }
    const auto transfers = TransfersOf(tensor_.shape, before_, step_, *now_.mesh);
    for (const Transfer& transfer : *transfers) {
      const int sender = old_.devices[transfer.sender];
      const int receiver = now_.devices[transfer.receiver];
      shares[sender].sends[rank[receiver]] =
          Relative(transfer.region, old_.regions[transfer.sender]);
      shares[receiver].receives[rank[sender]] =
          Relative(transfer.region, now_.regions[transfer.receiver]);
    }
    for (const std::vector<int>& group : groups) {
      for (int device : group) Append(device, std::move(shares[device]));
    }
  }

  // The step's groups, as devices of the program.
  std::vector<std::vector<int>> Groups() const {
    std::vector<std::vector<int>> groups;
    for (int64_t position = 0; position < now_.mesh->size(); ++position) {
      if (now_.mesh->IndexInGroup(position, step_.axes) != 0) continue;
      std::vector<int>& group = groups.emplace_back();
      for (int64_t member : now_.mesh->Group(position, step_.axes))
        group.push_back(now_.devices[member]);
    }
    return groups;
  }

  // A device's share in the collective, without its messages. A device that lies outside one of the
  // meshes has an empty array on that side.
  Collective Share(int device, const std::vector<int>& group) {
    const std::optional<int64_t> source = Find(old_.devices, device);
    const std::optional<int64_t> target = Find(now_.devices, device);
    return {.kind = CollectiveOf(step_.kind),
            .group = group,
            .operand = source ? old_.At(*source) : Nothing(device),
            .result = target ? now_.At(*target) : Array{NewValue(device), {0}}};
  }

  Array Nothing(int device) {
    const ValueId value = NewValue(device);
    Append(device, Constant{value, std::vector<int64_t>()});
    return {value, {0}};
  }

  // Writes the identity of `reduce` to all of `array`.
  void Fill(int device, const Array& array, Reduce reduce) {
    const Array flat = {array.value, {Elements(array.shape)}};
    Append(device, Copy{Nothing(device), flat, Region(1), Region(1), Identity(reduce)});
  }

  void Scale(int64_t position, Function function, int64_t factor) {
    const int device = now_.devices[position];
    const ValueId constant = program_.devices[device].NewValue(DType::kInt64);
    const ValueId scaled = NewValue(device);
    Append(device, Constant{constant, std::vector<int64_t>{factor}});
    Append(device, Compute{.loops = {{Volume(now_.regions[position])}},
                           .operands = {{now_.values[position], {0}}, {constant, {}}},
                           .result = {scaled, {0}},
                           .function = function});
    now_.values[position] = scaled;
  }

  // The reduction whose identity adds nothing to `reduce`.
  static Reduce Identity(Reduce reduce) { return IsAdditive(reduce) ? Reduce::kSum : reduce; }

  static std::optional<int64_t> Find(const std::vector<int>& devices, int device) {
    const auto found = std::ranges::find(devices, device);
    return found == devices.end() ? std::nullopt : std::optional(found - devices.begin());
  }
  int64_t PositionOf(int device) const { return *Find(now_.devices, device); }

  ValueId NewValue(int device) { return program_.devices[device].NewValue(tensor_.dtype); }

  void Append(int device, decltype(Instruction::action) action) {
    program_.devices[device].body.push_back({std::move(action), label_});
  }

  const TensorSpec& tensor_;
  const Placement before_;
  const Step& step_;
  const Shards& old_;
  Shards& now_;
  Program& program_;
  std::string label_;
};

std::vector<ValueId> Lower(const Mesh& mesh, const TensorSpec& from, const Mesh& to_mesh,
                           const std::vector<int>& to_devices, const Plan& plan,
                           std::vector<ValueId> values, Program& program) {
  Shards shards = {&mesh, FirstDevices(mesh.size()), HeldRegions(from.shape, {mesh, from.layout}),
                   std::move(values)};
  ForEachStep(mesh, from.layout, to_mesh, plan,
              [&](Placement before, const Step& step, const Mesh& after) {
                Shards next = {&after, step.on_to_mesh ? to_devices : shards.devices,
                               HeldRegions(from.shape, {after, step.to})};
                StepLowering(from, before, step, shards, next, program)
                    .Lower(StepLabel(plan, &step - plan.steps.data()));
                shards = std::move(next);
              });
  return std::move(shards.values);
}

}  // namespace

std::vector<ValueId> LowerReshard(const Mesh& mesh, const TensorSpec& from, const Plan& plan,
                                  std::vector<ValueId> values, Program& program) {
  return Lower(mesh, from, mesh, FirstDevices(mesh.size()), plan, std::move(values), program);
}

std::vector<ValueId> LowerReshard(const Reshard& reshard, const Plan& plan,
                                  std::vector<ValueId> values, Program& program) {
  return Lower(reshard.mesh, reshard.from, reshard.target_mesh(), TargetDevices(reshard), plan,
               std::move(values), program);
}

std::string StepLabel(const Plan& plan, size_t index) {
  return absl::StrCat("reshard step ", index + 1, ", ", Name(plan.steps[index].kind));
}

std::vector<int> TargetDevices(const Reshard& reshard) {
  const DeviceIndex sources(reshard.mesh);
  const Mesh& mesh = reshard.target_mesh();
  std::vector<int> devices;
  int64_t count = reshard.mesh.size();
  for (int64_t position = 0; position < mesh.size(); ++position) {
    const std::optional<int64_t> source = sources.Find(mesh.DeviceAt(position));
    devices.push_back(source ? *source : count++);
  }
  return devices;
}

std::vector<int64_t> DevicesOf(const Reshard& reshard) {
  std::vector<int64_t> ids;
  ids.reserve(reshard.mesh.size());
  for (int64_t position = 0; position < reshard.mesh.size(); ++position) {
    ids.push_back(reshard.mesh.DeviceAt(position));
  }
  const std::vector<int> targets = TargetDevices(reshard);
  for (int64_t position = 0; position < targets.size(); ++position) {
    if (targets[position] == ids.size()) ids.push_back(reshard.target_mesh().DeviceAt(position));
  }
  return ids;
}

}  // namespace spmd
