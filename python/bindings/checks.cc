// Validation of one answer, and checks of a rule.
#include "objects.h"

#include "spmd/frontend/check_report.h"
#include "spmd/frontend/op_report.h"
#include "spmd/frontend/op_request.h"
#include "spmd/frontend/verdict_report.h"
#include "spmd/text.h"
#include "spmd/validate/kernel.h"
#include "spmd/validate/op.h"
#include "spmd/validate/reshard.h"

namespace spmd::python {
namespace {

VerdictObject Validated(const BackendOptions& options,
                        absl::FunctionRef<absl::StatusOr<Verdict>(Backend&)> validate) {
  VerdictObject result;
  RunOnBackend(options, [&](Backend& backend, const Poll&) -> absl::Status {
    SPMD_ASSIGN_OR_RETURN(const Verdict verdict, validate(backend));
    result = {verdict.ok(), verdict.max_error, verdict.failure};
    AppendVerdict(verdict, Format::kText, result.text);
    return absl::OkStatus();
  });
  return result;
}

using Claim = std::vector<std::optional<LayoutObject>>;

VerdictObject ValidateDecision(const DecisionObject& self, const std::optional<Claim>& outputs,
                               const BackendOptions& backend, int64_t seed, int draws) {
  const ValidateOptions options{seed, draws};
  if (!outputs) {
    return Validated(backend,
                     [&](Backend& on) { return ValidateOp(self.query, *self.mesh, on, options); });
  }
  Query query{self.query.op, Direction::kForward, self.query.attrs, self.query.inputs};
  for (const std::optional<LayoutObject>& output : *outputs) {
    if (output && !output->mesh->SameGrid(*self.mesh)) {
      Raise(Invalid(Indexed("claim", query.outputs.size()), "lies on another mesh than the op"));
    }
    query.outputs.push_back(output ? std::optional(output->tensor) : std::nullopt);
  }
  const Decision claim = Take(ClaimOfCall(query));
  return Validated(
      backend, [&](Backend& on) { return ValidateClaim(query, claim, *self.mesh, on, options); });
}

VerdictObject ValidateSteps(const ReshardObject& self, const BackendOptions& backend, int64_t seed,
                            int draws) {
  return Validated(backend, [&](Backend& on) {
    return ValidatePlan(self.request.reshard, self.plan, on, {seed, draws});
  });
}

// Calls `function(inputs, attrs)`. A tensor goes in as (shape, dtype, elements), and comes back as
// (shape, elements).
class PythonKernel {
 public:
  explicit PythonKernel(nb::callable function) : function_(std::move(function)) {}

  absl::StatusOr<KernelOutputs> Run(const Query& call, const Values& inputs) {
    SPMD_RETURN_IF_ERROR(Poll());
    try {
      nb::list tensors;
      for (size_t slot = 0; slot < inputs.size(); ++slot) {
        tensors.append(inputs[slot] ? Packed(*call.inputs[slot], *inputs[slot]) : nb::none());
      }
      KernelOutputs outputs;
      for (nb::handle output : function_(tensors, AttrsOf(call))) {
        outputs.push_back(output.is_none() ? std::nullopt : std::optional(Unpacked(output)));
      }
      return outputs;
    } catch (nb::python_error& error) {
      interrupted_ = !error.matches(PyExc_Exception);
      const nb::handle raised = error_.emplace(std::move(error)).value();
      return absl::AbortedError(absl::StrCat("the kernel raised ", nb::repr(raised).c_str()));
    }
  }

  absl::Status Poll() const { return interrupted_ ? absl::AbortedError("") : absl::OkStatus(); }

  // Raises what the function did, if that is what ended the check.
  void Rethrow(const absl::Status& result) {
    if (interrupted_ || absl::IsAborted(result)) throw *std::move(error_);
  }

 private:
  static nb::object Packed(const TensorSpec& tensor, const Buffer& values) {
    nb::list elements;
    for (int64_t i = 0; i < values.size(); ++i) {
      IsFloat(tensor.dtype) ? elements.append(values.Get(i))
                            : elements.append(values.GetInteger(i));
    }
    return nb::make_tuple(TupleOf(tensor.shape), std::string(Name(tensor.dtype)), elements);
  }

  static KernelOutput Unpacked(nb::handle output) {
    const auto shape = nb::cast<std::vector<int64_t>>(output[0]);
    const auto elements = nb::cast<nb::list>(output[1]);
    const bool real = !elements.empty() && nb::isinstance<nb::float_>(elements[0]);
    Buffer values(real ? DType::kFloat64 : DType::kInt64, elements.size());
    for (int64_t i = 0; i < values.size(); ++i) {
      real ? values.Set(i, nb::cast<double>(elements[i]))
           : values.SetInteger(i, nb::cast<int64_t>(elements[i]));
    }
    return {Shape(shape.begin(), shape.end()), std::move(values)};
  }

