// libFuzzer's targets, of which SPMD_FUZZ_TARGET names one. Each gives its input to a parser, and
// what that accepts to the code that would use it. Any error is a fine answer; a crash, a hang and
// text that does not read back are findings.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <utility>

#include "absl/strings/str_split.h"

#include "spmd/frontend/commands.h"
#include "spmd/frontend/plan/job.h"
#include "spmd/frontend/plan/saved_plan.h"
#include "spmd/frontend/pt2/import.h"
#include "spmd/graph/planner.h"
#include "spmd/text.h"
#include "spmd/validate/graph.h"

namespace spmd {
namespace {

void Require(bool holds, absl::string_view claim, absl::string_view text) {
  if (holds) return;
  std::cerr << "it does not hold that " << claim << ":\n" << text << "\n";
  std::abort();
}

// A mesh, a space and a tensor.
absl::Status FuzzLayout(const std::string& input) {
  const std::pair<std::string, std::string> words = absl::StrSplit(input, absl::MaxSplits(' ', 1));
  SPMD_ASSIGN_OR_RETURN(const Mesh mesh, ParseMesh(words.first));
  SPMD_ASSIGN_OR_RETURN(const TensorSpec tensor, ParseTensor(words.second, mesh));
  const std::string text = ToText(tensor, mesh);
  const absl::StatusOr<TensorSpec> again = ParseTensor(text, mesh);
  Require(again.ok() && *again == tensor, "a tensor's text reads back", text);
  return absl::OkStatus();
}

absl::Status FuzzRequests(const std::string& input) {
  for (const auto command : {RunInfer, RunReshard}) {
    for (const Format format : {Format::kJson, Format::kText}) {
      std::istringstream in(input);
      std::ostringstream out;
      Printer printer(format, out, out);
      command({.words = {"-"}, .format = format}, in, printer);
    }
  }
  return absl::OkStatus();
}

absl::Status FuzzRules(const std::string& input) { return Registry().Load(input, "fuzz.json"); }

absl::Status PlanAndSummarize(const Graph& graph, const PlanSpec& spec) {
  for (const bool train : {false, true}) {
    SPMD_ASSIGN_OR_RETURN(const GraphPlan plan, PlanGraph(graph, spec, train));
    Summarize(plan);
  }
  return absl::OkStatus();
}

absl::Status FuzzGraph(const std::string& input) {
  JsonDocument document;
  SPMD_ASSIGN_OR_RETURN(const Json json, document.Parse(input));
  SPMD_ASSIGN_OR_RETURN(const Graph graph, ReadGraph(json));
  const Mesh mesh = *ParseMesh("dp=2,tp=2");
  return PlanAndSummarize(graph, {mesh, {{"x", ParseTensor("[?@dp]", mesh)->layout}}});
}

absl::Status FuzzSpec(const std::string& input) {
  static const Graph model = LoadModel(SPMD_EXAMPLES "/transformer/graph.json").value();
  JsonDocument document;
  SPMD_ASSIGN_OR_RETURN(const Json json, document.Parse(input));
  SPMD_ASSIGN_OR_RETURN(const SpecFile file, ReadSpec(json));
  if (file.cluster.devices) return absl::OkStatus();
  const std::string text = SpecText(file.spec, file.sizes);
  const absl::StatusOr<Json> again = document.Parse(text);
  Require(again.ok() && ReadSpec(*again).ok(), "a spec's text reads back", text);
  return PlanAndSummarize(model, file.spec);
}

absl::Status FuzzPlan(const std::string& input) {
  JsonDocument document;
  SPMD_ASSIGN_OR_RETURN(const Json json, document.Parse(input));
  SPMD_ASSIGN_OR_RETURN(const GraphPlan plan, ReadSavedPlan(json));
  // A large plan may rightly take longer to run than the fuzzer waits.
  for (const TensorSpec& type : plan.graph.types) {
    if (Elements(type.shape) > 1 << 12 || plan.spec.mesh.size() > 8) return absl::OkStatus();
  }
  // So may a loop that never ends, before it reaches its limit.
  GraphValidateOptions options;
  if (std::ranges::contains(plan.graph.nodes, GraphNode::kLoop, &GraphNode::kind))
    options.kind = CheckKind::kPiecewise;
  return ValidateGraphPlan(plan, **MakeBackend(), options).status();
}

absl::Status FuzzArchive(const std::string& input) {
  SPMD_ASSIGN_OR_RETURN(const Graph graph, ImportArchiveBytes(input));
  for (const auto& [tensor, contents] : graph.contents) {
    if (contents.read && Elements(graph.type(tensor).shape) <= 1 << 20) {
      SPMD_RETURN_IF_ERROR(contents.read().status());
    }
  }
  return absl::OkStatus();
}

using Target = absl::Status (*)(const std::string&);

Target ChosenTarget() {
  const std::map<std::string, Target> targets = {
      {"layout", FuzzLayout},  {"requests", FuzzRequests}, {"rules", FuzzRules},
      {"graph", FuzzGraph},    {"spec", FuzzSpec},         {"plan", FuzzPlan},
      {"archive", FuzzArchive}};
  const char* name = std::getenv("SPMD_FUZZ_TARGET");
  const auto found = targets.find(name == nullptr ? "" : name);
  if (found != targets.end()) return found->second;
  std::cerr << "SPMD_FUZZ_TARGET must name a target; docs/testing.md lists them\n";
  std::_Exit(2);
}

}  // namespace
}  // namespace spmd

// The linker puts this around minizip's function. If a wrong checksum counted, no change to an
// archive's member would reach the code that reads it.
extern "C" int __real_unzCloseCurrentFile(void* zip);
extern "C" int __wrap_unzCloseCurrentFile(void* zip) {
  __real_unzCloseCurrentFile(zip);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const spmd::Target target = spmd::ChosenTarget();
  target(std::string(data, data + size)).IgnoreError();
  return 0;
}
