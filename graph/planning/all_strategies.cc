#include "spmd/graph/planning/all_strategies.h"

#include <algorithm>

#include "spmd/pieces.h"
#include "spmd/rules/strategies.h"

namespace spmd::planning {
namespace {

// The largest shard of a dimension may be this many times the mean.
constexpr double kMaxImbalance = 1.5;

bool HasBlocks(const Layout& layout) {
  return !std::ranges::all_of(layout.all_cuts(), &Cut::is_axis);
}

bool HasBlocks(const Decision& decision) {
  const auto has = [](const std::optional<TensorSpec>& tensor) {
    return tensor && HasBlocks(tensor->layout);
  };
  return std::ranges::any_of(decision.inputs, has) || std::ranges::any_of(decision.outputs, has);
}

bool Passes(const Sharding& sharding) {
  return std::ranges::any_of(sharding.decision.strategy.uses,
                             [](const Use& use) { return use.kind != Use::kCutsFactor; });
}

// A slice of a cut dimension can be left as a pending sum, but that splits no work.
bool IsPendingSlice(const Sharding& sharding, const std::vector<Sharding>& all) {
  const Decision& decision = sharding.decision;
  return decision.inputs.size() == 1 && decision.cooperative && decision.outputs[0] &&
         decision.outputs[0]->layout.is_partial() &&
         std::ranges::any_of(all, [](const Sharding& other) {
           return Passes(other) && other.decision.strategy.reduce == Reduce::kProd;
         });
}

const TensorSpec& TypeAt(const Call& call, size_t port) {
  const size_t inputs = call.query.inputs.size();
  return port < inputs ? *call.query.inputs[port] : *call.results[port - inputs];
}

}  // namespace

AllStrategies::AllStrategies(Menus& menus, size_t most)
    : menus_(menus),
      layouts_(menus.context.layouts),
      most_(most),
      tries_blocks_(std::ranges::count_if(menus.context.spec.mesh.shape(),
                                          [](int64_t size) { return size > 1; }) <= 2) {}

const std::vector<std::vector<AllStrategies::Option>>& AllStrategies::OptionsByAxis(int32_t index) {
  const auto [entry, added] = options_.try_emplace(index);
  if (!added) return entry->second;
  const Mesh& mesh = menus_.context.spec.mesh;
  const Call& call = menus_.context.graph.calls[index];
  for (int axis = 0; axis < mesh.rank(); ++axis) {
    std::vector<Option>& options = entry->second.emplace_back();
    const auto shardings =
        Strategies(call.query, mesh.Axis(axis)).value_or(std::vector<Sharding>());
    for (const Sharding& sharding : shardings) {
      // Reductions pass through later, where one can be pending. Blocks start only at a split.
      if (Passes(sharding) || IsPendingSlice(sharding, shardings) ||
          (HasBlocks(sharding.decision) && !(tries_blocks_ && call.results.size() > 1))) {
        continue;
      }
      Option& option =
          options.emplace_back(layouts_.IdsOf(sharding.decision.inputs, call.query.inputs.size()));
      for (LayoutId output : layouts_.IdsOf(sharding.decision.outputs, call.results.size()))
        option.push_back(output);
    }
  }
  return entry->second;
}

LayoutId AllStrategies::Nested(LayoutId major, LayoutId minor, const TensorSpec& type) {
  if (minor == kReplicated) return major;
  Layout both;
  for (int dim = 0; dim < type.rank(); ++dim) {
    for (LayoutId id : {major, minor}) {
      for (const Cut& cut : layouts_[id].cuts(dim)) both.AddCut(dim, cut);
    }
  }
  for (LayoutId id : {major, minor}) {
    for (AxisPart part : layouts_[id].partial()) both.AddPartial(part, layouts_[id].reduce());
  }
  const LayoutId nested = layouts_.Normalized(both, type);
  for (int dim = 0; nested != kNone && dim < type.rank(); ++dim) {
    if (layouts_[minor].cuts(dim).empty()) continue;
    const Cuts cuts = layouts_[nested].cuts(dim);
    const auto padded =
        static_cast<double>(LargestLength(type.shape[dim], cuts) * GroupSize(PartsOf(cuts)));
    if (padded > kMaxImbalance * static_cast<double>(type.shape[dim])) return kNone;
  }
  return nested;
}

// The rule has the last word, and may spell one side otherwise than nesting does.
ChoiceId AllStrategies::Combined(ChoiceId id, const Option& option) {
  const Choice& choice = menus_.choices[id];
  const Call& call = menus_.context.graph.calls[menus_.sites.tasks[choice.task].call];
  Ids sides[2];
  bool fits[2] = {true, true};
  AxisSet axes = choice.axes;
  for (size_t port = 0; port < option.size(); ++port) {
    const bool output = port >= call.query.inputs.size();
    sides[output].push_back(
        option[port] == kNone ? kNone
                              : Nested(choice.ports[port].value, option[port], TypeAt(call, port)));
    if (option[port] == kNone) continue;
    fits[output] &= sides[output].back() != kNone;
    axes |= layouts_.axes(option[port]);
  }
  for (const bool output : {false, true}) {
    const Ids& side = sides[output];
    if (!fits[output]) continue;
    const ChoiceId found = output ? menus_.choices.Backward(choice.task, side)
                                  : menus_.choices.Forward(choice.task, side);
    if (found == kNone || menus_.choices[found].axes != axes) continue;
    const Port* first = menus_.choices[found].ports.data() + (output ? sides[0].size() : 0);
    const bool balanced = fits[!output] || std::ranges::any_of(option, [&](LayoutId layout) {
                            return layout != kNone && HasBlocks(layouts_[layout]);
                          });
    if (balanced &&
        std::ranges::equal(side, absl::MakeSpan(first, side.size()), {}, {}, &Port::value))
      return found;
  }
  return kNone;
}

void AllStrategies::AddExtended(ChoiceId choice, Ids& menu) {
  const ListId extended = Remembered(extended_, choice, [&] {
    Ids found = {choice};
    const auto& by_axis = OptionsByAxis(menus_.sites.tasks[menus_.choices[choice].task].call);
    for (size_t axis = 0; axis < by_axis.size(); ++axis) {
      if ((menus_.choices[choice].axes >> axis & 1) != 0) continue;
      for (ChoiceId coarse : Ids(found)) {
        for (const Option& option : by_axis[axis]) {
          if (found.size() < most_) AddDistinct(Combined(coarse, option), found);
        }
      }
    }
    return menus_.ListOf(found);
  });
  for (ChoiceId id : menus_.list(extended)) {
    if (menu.size() < most_) AddDistinct(id, menu);
  }
}

void AllStrategies::Adopt(int32_t task, size_t port, ListId layouts, Ids& menu) {
  if (!tries_blocks_) return;
  const Call& call = menus_.context.graph.calls[menus_.sites.tasks[task].call];
  const size_t input_count = call.query.inputs.size();
  Ids known;
  for (ChoiceId choice : menu) AddDistinct(menus_.choices[choice].ports[port].value, known);
  for (LayoutId layout : menus_.list(layouts)) {
    if (menu.size() >= most_ || std::ranges::contains(known, layout)) continue;
    // Each part of an axis multiplies the reshard planner's work.
    const Mesh& mesh = menus_.context.spec.mesh;
    if (!std::ranges::all_of(PartsOf(layouts_[layout].all_cuts()),
                             [&](AxisPart part) { return mesh.IsWholeAxis(part); }))
      continue;
    const bool output = port >= input_count;
    if (output && !HasBlocks(layouts_[layout])) continue;
    Ids side(output ? call.results.size() : input_count, output ? kNone : kReplicated);
    side[output ? port - input_count : port] = layout;
    const ChoiceId choice =
        output ? menus_.choices.Backward(task, side) : menus_.choices.Forward(task, side);
    if (choice == kNone) continue;
    const Ports& ports = menus_.choices[choice].ports;
    const auto is_sum = [&](Port laid) {
      return laid.value != kNone && layouts_.is_partial(laid.value);
    };
    if (ports[port].value == layout && (input_count > 1 || std::ranges::none_of(ports, is_sum)))
      AddExtended(choice, menu);
  }
}

void AllStrategies::AddForOp(int32_t task, absl::Span<const ListId> offered, Ids& menu) {
  AddExtended(menus_.choices.Forward(task, Ids(offered.size(), kReplicated)), menu);
  for (size_t port = 0; port < offered.size(); ++port) Adopt(task, port, offered[port], menu);
}

void AllStrategies::AddWished(int32_t task, absl::Span<const ListId> wished, Ids& menu) {
  const size_t first = menus_.choices[menu[0]].ports.size() - wished.size();
  for (size_t slot = 0; slot < wished.size(); ++slot) Adopt(task, first + slot, wished[slot], menu);
}

Ids AllStrategies::FinerLayouts(LayoutId layout, const TensorSpec& type) {
  const Mesh& mesh = menus_.context.spec.mesh;
  Ids finer = {layout};
  for (int axis = 0; axis < mesh.rank(); ++axis) {
    if ((layouts_.axes(layout) >> axis & 1) != 0) continue;
    for (LayoutId coarse : Ids(finer)) {
      for (int dim = 0; dim < type.rank() && finer.size() < most_; ++dim) {
        Layout cut;
        cut.AddCut(dim, Cut::By(mesh.Axis(axis)));
        AddDistinct(Nested(coarse, layouts_.Id(cut), type), finer);
      }
    }
  }
  return finer;
}

void AllStrategies::AddForSource(int32_t task, ListId wished, Ids& menu) {
  const Task& source = menus_.sites.tasks[task];
  const TensorSpec& type = menus_.context.graph.types[source.type];
  Ids values = {source.value};
  if (source.value == kNone) {
    if (!menus_.context.spec.search_activations || (source.flags & Task::kIsInput) != 0) {
      values = FinerLayouts(kReplicated, type);
      for (LayoutId wish : menus_.list(wished)) AddDistinct(wish, values);
    } else {
      values = {kReplicated};
    }
  }
  const bool open_state =
      (source.flags & (Task::kHasState | Task::kStateIsAnnotated)) == Task::kHasState &&
      !menus_.context.spec.search_activations;
  const bool follows = (source.flags & Task::kHasGradient) != 0 && source.grad == kNone;
  const auto add = [&](Port port, LayoutId state) {
    if (menu.size() < most_) AddDistinct(menus_.choices.Plain(task, {port}, {}, state), menu);
  };
  for (LayoutId value : values) {
    add({value, follows ? value : source.grad}, kNone);
    if (!open_state) continue;
    for (LayoutId state : FinerLayouts(follows ? value : layouts_.cuts(source.grad), type)) {
      add({value, follows ? state : source.grad}, follows || state == source.grad ? kNone : state);
    }
  }
}

}  // namespace spmd::planning
