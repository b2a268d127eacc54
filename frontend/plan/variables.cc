#include "spmd/frontend/plan/variables.h"

#include <algorithm>
#include <utility>

#include "absl/strings/strip.h"

#include "spmd/text.h"

namespace spmd {
namespace {

constexpr char kStopGradient[] = "stop_gradient";
constexpr size_t kLongestPath = 512;

std::string Join(absl::string_view scope, absl::string_view name) {
  return absl::StrCat(scope, scope.empty() ? "" : ".", name);
}

absl::Status CheckLength(const std::string& path) {
  if (path.size() <= kLongestPath) return absl::OkStatus();
  return Invalid("", "with its scopes, a name is longer than the limit of ", kLongestPath);
}

}  // namespace

absl::Status Variables::Enter(absl::string_view scope) {
  scopes_.push_back(Join(scopes_.back(), scope));
  builder_.SetScope(scopes_.back());
  return CheckLength(scopes_.back());
}

void Variables::Leave() {
  scopes_.pop_back();
  builder_.SetScope(scopes_.back());
}

absl::Status Variables::Declare(absl::string_view name, Role role, const TensorSpec& type,
                                Contents contents) {
  const std::string path = Join(scope(), name);
  SPMD_RETURN_IF_ERROR(CheckLength(path));
  SPMD_ASSIGN_OR_RETURN(
      values_[path], builder_.AddSource(path, role, type.shape, type.dtype, std::move(contents)));
  return absl::OkStatus();
}

std::string Variables::PathOf(absl::string_view name) const {
  for (size_t depth = scopes_.size(); depth-- > 0;) {
    if (std::string path = Join(scopes_[depth], name); values_.contains(path)) return path;
  }
  return Join(scope(), name);
}

TensorId Variables::Find(absl::string_view name) const {
  const auto found = values_.find(PathOf(name));
  return found == values_.end() ? kNone : found->second;
}

absl::StatusOr<TensorId> Variables::Get(absl::string_view name) const {
  if (const TensorId tensor = Find(name); tensor != kNone) return tensor;
  std::vector<std::string> known;
  for (const auto& variable : values_) {
    for (const std::string& scope : scopes_) {
      absl::string_view relative = variable.first;
      if (absl::ConsumePrefix(&relative, Join(scope, ""))) known.emplace_back(relative);
    }
  }
  std::ranges::sort(known);
  return Invalid("", UnknownName("tensor", name, known));
}

absl::Status Variables::Assign(absl::string_view name, TensorId tensor) {
  values_[PathOf(name)] = tensor;
  std::string path = Join(scope(), name);
  SPMD_RETURN_IF_ERROR(CheckLength(path));
  const TensorId holder = builder_.Find(path);
  if (holder != kNone && holder != tensor) absl::StrAppend(&path, "#", ++repeats_[path] + 1);
  return builder_.Name(tensor, std::move(path));
}

void Variables::Restore(absl::string_view name, TensorId tensor) {
  if (tensor == kNone) {
    values_.erase(PathOf(name));
  } else {
    values_[PathOf(name)] = tensor;
  }
}

absl::StatusOr<TensorId> Variables::Run(const GraphStatement& statement) {
  const Targets& targets = statement.targets;
  SPMD_ASSIGN_OR_RETURN(const TensorIds outputs, Evaluate(statement.value, targets));
  if (targets.size() > outputs.size()) {
    return Invalid("", "there are ", targets.size(), " names, but ", statement.value.name,
                   " gives only ", outputs.size());
  }
  for (size_t slot = 0; slot < targets.size(); ++slot) {
    const auto& [name, declared] = targets[slot];
    if (name == "_") continue;
    if (outputs[slot] == kNone) {
      return Invalid("", "this call leaves out the output that ", name, " names; write _ for it");
    }
    const TensorSpec& type = builder_.graph().type(outputs[slot]);
    if (declared && *declared != type) {
      return Invalid("", name, " is ", ToText(type, Mesh()), ", not ", ToText(*declared, Mesh()));
    }
    SPMD_RETURN_IF_ERROR(Assign(name, outputs[slot]));
  }
  return outputs[0];
}

absl::StatusOr<TensorIds> Variables::Evaluate(const GraphTerm& term, const Targets& targets) {
  if (term.name.empty()) return TensorIds{kNone};
  if (!term.is_call) {
    SPMD_ASSIGN_OR_RETURN(const TensorId tensor, Get(term.name));
    return TensorIds{tensor};
  }
  TensorIds inputs;
  for (const GraphTerm& operand : term.operands) {
    SPMD_ASSIGN_OR_RETURN(const TensorIds outputs, Evaluate(operand, {}));
    inputs.push_back(outputs[0]);
  }
  if (term.name == kStopGradient || IsCollective(term.name)) {
    SPMD_ASSIGN_OR_RETURN(const TensorId output, CallSpecial(term, inputs));
    return TensorIds{output};
  }
  absl::StatusOr<TensorIds> outputs = CallOp(term, std::move(inputs), targets);
  if (outputs.ok() && outputs->empty()) return Invalid("", term.name, " gives no tensor");
  return outputs;
}

absl::StatusOr<TensorId> Variables::CallSpecial(const GraphTerm& call, const TensorIds& inputs) {
  if (inputs.size() != 1) return Invalid("", call.name, " takes one tensor, not ", inputs.size());
  if (call.name != kStopGradient) {
    SPMD_ASSIGN_OR_RETURN(WrittenCollective written, BindCollective(call.name, call.attrs, rings_));
    return builder_.AddCollective(std::move(written), inputs[0]);
  }
  builder_.StopGradients(true);
  absl::StatusOr<TensorId> output = builder_.Apply("assign", inputs, call.attrs);
  builder_.StopGradients(false);
  return output;
}

absl::StatusOr<TensorIds> Variables::CallOp(const GraphTerm& call, TensorIds inputs,
                                            const Targets& targets) {
  if (builder_.registry().Find(call.name).ok()) {
    return builder_.Add(call.name, std::move(inputs), call.attrs);
  }
  Operands outputs;
  for (const GraphStatement::Target& target : targets) outputs.push_back(target.type);
  if (!outputs.empty() && !std::ranges::contains(outputs, std::optional<TensorSpec>())) {
    return builder_.AddUnknown(call.name, std::move(inputs), std::move(outputs));
  }
  std::vector<std::string> known = builder_.registry().Names();
  for (std::string& name : CollectiveNames()) known.push_back(std::move(name));
  known.emplace_back(kStopGradient);
  return Invalid("", UnknownName("op", call.name, known),
                 " (an op with no rule needs the type of each output, as in y: f32[8,4] = ...)");
}

}  // namespace spmd
