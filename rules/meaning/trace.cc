#include "spmd/rules/meaning/trace.h"

#include <algorithm>

#include "spmd/error.h"
#include "spmd/rules/meaning/interpreter.h"
#include "spmd/rules/op.h"

namespace spmd {
namespace {

Loops LoopsOf(const Signature& signature, const Operand& operand, Formula& formula) {
  Loops loops;
  for (Term term : operand.terms()) {
    if (term.factor == signature.ragged()) {
      loops.push_back(formula.AddLoop(operand.sizes[term.dim]));
    } else if (std::ranges::contains(loops, term.factor)) {
      loops.push_back(formula.AddLoop(signature.size(term.factor)));
    } else {
      loops.push_back(term.factor);
    }
  }
  return loops;
}

// Calls `visit(loop, factor)` for each loop of `operand` that repeats one of its factors.
template <typename Visit>
void ForEachRepeat(const Signature& signature, const Operand& operand, const Loops& loops,
                   Visit visit) {
  for (size_t i = 0; i < loops.size(); ++i) {
    const int factor = operand.terms()[i].factor;
    if (loops[i] != factor && factor != signature.ragged()) visit(loops[i], factor);
  }
}

}  // namespace

Trace::Trace(const Signature& signature)
    : signature(signature),
      formula(Promote(signature.dtype(), DType::kFloat32)),
      outputs(signature.outputs.size()) {
  for (int factor = 0; factor < signature.factor_count(); ++factor) {
    formula.AddLoop(signature.size(factor));
  }
  for (const Operand& input : signature.inputs) {
    input_loops.push_back(LoopsOf(signature, input, formula));
    const Value argument =
        input.present ? formula.Argument(input.dtype, input_loops.back()) : Value();
    arguments.push_back(argument);
    inputs.push_back(argument ? Cast(argument, WorkingType(input.dtype)) : argument);
  }
  for (const Operand& output : signature.outputs) {
    const bool twin = signature.form().family->separates() && output.formal == 0;
    output_loops.push_back(twin ? input_loops[output_loops.size()]
                                : LoopsOf(signature, output, formula));
  }
}

absl::Status Trace::Run() {
  const Form& form = signature.form();
  const std::string& op = signature.query().op->name();
  if (!form.has_meaning()) {
    return Invalid("op", op, " is a rule for an unknown op, so there is nothing to run");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    ForEachRepeat(signature, signature.inputs[i], input_loops[i], [&](int loop, int factor) {
      inputs[i] = Take(inputs[i], {loop}, formula.Iota({factor}));
    });
  }
  if (form.family->traces()) form.family->TraceOutputs(signature, *this);
  SPMD_RETURN_IF_ERROR(Within(op + ".meaning", Interpret(form.meaning, 0, *this)));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!signature.outputs[i].present) {
      outputs[i] = {};
    } else if (!outputs[i] || !Without(outputs[i].loops(), output_loops[i]).empty()) {
      return Invalid(op + ".meaning", form.outputs[signature.outputs[i].formal].name,
                     outputs[i] ? " has a factor that its signature lacks" : " is not computed");
    }
    ForEachRepeat(signature, signature.outputs[i], output_loops[i], [&](int loop, int factor) {
      outputs[i] = Where(Equal(formula.Iota({loop}), formula.Iota({factor})), outputs[i], 0);
    });
  }
  return absl::OkStatus();
}

absl::Status Trace::Sample(int64_t seed) {
  SPMD_RETURN_IF_ERROR(Within(signature.query().op->name() + ".samples",
                              Interpret(signature.form().samples, seed, *this)));
  signature.form().family->TraceSamples(signature, *this);
  return absl::OkStatus();
}

}  // namespace spmd
