#include "spmd/graph/planning/proposals.h"

#include <algorithm>

#include "spmd/graph/planning/written.h"

namespace spmd::planning {
namespace {

// The most choices of cuts in a menu, by breadth, and the multiples of that with their variants.
constexpr size_t kMaxAnnotatedChoices = 24;
constexpr size_t kMaxSearchedChoices = 512;
constexpr size_t kForCuts = 1;
constexpr size_t kForPartials = 2;
constexpr size_t kForGradients = 4;
// Of an op's inputs' layouts, and of the inputs that get their way in a conflict.
constexpr size_t kMaxCombinations = 32;
constexpr size_t kMaxLeaders = 4;

// One layout from each of `options`, the first ones first.
std::vector<Ids> Combinations(const std::vector<Ids>& options) {
  std::vector<Ids> combinations(1);
  for (const Ids& layouts : options)
    combinations[0].push_back(layouts.empty() ? kNone : layouts[0]);
  for (size_t slot = 0; slot < options.size(); ++slot) {
    const size_t count = combinations.size();
    for (size_t i = 0; i < count; ++i) {
      for (size_t k = 1; k < options[slot].size() && combinations.size() < kMaxCombinations; ++k) {
        combinations.push_back(combinations[i]);
        combinations.back()[slot] = options[slot][k];
      }
    }
  }
  return combinations;
}

}  // namespace

Proposals::Proposals(Menus& menus, Breadth breadth)
    : menus_(menus), choices_(menus.choices), context_(menus.context), layouts_(context_.layouts) {
  if (breadth == Breadth::kAll) {
    all_.emplace(menus, kMaxSearchedChoices);
    return;
  }
  for (const Wire& wire : menus.sites.wires) {
    const LayoutId layout = context_.annotated.layouts[wire.tensor];
    if (layout == kNone || wire.is_weight) continue;
    const AxisSet axes = layouts_.axes(layouts_.cuts(layout));
    data_axes_ |= axes;
    if (context_.graph.tensors[wire.tensor].role == Role::kInput) batch_axes_ |= axes;
  }
}

void Proposals::Add(ChoiceId choice, size_t rounds, Ids& menu) const {
  if (menu.size() < rounds * (all_ ? kMaxSearchedChoices : kMaxAnnotatedChoices))
    AddDistinct(choice, menu);
}

Ids Proposals::Pending(ListId layouts) {
  Ids pending;
  for (LayoutId id : menus_.list(layouts)) {
    if (layouts_.is_partial(id))
      AddDistinct(layouts_.WithPartial(kReplicated, layouts_[id].partial(), layouts_[id].reduce()),
                  pending);
  }
  return pending;
}

template <typename AxesOf>
void Proposals::KeepBusiest(Ids& ids, AxesOf axes_of) const {
  if (ids.size() < 2 || data_axes_ == 0) return;
  const Ids all = ids;
  ids.clear();
  for (int32_t id : all) {
    const AxisSet own = axes_of(id) & data_axes_;
    const auto is_busier = [&](int32_t other) {
      const AxisSet axes = axes_of(other) & data_axes_;
      return axes != own && (axes & own) == own;
    };
    if (std::ranges::none_of(all, is_busier)) ids.push_back(id);
  }
}

ChoiceId Proposals::Laid(int32_t task, LayoutId layout) {
  const Task& own = menus_.sites.tasks[task];
  const size_t ports = own.kind == Task::kMerge ? 3 : own.kind == Task::kPin ? 2 : 1;
  const LayoutId grad = (own.flags & Task::kHasGradient) == 0 ? kNone
                        : own.grad == kNone                   ? layout
                                                              : own.grad;
  return choices_.Plain(task, Ports(ports, {layout, grad}));
}

ChoiceId Proposals::Written(int32_t task, LayoutId before, LayoutId after) {
  return choices_.Plain(task, {{before}, {after}},
                        context_.reshards.Of(menus_.sites.tasks[task].type, before, after).price);
}

void Proposals::Settle(int32_t task, const Ids& inputs, Ids& found) {
  const ChoiceId answer = choices_.Forward(task, inputs);
  AddDistinct(answer, found);
  const Operands& types = context_.graph.calls[menus_.sites.tasks[task].call].query.inputs;
  Ids kept = inputs;
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (inputs[slot] == kNone) continue;
    const LayoutId needed = answer == kNone ? kReplicated : choices_[answer].ports[slot].value;
    kept[slot] = layouts_.Common(inputs[slot], needed, *types[slot]);
  }
  if (kept == inputs) return;
  AddDistinct(choices_.Forward(task, kept), found);
  size_t leaders = 0;
  for (size_t leader = 0; leader < inputs.size() && leaders < kMaxLeaders; ++leader) {
    if (inputs[leader] == kept[leader]) continue;
    ++leaders;
    Ids yielded = inputs;
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (slot == leader || inputs[slot] == kNone) continue;
      yielded[slot] = layouts_.Without(inputs[slot], layouts_.axes(inputs[leader]), *types[slot]);
    }
    AddDistinct(choices_.Forward(task, yielded), found);
  }
}

