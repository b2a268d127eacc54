#include "spmd/frontend/pt2/variables.h"

#include <utility>

#include "spmd/error.h"

namespace spmd::pt2 {
namespace {

// Each write costs as many steps as its view is deep.
constexpr int kMaxViewDepth = 256;

absl::Status TooDeep() {
  return Invalid("", "memory is written through or under more than the limit of ", kMaxViewDepth,
                 " views of views");
}

}  // namespace

VariableId Variables::Add(TensorId value) {
  const auto id = static_cast<VariableId>(variables_.size());
  variables_.push_back({value, id, 0});
  return id;
}

std::vector<VariableId> Variables::AddViews(ViewCall call, absl::Span<const TensorId> values,
                                            int piece) {
  const Variable base = variables_[call.base];
  const ViewCall& kept = calls_.emplace_back(std::move(call));
  std::vector<VariableId> ids;
  for (TensorId value : values) {
    variables_.push_back({value, base.owner, base.writes, &kept, piece++});
    ids.push_back(static_cast<VariableId>(variables_.size()) - 1);
  }
  return ids;
}

absl::StatusOr<TensorId> Variables::Run(const Variable& variable, const Body& body,
                                        TensorId result) {
  const ViewCall& call = *variable.view;
  const TensorId base = variables_[call.base].value;
  Arguments arguments = call.arguments;
  Value& viewed = arguments[call.viewed].value;
  (viewed.kind == Value::kList ? viewed.items[variable.piece] : viewed) = Value::Of(base);
  const absl::StatusOr<Value> value =
      interpreter_.Run(call.overload, body, std::move(arguments),
                       {.recorded = &call.recorded, .result = result, .piece = variable.piece});
  if (!value.ok() && !absl::IsUnimplemented(value.status())) return value.status();
  TensorId tensor = kNone;
  if (value.ok()) {
    tensor = (variable.piece < std::ssize(value->items) ? value->items[variable.piece] : *value)
                 .tensor();
  }
  const TensorId like = result == kNone ? variable.value : base;
  if (tensor != kNone && graph_.tensors[tensor].type == graph_.tensors[like].type) return tensor;
  return Invalid("", "it writes through this view from ", call.overload.key,
                 ", which spmd cannot follow; clone the view first");
}

absl::StatusOr<TensorId> Variables::Read(VariableId id) {
  const int32_t writes = variables_[variables_[id].owner].writes;
  std::vector<VariableId> stale;
  for (VariableId at = id; variables_[at].writes != writes; at = variables_[at].view->base) {
    if (stale.size() == kMaxViewDepth) return TooDeep();
    stale.push_back(at);
  }
  for (; !stale.empty(); stale.pop_back()) {
    Variable& view = variables_[stale.back()];
    const bool stopped = interpreter_.stops_gradients();
    interpreter_.StopGradients(view.view->stops_gradients);
    SPMD_ASSIGN_OR_RETURN(view.value, Run(view, view.view->overload.entry->body, kNone));
    interpreter_.StopGradients(stopped);
    view.writes = writes;
  }
  return variables_[id].value;
}

absl::Status Variables::Write(VariableId id, TensorId value) {
  SPMD_ASSIGN_OR_RETURN(const TensorId old, Read(id));
  if (graph_.tensors[old].type != graph_.tensors[value].type) {
    return Invalid("", "it changes a tensor's shape or dtype in place, which spmd cannot follow");
  }
  const Variable& owner = variables_[variables_[id].owner];
  if (graph_.tensors[owner.value].role == Role::kParameter && interpreter_.stops_gradients()) {
    return Invalid("", "it changes the parameter ", NameOf(graph_, owner.value),
                   " in place, which only the optimizer may do");
  }
  if (interpreter_.stops_gradients() && interpreter_.IsTrained(owner.value)) {
    return Invalid("",
                   "it writes, under no_grad, to a tensor that has a gradient; clone that first");
  }
  const int32_t writes = owner.writes + 1;
  for (int depth = 0; depth <= kMaxViewDepth; ++depth) {
    Variable& variable = variables_[id];
    variable.value = value;
    variable.writes = writes;
    if (variable.view == nullptr) return absl::OkStatus();
    SPMD_ASSIGN_OR_RETURN(value, Run(variable, variable.view->overload.entry->back, value));
    id = variable.view->base;
  }
  return TooDeep();
}

}  // namespace spmd::pt2
