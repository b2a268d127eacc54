#include "spmd/frontend/plan/command.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "spmd/frontend/files.h"
#include "spmd/frontend/plan/page.h"
#include "spmd/frontend/plan/result_json.h"
#include "spmd/frontend/plan/result_text.h"
#include "spmd/frontend/plan/saved_plan.h"
#include "spmd/frontend/plan/values_json.h"
#include "spmd/frontend/verdict_report.h"

namespace spmd {
namespace {

// A line on standard error, if that is a terminal, once work has taken long enough to need one.
class Progress {
 public:
  ~Progress() {
    if (shown_) std::fputs("\r\x1b[K", stderr);
  }

  absl::Status Show(absl::string_view work) {
    const Clock::time_point now = Clock::now();
    if (!is_terminal_ || now < next_) return absl::OkStatus();
    next_ = now + std::chrono::milliseconds(100);
    shown_ = true;
    std::fprintf(stderr, "\r%s, %.1f s\x1b[K", std::string(work).c_str(),
                 std::chrono::duration<double>(now - start_).count());
    return absl::OkStatus();
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_ + std::chrono::milliseconds(300);
};

absl::StatusOr<GraphVerdict> Validate(const GraphPlan& plan, const CommandOptions& command,
                                      Backend& backend) {
  const PlanFlags& flags = command.plan;
  Progress progress;
  GraphValidateOptions options{command.validate, flags.check};
  options.keep_outputs = !flags.outputs.empty();
  options.progress = [&](int64_t done, int64_t total) {
    return progress.Show(absl::StrCat("validating: ", done, " of ", total));
  };
  if (!flags.inputs.empty()) {
    SPMD_RETURN_IF_ERROR(ReadJsonFile(flags.inputs, [&](Json json) {
      return ReadSourceValues(json, plan.graph, options.values);
    }));
  }
  SPMD_ASSIGN_OR_RETURN(GraphVerdict verdict, ValidateGraphPlan(plan, backend, options));
  if (!verdict.outputs.empty()) {
    SPMD_RETURN_IF_ERROR(WriteFile(flags.outputs, OutputsText(plan.graph, verdict.outputs)));
  }
  return verdict;
}

Outcome OutcomeOf(const GraphVerdict& verdict) {
  return verdict.ok() ? Outcome::kOk : Outcome::kMismatch;
}

absl::StatusOr<Outcome> ListModel(const CommandOptions& options, const Registry& registry,
                                  std::string& out) {
  const PlanFlags& flags = options.plan;
  if (flags.train || flags.validate || flags.search || flags.strict || flags.node_size ||
      !(flags.save + flags.save_spec + flags.report).empty()) {
    return Invalid("--spec", "is missing; a plan needs a mesh from it, or else --devices");
  }
  SPMD_ASSIGN_OR_RETURN(const Graph model, LoadModel(options.words[0], {}, registry));
  if (options.format == Format::kJson) {
    JsonWriter json(out);
    WriteModel(model, json);
  } else {
    AppendModelText(model, out);
    out +=
        "\nTo plan it, add --spec with a file such as "
        R"({"mesh": "dp=2,tp=4", "shard": {"NAME": ["tp", null]}})"
        "\n";
  }
  return Outcome::kOk;
}

// A slip of the hand must not replace a model or a spec with a plan.
absl::Status CheckDestinations(const CommandOptions& options) {
  const PlanFlags& flags = options.plan;
  std::vector<std::string> taken = {options.words[0], flags.spec, flags.inputs};
  for (const std::string& path : {flags.save, flags.report, flags.outputs, flags.save_spec}) {
    for (const std::string& other : taken) {
      std::error_code missing;
      if (!path.empty() && (path == other || std::filesystem::equivalent(path, other, missing))) {
        return Invalid("", path, " is named twice, and would be overwritten; choose another file");
      }
    }
    taken.push_back(path);
  }
  return absl::OkStatus();
}

absl::StatusOr<PlanResult> PlanModel(const CommandOptions& options, const Registry& registry) {
  const PlanFlags& flags = options.plan;
  SpecFile file{.cluster = {flags.devices, flags.node_size}};
  if (!flags.spec.empty()) {
    SPMD_ASSIGN_OR_RETURN(file, LoadSpec(flags.spec, file.cluster));
  }
  file.spec.strict |= flags.strict;
  if (flags.time_limit && !flags.search && !file.cluster.devices) {
    return Invalid("--time-limit", "limits a search; add --auto");
  }
  SPMD_ASSIGN_OR_RETURN(Graph model, LoadModel(options.words[0], file.sizes, registry));
  const Graph kept = flags.save_spec.empty() ? Graph() : model;
  Progress progress;
  const SearchOptions search = {flags.train, flags.time_limit,
                                [&] { return progress.Show("searching"); }};
  SPMD_ASSIGN_OR_RETURN(PlanResult result,
                        MakePlan(std::move(model), file, flags.search, search, registry));
  if (!flags.save_spec.empty()) {
    SPMD_ASSIGN_OR_RETURN(const PlanSpec spec, SpecOf(result.plan, kept, flags.train, registry));
    SPMD_RETURN_IF_ERROR(WriteFile(flags.save_spec, SpecText(spec, file.sizes)));
  }
  if (!flags.save.empty()) {
    SPMD_ASSIGN_OR_RETURN(const std::string text, SavedPlanText(result.plan));
    SPMD_RETURN_IF_ERROR(WriteFile(flags.save, text));
  }
  return result;
}

}  // namespace

absl::StatusOr<Outcome> AnswerPlan(const CommandOptions& options, const Registry& registry,
                                   Backend* backend, std::string& out) {
  const PlanFlags& flags = options.plan;
  if (flags.spec.empty() && !flags.devices) return ListModel(options, registry, out);
  SPMD_RETURN_IF_ERROR(CheckDestinations(options));
  SPMD_ASSIGN_OR_RETURN(const PlanResult result, PlanModel(options, registry));
  GraphVerdict verdict;
  std::string validation;
  if (backend != nullptr) {
    SPMD_ASSIGN_OR_RETURN(verdict, Validate(result.plan, options, *backend));
    AppendVerdictText(verdict, validation);
  }
  if (!flags.report.empty()) {
    const std::string title = std::filesystem::path(options.words[0]).filename();
    SPMD_RETURN_IF_ERROR(WriteFile(flags.report, ReportPage(result, title, validation)));
  }
  if (options.format == Format::kJson) {
    JsonWriter json(out);
    json.BeginObject();
    if (backend != nullptr) WriteVerdictMembers(verdict, json);
    WritePlanMembers(result, json);
    json.EndObject();
  } else {
    AppendPlanText(result, out);
    absl::StrAppend(&out, "Validation   ",
                    backend == nullptr ? "none; --validate runs the plan\n" : validation);
  }
  return OutcomeOf(verdict);
}

absl::StatusOr<Outcome> ValidateSavedPlan(Json json, const CommandOptions& options,
                                          const Registry& registry, Backend& backend,
                                          std::string& out) {
  SPMD_RETURN_IF_ERROR(CheckDestinations(options));
  SPMD_ASSIGN_OR_RETURN(const GraphPlan plan, ReadSavedPlan(json, registry));
  SPMD_ASSIGN_OR_RETURN(const GraphVerdict verdict, Validate(plan, options, backend));
  if (options.format == Format::kJson) {
    JsonWriter writer(out);
    WriteVerdictMembers(verdict, writer.BeginObject());
    writer.EndObject();
  } else {
    AppendVerdictText(verdict, out);
  }
  return OutcomeOf(verdict);
}

}  // namespace spmd