// A weight that is cut along the batch's axis is cut for memory's sake. Even where no batch is in
// its way, as in a table of positions, gathering it may cost less than what its cut leads to.
ChoiceId Proposals::WithWeightsGathered(int32_t task, const std::vector<Ids>& options) {
  const Task& own = menus_.sites.tasks[task];
  if (own.weights == 0) return kNone;
  const Operands& types = context_.graph.calls[own.call].query.inputs;
  // Any other op on weights alone would only keep a gathered copy for longer.
  const auto is_index = [](const auto& type) { return type && !IsFloat(type->dtype); };
  if ((own.flags & Task::kOnWeights) != 0 && std::ranges::none_of(types, is_index)) return kNone;
  Ids inputs;
  for (size_t slot = 0; slot < options.size(); ++slot) {
    const LayoutId first = options[slot].empty() ? kNone : options[slot][0];
    const bool weight = slot < 32 && (own.weights >> slot & 1) != 0;
    inputs.push_back(weight && first != kNone ? layouts_.Without(first, batch_axes_, *types[slot])
                                              : first);
  }
  return choices_.Forward(task, inputs);
}

void Proposals::FollowOp(int32_t task, absl::Span<const ListId> offered, Ids& menu) {
  std::vector<Ids> options;
  for (ListId list : offered) {
    KeepBusiest(options.emplace_back(menus_.list(list)),
                [&](LayoutId id) { return layouts_.axes(id); });
  }
  Ids found;
  for (const Ids& inputs : Combinations(options)) Settle(task, inputs, found);
  KeepBusiest(found, [&](ChoiceId id) { return choices_[id].axes; });
  for (ChoiceId choice : found) Add(choice, kForCuts, menu);
  Add(WithWeightsGathered(task, options), kForCuts, menu);
}

void Proposals::FollowCuts(int32_t task, absl::Span<const ListId> offered, Ids& menu) {
  const Task& own = menus_.sites.tasks[task];
  if (own.kind == Task::kOp)
    return all_ ? all_->AddForOp(task, offered, menu) : FollowOp(task, offered, menu);
  if (own.value != kNone || own.kind == Task::kSource) {
    return AddDistinct(Laid(task, std::max(own.value, kReplicated)), menu);
  }
  Ids layouts;
  for (ListId list : offered) {
    for (LayoutId layout : menus_.list(list)) AddDistinct(layout, layouts);
  }
  KeepBusiest(layouts, [&](LayoutId id) { return layouts_.axes(id); });
  for (LayoutId layout : layouts) {
    if (own.kind != Task::kWritten) {
      Add(Laid(task, layout), kForCuts, menu);
      continue;
    }
    const Ring ring(context_, own.call, own.type);
    const LayoutId after = ring.After(layout);
    Add(Written(task, ring.Before(layout), after), kForCuts, menu);
    if (context_.spec.rewrite &&
        context_.graph.collectives[own.call].kind == WrittenCollective::kOwnSlice) {
      Add(Written(task, after, after), kForCuts, menu);
    }
  }
}

void Proposals::RefineOp(int32_t task, ChoiceId choice, size_t slot, LayoutId wish, Ids& menu) {
  const Call& call = context_.graph.calls[menus_.sites.tasks[task].call];
  const Choice& coarse = choices_[choice];
  const LayoutId made = coarse.ports[call.query.inputs.size() + slot].value;
  const AxisSet idle = layouts_.axes(wish) & ~coarse.axes;
  if (idle == 0 || layouts_.Without(wish, idle, *call.results[slot]) != layouts_.cuts(made)) return;
  Ids outputs(call.results.size(), kNone);
  outputs[slot] = layouts_.WithPartial(wish, layouts_[made].partial(), layouts_[made].reduce());
  const ChoiceId fine = choices_.Backward(task, outputs);
  if (fine != kNone && choices_[fine].axes == (coarse.axes | idle)) Add(fine, kForCuts, menu);
}

void Proposals::Refine(int32_t task, absl::Span<const ListId> wished, Ids& menu) {
  const Task& own = menus_.sites.tasks[task];
  if (all_ && own.kind == Task::kOp) return all_->AddWished(task, wished, menu);
  if (all_ && own.kind == Task::kSource) {
    all_->AddForSource(task, wished[0], menu);
    return PreferSmallest(own, menu);
  }
  if (own.value != kNone || (own.kind == Task::kSource && (own.flags & Task::kIsInput) == 0))
    return;
  for (ChoiceId choice : Ids(menu)) {
    for (size_t slot = 0; slot < wished.size(); ++slot) {
      for (LayoutId wish : menus_.list(wished[slot])) {
        const Choice& coarse = choices_[choice];
        if (own.kind == Task::kOp) {
          RefineOp(task, choice, slot, wish, menu);
        } else if (own.kind != Task::kWritten) {
          if ((coarse.axes & ~layouts_.axes(wish)) == 0) Add(Laid(task, wish), kForCuts, menu);
        } else if (const Ring ring(context_, own.call, own.type);
                   context_.spec.rewrite &&
                   context_.graph.collectives[own.call].kind == WrittenCollective::kAllReduce &&
                   ring.Before(wish) == coarse.ports[0].value) {
          Add(Written(task, ring.Before(wish), wish), kForCuts, menu);
        }
      }
    }
  }
  if (own.kind == Task::kSource) PreferSmallest(own, menu);
}