  nb::callable function_;
  std::optional<nb::python_error> error_;  // the last
  bool interrupted_ = false;
};

struct FindingsObject {
  std::optional<std::string> wrong;
  std::vector<std::string> missed;
  std::vector<std::string> stale;
  int64_t strategies;
  int64_t cases;
  int64_t inconclusive;
  std::string text;
};

FindingsObject Described(const Findings& findings, std::string text) {
  FindingsObject result{{},
                        {},
                        findings.stale,
                        findings.strategies,
                        findings.cases,
                        findings.inconclusive,
                        std::move(text)};
  if (findings.wrong) result.wrong = findings.wrong->reason;
  for (const Miss& miss : findings.missed) result.missed.push_back(miss.Key());
  AppendTotals({findings}, result.text);
  return result;
}

FindingsObject CheckRule(const std::string& name, const RulesObject& rules, int64_t cases,
                         int64_t seed) {
  const Op* op = Take(rules.registry->Find(name));
  if (!op->has_meaning()) {
    Raise(Invalid("meaning", name, " has none to be checked against; give a function"));
  }
  Findings findings;
  RunReleased([&](const Poll& poll) -> absl::Status {
    SPMD_ASSIGN_OR_RETURN(findings, CheckOps({op}, {cases, seed, 0, poll})[0]);
    return absl::OkStatus();
  });
  std::string text;
  AppendFindings(*op, findings, rules.files, Format::kText, text);
  return Described(findings, std::move(text));
}

FindingsObject CheckFunction(const std::string& name, const RulesObject& rules, int64_t cases,
                             int64_t seed, nb::callable function) {
  PythonKernel kernel(std::move(function));
  absl::StatusOr<Findings> result =
      CheckKernel(*Take(rules.registry->Find(name)), std::bind_front(&PythonKernel::Run, &kernel),
                  {cases, seed, 1, [&] { return kernel.Poll(); }});
  kernel.Rethrow(result.status());
  const Findings findings = Take(std::move(result));
  if (!findings.wrong) return Described(findings, "");
  const Case& request = findings.wrong->request;
  return Described(findings, absl::StrCat(name, ": WRONG: ", findings.wrong->reason, "\n  for ",
                                          CommandWords(request.query, request.mesh), "\n"));
}

}  // namespace

void BindChecks(nb::module_& module) {
  nb::class_<BackendOptions>(module, "BackendOptions")
      .def(nb::init<std::string, double, std::string>(), "name"_a, "timeout"_a, "worker_folder"_a);

  nb::class_<VerdictObject>(module, "Verdict", "What `validate` found. It is true if all is well.")
      .def_ro("ok", &VerdictObject::ok, "Whether the sharded run gave the numbers of one device.")
      .def_ro("max_error", &VerdictObject::max_error, "The largest absolute difference.")
      .def_ro("reason", &VerdictObject::reason, "What differed; empty if nothing did.")
      .def("__bool__", [](const VerdictObject& self) { return self.ok; })
      .def("__repr__", [](const VerdictObject& self) { return self.text; });
  module.def("validate_decision", ValidateDecision, "decision"_a, "claim"_a.none(), "backend"_a,
             "seed"_a, "draws"_a);
  module.def("validate_reshard", ValidateSteps, "plan"_a, "backend"_a, "seed"_a, "draws"_a);

  const auto ok = [](const FindingsObject& self) { return !self.wrong; };
  nb::class_<FindingsObject>(module, "Findings", "What `check` found. It is true if `ok` is.")
      .def_prop_ro("ok", ok, "Whether no answer was wrong.")
      .def_ro("wrong", &FindingsObject::wrong, "How an answer was wrong, if one was.")
      .def_ro("missed", &FindingsObject::missed, "Shardings that hold, but that the rule lacks.")
      .def_ro("stale", &FindingsObject::stale, "Misses that the spec states, but that are none.")
      .def_ro("strategies", &FindingsObject::strategies, "How many strategies were run.")
      .def_ro("cases", &FindingsObject::cases, "How many random requests were.")
      .def_ro("inconclusive", &FindingsObject::inconclusive,
              "Those that gave only NaN, or that the function refused.")
      .def("__bool__", ok)
      .def("__repr__", [](const FindingsObject& self) { return self.text; });
  module.def("check_rule", CheckRule, "op"_a, "rules"_a, "cases"_a, "seed"_a);
  module.def("check_function", CheckFunction, "op"_a, "rules"_a, "cases"_a, "seed"_a, "function"_a,
             nb::sig("def check_function(op: str, rules: Rules, cases: int, seed: int, function: "
                     "collections.abc.Callable[..., object]) -> Findings"));
}

}  // namespace spmd::python
