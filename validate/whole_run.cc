#include "spmd/validate/whole_run.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/validate/compare.h"
#include "spmd/validate/lower_graph.h"
#include "spmd/validate/shards.h"
#include "spmd/validate/sources.h"
#include "spmd/validate/structure.h"
#include "spmd/validate/traffic.h"

namespace spmd {
namespace {

// A run has the plan's own dtypes, or float64 for every float.
enum Precision : bool { kOwn, kWide };

DType In(Precision precision, DType dtype) {
  return precision == kWide && IsFloat(dtype) ? DType::kFloat64 : dtype;
}

absl::StatusOr<GraphProgram> In(Precision precision, absl::StatusOr<GraphProgram> lowered) {
  if (!lowered.ok()) return lowered;
  for (DeviceProgram& device : lowered->program.devices) {
    for (DType& dtype : device.dtypes) dtype = In(precision, dtype);
  }
  return lowered;
}

Values Widened(Values values) {
  for (std::optional<Buffer>& value : values) {
    if (!value || !IsFloat(value->dtype())) continue;
    Buffer wide(DType::kFloat64, value->size());
    for (int64_t i = 0; i < wide.size(); ++i) wide.Set(i, value->Get(i));
    value = std::move(wide);
  }
  return values;
}

template <typename Predicate>
int64_t CountIf(const Buffer& values, Predicate holds) {
  int64_t count = 0;
  for (int64_t i = 0; i < values.size(); ++i) count += holds(values.Get(i)) ? 1 : 0;
  return count;
}

int64_t CountNaN(const Buffer& values) {
  return CountIf(values, [](double x) { return std::isnan(x); });
}

// A fresh model's biases are all 0, and counting one twice would not show.
void StirUniformParameters(const Graph& graph, Values& sources, Random& random) {
  for (TensorId t = 0; t < graph.tensors.size(); ++t) {
    if (graph.tensors[t].role != Role::kParameter) continue;
    Buffer& values = *sources[t];
    if (CountIf(values, [&](double x) { return x != values.Get(0); }) > 0) continue;
    for (int64_t i = 0; i < values.size(); ++i) values.Set(i, values.Get(i) + random.Real(0, 0.25));
  }
}

// The outputs of the graph's program, by tensor.
absl::StatusOr<Values> RunOnOneDevice(const GraphProgram& lowered, const Values& sources) {
  ProgramInputs inputs(1);
  for (TensorId source : lowered.inputs) inputs[0].push_back(*sources[source]);
  SPMD_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeBackend());
  SPMD_ASSIGN_OR_RETURN(RunResult run, cpu->Run(lowered.program, inputs));
  Values values(sources.size());
  for (size_t i = 0; i < lowered.outputs.size(); ++i) {
    values[lowered.outputs[i]] = std::move(run.devices[0].outputs[i]);
  }
  return values;
}

absl::Status OnOneDevice(const absl::Status& status) {
  if (!absl::IsOutOfRange(status) && !absl::IsInvalidArgument(status)) return status;
  return Invalid("", "the graph fails on one device: ", status.message(),
                 "; give values for the inputs that it depends on");
}

Literal LiteralOf(const Buffer& values) {
  std::vector<double> floats;
  std::vector<int64_t> integers;
  for (int64_t i = 0; i < values.size(); ++i) {
    IsFloat(values.dtype()) ? floats.push_back(values.Get(i))
                            : integers.push_back(values.GetInteger(i));
  }
  return IsFloat(values.dtype()) ? Literal(std::move(floats)) : Literal(std::move(integers));
}

// A sharded run, and the reference beside it.
struct Runs {
  GraphProgram lowered;
  Values reference;                         // by tensor
  std::vector<std::vector<Buffer>> shards;  // by version, then by position
  Tolerance tolerance = {.has_masks = true};
};

class WholeRun {
 public:
  WholeRun(const GraphPlan& plan, Backend& backend, const GraphValidateOptions& options,
           GraphVerdict& verdict)
      : plan_(plan),
        graph_(plan.graph),
        mesh_(plan.spec.mesh),
        backend_(backend),
        options_(options),
        verdict_(verdict),
        random_(options.seed) {}

  absl::Status Run() {
    SPMD_RETURN_IF_ERROR(DrawSources());
    SPMD_RETURN_IF_ERROR(Check(kOwn));
    if (!verdict_.ok()) return absl::OkStatus();
    sources_ = Widened(std::move(sources_));
    StirUniformParameters(graph_, sources_, random_);
    return Check(kWide);
  }

