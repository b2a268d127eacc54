#include "spmd/graph/planning/choices.h"

#include <algorithm>
#include <utility>

#include "spmd/error.h"

namespace spmd::planning {
namespace {

enum Question : int32_t { kForward, kBackward };

void Lay(const Layouts& layouts, absl::Span<const LayoutId> ids, Operands& tensors) {
  for (size_t slot = 0; slot < std::min(ids.size(), tensors.size()); ++slot) {
    if (ids[slot] == kNone) tensors[slot].reset();
    if (tensors[slot]) tensors[slot]->layout = layouts[ids[slot]];
  }
}

bool Lie(const Operands& tensors, const Layouts& layouts, absl::Span<const LayoutId> ids) {
  for (size_t slot = 0; slot < std::min(ids.size(), tensors.size()); ++slot) {
    if (tensors[slot] && ids[slot] != kNone && tensors[slot]->layout != layouts[ids[slot]])
      return false;
  }
  return true;
}

// A gradient takes a pending average as a pending sum, which needs no communication.
bool LieButForScale(Operands tensors, const Layouts& layouts, absl::Span<const LayoutId> ids) {
  for (size_t slot = 0; slot < std::min(ids.size(), tensors.size()); ++slot) {
    if (!tensors[slot] || layouts[ids[slot]].reduce() != Reduce::kAvg) continue;
    tensors[slot]->layout.SetPartial(tensors[slot]->layout.partial(), Reduce::kAvg);
  }
  return Lie(tensors, layouts, ids);
}

Ids Key(int32_t task, Question question, const Ids& ids) {
  Ids key = ids;
  key.insert(key.end(), {task, question});
  return key;
}

}  // namespace

absl::StatusOr<Ruling> Rule(const Call& call, const Layouts& layouts,
                            absl::Span<const LayoutId> inputs, absl::Span<const LayoutId> outputs) {
  Ruling ruling{call.query};
  Query& query = ruling.query;
  Lay(layouts, inputs, query.inputs);
  Lay(layouts, inputs.subspan(query.inputs.size()), query.output_grads);
  SPMD_RETURN_IF_ERROR(Infer(query, ruling.decision));
  if (!Lie(ruling.decision.outputs, layouts, outputs)) {
    query.direction = Direction::kBackward;
    query.outputs = call.results;
    Lay(layouts, outputs, query.outputs);
    SPMD_RETURN_IF_ERROR(Infer(query, ruling.decision));
  } else if (!Lie(ruling.decision.inputs, layouts, inputs)) {
    query.inputs = ruling.decision.inputs;
    SPMD_RETURN_IF_ERROR(Infer(query, ruling.decision));
  }
  if (ruling.decision.cooperative) ruling.collectives = InnerCollectives(query, ruling.decision);
  return ruling;
}

void Choices::Ask(const Call& call, const Ids& inputs) {
  query_ = call.query;
  Lay(context_.layouts, inputs, query_.inputs);
}

Price Choices::PriceOfDecision(int32_t call) {
  Price price{.work = context_.workloads.Seconds(call, decision_, context_.spec.device)};
  if (!decision_.cooperative) return price;
  for (const InnerCollective& collective : InnerCollectives(query_, decision_)) {
    price += PriceOf(context_.spec.network, collective.axes, collective.bytes);
  }
  return price;
}

// A choice keeps only its layouts, so it counts only if Rule gives the same decision from those.
ChoiceId Choices::FromDecision(int32_t task, const Ids& asked) {
  const int32_t index = sites_.tasks[task].call;
  const Call& call = context_.graph.calls[index];
  const Ids inputs = context_.layouts.IdsOf(decision_.inputs, call.query.inputs.size());
  const Ids outputs = context_.layouts.IdsOf(decision_.outputs, call.results.size());
  if (query_.direction != Direction::kForward || inputs != asked) {
    absl::StatusOr<Ruling> ruling = Rule(call, context_.layouts, inputs, outputs);
    if (!ruling.ok() || !Lie(ruling->decision.inputs, context_.layouts, inputs) ||
        !Lie(ruling->decision.outputs, context_.layouts, outputs)) {
      return kNone;
    }
    query_ = std::move(ruling->query);
    decision_ = std::move(ruling->decision);
  }
  Ports ports;
  for (LayoutId layout : inputs) ports.push_back({layout});
  for (LayoutId layout : outputs) ports.push_back({layout});
  return WithGradient(task, std::move(ports), PriceOfDecision(index), {});
}

ChoiceId Choices::WithGradient(int32_t task, Ports ports, Price forward, const AxisParts& pending) {
  Price price = forward;
  if (const int32_t index = sites_.tasks[task].grad_call; index != kNone) {
    Layouts& layouts = context_.layouts;
    const Call& call = context_.graph.calls[index];
    const size_t input_count = call.query.inputs.size();
    Ids inputs;
    Ids grads;
    for (size_t port = 0; port < ports.size(); ++port) {
      const LayoutId value = ports[port].value;
      if (port < input_count) {
        inputs.push_back(value);
        continue;
      }
      const bool flows = call.query.output_grads[port - input_count].has_value();
      grads.push_back(flows ? layouts.WithPartial(layouts.cuts(value), pending, Reduce::kSum)
                            : kNone);
      ports[port].grad = grads.back();
    }
    Ask(call, inputs);
    Lay(layouts, grads, query_.output_grads);
    if (!Infer(query_, decision_).ok() || !LieButForScale(decision_.inputs, layouts, inputs) ||
        !Lie(decision_.output_grads, layouts, grads)) {
      return kNone;
    }
    for (size_t port = 0; port < input_count; ++port) {
      if (call.results[port]) ports[port].grad = layouts.Id(decision_.input_grads[port]->layout);
    }
    price += PriceOfDecision(index);
  }
  const ChoiceId id = Plain(task, ports, price);
  forward_prices_[id] = forward;
  return id;
}

ChoiceId Choices::Forward(int32_t task, const Ids& inputs) {
  return Remembered(by_question_, Key(task, kForward, inputs), [&] {
    Ask(context_.graph.calls[sites_.tasks[task].call], inputs);
    return Infer(query_, decision_).ok() ? FromDecision(task, inputs) : kNone;
  });
}

ChoiceId Choices::Backward(int32_t task, const Ids& outputs) {
  return Remembered(by_question_, Key(task, kBackward, outputs), [&] {
    const Call& call = context_.graph.calls[sites_.tasks[task].call];
    if (!call.unknown.empty()) return kNone;
    query_ = call.query;
    query_.direction = Direction::kBackward;
    query_.outputs = call.results;
    Lay(context_.layouts, outputs, query_.outputs);
    return Infer(query_, decision_).ok() ? FromDecision(task, {}) : kNone;
  });
}

ChoiceId Choices::PassingGradient(ChoiceId choice, const AxisParts& parts) {
  const Choice& plain = choices_[choice];
  const int32_t grad_call = sites_.tasks[plain.task].grad_call;
  if (grad_call == kNone || !context_.graph.calls[grad_call].unknown.empty()) return kNone;
  return WithGradient(plain.task, plain.ports, forward_prices_[choice], parts);
}

ChoiceId Choices::Plain(int32_t task, const Ports& ports, Price price, LayoutId state) {
  Ids key = {task, state};
  for (Port port : ports) key.insert(key.end(), {port.value, port.grad});
  const auto [entry, added] = by_ports_.try_emplace(std::move(key), choices_.size());
  if (added) {
    Choice& choice = choices_.emplace_back(Choice{task, ports, price, 0, state});
    for (Port port : ports)
      choice.axes |= port.value == kNone ? 0 : context_.layouts.axes(port.value);
    forward_prices_.emplace_back();
  }
  return entry->second;
}

AxisParts Choices::BusyParts(ChoiceId choice) const {
  AxisParts busy;
  for (Port port : choices_[choice].ports) {
    if (port.value == kNone) continue;
    const Layout& layout = context_.layouts[port.value];
    for (AxisPart part : PartsOf(layout.all_cuts())) busy.push_back(part);
    busy.insert(busy.end(), layout.partial().begin(), layout.partial().end());
  }
  return busy;
}

}  // namespace spmd::planning