// Slicing is free, so without this an input would tie with its whole copy.
void Proposals::PreferSmallest(const Task& source, Ids& menu) const {
  std::ranges::stable_sort(menu, {}, [&](ChoiceId choice) {
    return layouts_.Bytes(choices_[choice].ports[0].value, context_.graph.types[source.type]);
  });
}

void Proposals::ReshardEarlier(int32_t task, absl::Span<const ListId> wished, Ids& menu) {
  const Task& own = menus_.sites.tasks[task];
  if (all_ || own.kind != Task::kOp || (own.flags & Task::kOnWeights) != 0 || wished.size() != 1)
    return;
  for (LayoutId wish : menus_.list(wished[0])) {
    const auto gives = [&](ChoiceId choice) { return choices_[choice].ports.back().value == wish; };
    if (std::ranges::any_of(menu, gives) || !context_.workloads[own.call].moves) continue;
    Add(choices_.Backward(task, {wish}), kForPartials, menu);
  }
}

AxisParts Proposals::IdleParts(ChoiceId choice, LayoutId pending) const {
  AxisParts idle;
  if (!layouts_.is_partial(pending)) return idle;
  const AxisParts busy = choices_.BusyParts(choice);
  for (AxisPart part : layouts_[pending].partial()) {
    if (!Overlaps(busy, part)) idle.push_back(part);
  }
  return idle;
}

void Proposals::PassPartials(int32_t task, absl::Span<const ListId> offered, Ids& menu) {
  const Task& own = menus_.sites.tasks[task];
  if (own.kind != Task::kOp && (own.kind != Task::kMerge || own.value != kNone)) return;
  if (all_ && (own.flags & Task::kIsHeavy) != 0) return;
  std::vector<Ids> pendings;
  for (ListId list : offered) pendings.push_back(Pending(list));
  for (size_t i = 0; i < menu.size(); ++i) {
    const Ports& ports = choices_[menu[i]].ports;
    for (size_t slot = 0; slot < offered.size(); ++slot) {
      for (LayoutId pending : pendings[slot]) {
        const AxisParts idle = IdleParts(menu[i], pending);
        const LayoutId needed = ports[slot].value;
        const Reduce reduce = layouts_[pending].reduce();
        if (idle.empty() || (layouts_.is_partial(needed) && layouts_[needed].reduce() != reduce))
          continue;
        const LayoutId passed = layouts_.WithPartial(needed, idle, reduce);
        if (own.kind == Task::kMerge) {
          Add(Laid(task, passed), kForPartials, menu);
          continue;
        }
        Ids inputs;
        for (size_t port = 0; port < offered.size(); ++port)
          inputs.push_back(port == slot ? passed : ports[port].value);
        const ChoiceId choice = choices_.Forward(task, inputs);
        if (choice != kNone && choices_[choice].ports[slot].value == passed)
          Add(choice, kForPartials, menu);
      }
    }
  }
}

void Proposals::PassGradients(int32_t task, absl::Span<const ListId> wished_grads, Ids& menu) {
  const Task& own = menus_.sites.tasks[task];
  if (own.grad_call == kNone ||
      (all_ && (own.flags & (Task::kIsHeavy | Task::kOnWeights)) == Task::kIsHeavy))
    return;
  const Ids plain = menu;
  for (ListId grads : wished_grads) {
    for (LayoutId pending : Pending(grads)) {
      for (ChoiceId choice : plain) {
        const AxisParts idle = IdleParts(choice, pending);
        if (!idle.empty()) Add(choices_.PassingGradient(choice, idle), kForGradients, menu);
      }
    }
  }
}

void Proposals::Share(int32_t task, absl::Span<const ListId> lists, Ids& menu) {
  const Task& own = menus_.sites.tasks[task];
  const bool has_gradient = (own.flags & Task::kHasGradient) != 0;
  const Ids pendings = Pending(lists[2]);
  for (LayoutId value : menus_.list(menus_.Union(lists[0], lists[1]))) {
    const LayoutId cuts = layouts_.cuts(value);
    // Each addition reads two terms and writes one.
    const double bytes = 3.0 * std::max(own.call - 1, 0) *
                         static_cast<double>(layouts_.Bytes(cuts, context_.graph.types[own.type]));
    const Price sums{.work = bytes / context_.spec.device.bandwidth};
    const ChoiceId plain = choices_.Plain(task, {{value, has_gradient ? cuts : kNone}}, sums);
    AddDistinct(plain, menu);
    if (!has_gradient) continue;
    for (LayoutId pending : pendings) {
      const LayoutId grad = layouts_.WithPartial(cuts, IdleParts(plain, pending), Reduce::kSum);
      Add(choices_.Plain(task, {{value, grad}}, sums), kForGradients, menu);
    }
  }
}

}  // namespace spmd::planning