 private:
  // The draw, and a run on one device and on all in each precision.
  static constexpr int64_t kStages = 5;

  absl::Status Report() const {
    return options_.progress ? options_.progress(stage_, kStages) : absl::OkStatus();
  }

  absl::Status DrawSources() {
    SPMD_ASSIGN_OR_RETURN(const GraphProgram lowered,
                          In(kWide, LowerGraph(graph_, Watch::kOutputs)));
    const auto run = [&](const Values& sources) -> absl::StatusOr<bool> {
      SPMD_RETURN_IF_ERROR(Report());
      const absl::StatusOr<Values> outputs = RunOnOneDevice(lowered, Widened(sources));
      if (absl::IsOutOfRange(outputs.status())) return outputs.status();
      SPMD_RETURN_IF_ERROR(OnOneDevice(outputs.status()));
      return std::ranges::none_of(*outputs, [](const auto& x) { return x && CountNaN(*x) > 0; });
    };
    absl::StatusOr<Values> sources = ChooseSources(graph_, options_.values, random_, run);
    if (absl::IsOutOfRange(sources.status())) return OnOneDevice(sources.status());
    SPMD_ASSIGN_OR_RETURN(sources_, std::move(sources));
    ++stage_;
    return absl::OkStatus();
  }

  // Rounding can tip a discontinuous op, or grow over many layers. So where the outputs differ, the
  // run is made again step by step, and that decides.
  absl::Status Check(Precision precision) {
    Verdict found;
    for (const Watch watch : {Watch::kOutputs, Watch::kEveryStep}) {
      Runs runs;
      SPMD_RETURN_IF_ERROR(RunBoth(precision, watch, runs));
      if (!verdict_.ok()) return absl::OkStatus();
      found = watch == Watch::kOutputs ? CompareOutputs(precision, runs)
                                       : CompareSteps(precision, runs);
      if (found.ok()) break;
    }
    if (precision == kOwn || !found.ok()) verdict_.max_error = found.max_error;
    if (found.ok()) return absl::OkStatus();
    verdict_.Fail((precision == kWide ? "in float64, " : "") + found.failure);
    verdict_.mismatch = std::move(found.mismatch);
    return absl::OkStatus();
  }

  absl::Status RunBoth(Precision precision, Watch watch, Runs& runs) {
    const bool first = watch == Watch::kOutputs;
    SPMD_RETURN_IF_ERROR(Report());
    SPMD_ASSIGN_OR_RETURN(const GraphProgram whole, In(precision, LowerGraph(graph_, watch)));
    absl::StatusOr<Values> reference = RunOnOneDevice(whole, sources_);
    SPMD_RETURN_IF_ERROR(OnOneDevice(reference.status()));
    runs.reference = *std::move(reference);
    for (DType dtype : whole.program.devices[0].dtypes) runs.tolerance.Admit(dtype);
    stage_ += first ? 1 : 0;
    SPMD_RETURN_IF_ERROR(Report());

    absl::StatusOr<RunResult> run = RunSharded(precision, watch, runs);
    if (absl::IsUnavailable(run.status()) || absl::IsCancelled(run.status())) return run.status();
    if (!run.ok()) {
      verdict_.max_error = HUGE_VAL;
      verdict_.Fail(std::string(run.status().message()));
      return absl::OkStatus();
    }
    runs.shards.resize(plan_.versions.size());
    for (size_t i = 0; i < runs.lowered.outputs.size(); ++i) {
      std::vector<Buffer>& shards = runs.shards[runs.lowered.outputs[i]];
      shards.clear();
      for (DeviceResult& device : run->devices) shards.push_back(std::move(device.outputs[i]));
    }
    stage_ += first ? 1 : 0;
    if (first && precision == kOwn) Record(runs, *run);
    if (first && precision == kWide) CheckConclusive(runs.reference);
    return Report();
  }

  absl::StatusOr<RunResult> RunSharded(Precision precision, Watch watch, Runs& runs) {
    SPMD_ASSIGN_OR_RETURN(runs.lowered, In(precision, LowerPlan(plan_, watch)));
    const Values& given = watch == Watch::kOutputs ? sources_ : runs.reference;
    ProgramInputs inputs(mesh_.size());
    for (VersionId version : runs.lowered.inputs) {
      std::vector<Buffer> shards = Distribute(*given[plan_.versions[version].tensor],
                                              TensorOf(version, precision), mesh_, random_);
      for (size_t i = 0; i < shards.size(); ++i) inputs[i].push_back(std::move(shards[i]));
    }
    return backend_.Run(runs.lowered.program, inputs);
  }

  TensorSpec TensorOf(VersionId version, Precision precision) const {
    TensorSpec tensor = plan_.tensor(version);
    tensor.dtype = In(precision, tensor.dtype);
    return tensor;
  }

  // Takes what the caller is told of the plan's own run.
  void Record(const Runs& runs, const RunResult& run) {
    verdict_.Note(run);
    verdict_.draws = 1;
    const Traffic traffic(runs.lowered.program, run);
    for (const Charge& charge : runs.lowered.charges) traffic.Check(charge, verdict_);
    if (!options_.keep_outputs) return;
    for (TensorId output : graph_.outputs) {
      const VersionId home = plan_.homes[output];
      verdict_.outputs.push_back(
          {NameOf(graph_, output), output,
           LiteralOf(Assemble(runs.shards[home], plan_.tensor(home), mesh_))});
    }
  }

  void CheckConclusive(const Values& reference) {
    for (TensorId output : graph_.outputs) {
      const Buffer& values = *reference[output];
      if (values.size() == 0 || CountNaN(values) < values.size()) continue;
      verdict_.inconclusive = true;
      verdict_.Fail(absl::StrCat(NameOf(graph_, output),
                                 " is NaN throughout on one device, so the comparison shows "
                                 "nothing; give values for the inputs"));
    }
  }

  Verdict CompareOutputs(Precision precision, const Runs& runs) const {
    Verdict found;
    for (TensorId output : graph_.outputs) {
      const VersionId home = plan_.homes[output];
      Compare(NameOf(graph_, output), *runs.reference[output], TensorOf(home, precision), mesh_,
              runs.shards[home], runs.tolerance, found);
    }
    return found;
  }

  // The size of the numbers that `version` is made of, or infinity if rounding decides which of
  // them overflow.
  double Magnitude(VersionId version, Precision precision, const Runs& runs) const {
    const Buffer& whole = *runs.reference[plan_.versions[version].tensor];
    if (!IsFloat(whole.dtype())) return 0;
    double largest = 0;
    for (const Buffer& values : plan_.layout(version).is_partial()
                                    ? absl::MakeConstSpan(runs.shards[version])
                                    : absl::MakeConstSpan(&whole, 1)) {
      if (precision == kOwn && CountIf(values, [](double x) { return !std::isfinite(x); }) > 0) {
        return HUGE_VAL;
      }
      largest = std::max(largest, ScaleOf(values, true));
    }
    return largest;
  }

  // A result may be small because its terms cancel, as a key bias's gradient is. So it is held to
  // the size of its inputs, and of all partial values that led to it.
  Verdict CompareSteps(Precision precision, const Runs& runs) const {
    Verdict found;
    std::vector<double> terms(plan_.versions.size());
    for (size_t index = 0; index < plan_.actions.size() && found.ok(); ++index) {
      const Action& action = plan_.actions[index];
      // Within a loop or a branch, nothing keeps rounding from tipping an op.
      const bool control = KindOf(plan_, action) >= GraphNode::kLoop;
      Tolerance tolerance = runs.tolerance;
      tolerance.hidden_terms = control && precision == kOwn ? HUGE_VAL : 0;
      for (VersionId input : action.inputs) {
        if (input == kNone || !runs.reference[plan_.versions[input].tensor]) continue;
        tolerance.hidden_terms =
            std::max({tolerance.hidden_terms, terms[input], Magnitude(input, precision, runs)});
      }
      for (VersionId output : action.outputs) {
        if (output == kNone || runs.shards[output].empty()) continue;
        if (plan_.layout(output).is_partial()) terms[output] = tolerance.hidden_terms;
        if (std::isinf(tolerance.hidden_terms + Magnitude(output, precision, runs))) continue;
        const TensorId tensor = plan_.versions[output].tensor;
        Compare(NameOf(graph_, tensor), *runs.reference[tensor], TensorOf(output, precision), mesh_,
                runs.shards[output], tolerance, found);
      }
      if (!found.ok()) found.failure = DescribeAction(plan_, index) + ": " + found.failure;
    }
    return found;
  }

  const GraphPlan& plan_;
  const Graph& graph_;
  const Mesh& mesh_;
  Backend& backend_;
  const GraphValidateOptions& options_;
  GraphVerdict& verdict_;
  Random random_;
  Values sources_;
  int64_t stage_ = 0;
};

}  // namespace

absl::Status RunWhole(const GraphPlan& plan, Backend& backend, const GraphValidateOptions& options,
                      GraphVerdict& verdict) {
  return WholeRun(plan, backend, options, verdict).Run();
}

}  // namespace spmd
