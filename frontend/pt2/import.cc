#include "spmd/frontend/pt2/import.h"

#include <algorithm>
#include <map>

#include "spmd/error.h"
#include "spmd/frontend/pt2/slices.h"
#include "spmd/frontend/pt2/sources.h"
#include "spmd/frontend/pt2/translator.h"

namespace spmd {
namespace pt2 {
namespace {

class Importer {
 public:
  Importer(const Model& model, const Sizes& sizes, const Mapping& mapping, GraphBuilder& builder)
      : model_(model), builder_(builder), translator_(sizes, mapping, builder) {}

  // Gives the model's own outputs, then the next values of the buffers that it changes.
  absl::StatusOr<std::vector<TensorId>> Run(const Sources& sources) {
    Translator::Slots inputs;
    for (TensorId source : sources.tensors) {
      if (source != kNone && !given_.contains(source)) given_[source] = variables().Add(source);
      inputs.push_back(source == kNone ? kNone : given_[source]);
    }
    SPMD_ASSIGN_OR_RETURN(const Translator::Slots results,
                          translator_.Translate(model_.main(), inputs));
    translator_.LeaveModules();
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] != kNone) SPMD_RETURN_IF_ERROR(AddOutput(model_.outputs[i], results[i]));
    }
    if (outputs_.empty()) return Invalid("", "the model returns no tensor");
    for (const auto& [source, variable] : given_) {
      SPMD_RETURN_IF_ERROR(AddUpdate(source, variable, sources));
    }
    return outputs_;
  }

 private:
  Variables& variables() { return translator_.variables(); }

  absl::Status AddOutput(const Port& port, VariableId result) {
    SPMD_ASSIGN_OR_RETURN(const TensorId tensor, variables().Read(result));
    if (port.kind == "user_output" || port.kind == "loss_output") {
      outputs_.insert(port.kind == "loss_output" ? outputs_.begin() : outputs_.end(), tensor);
    } else if (port.kind == "buffer_mutation" || port.kind == "parameter_mutation" ||
               port.kind == "user_input_mutation") {
      const bool renamed =
          port.kind == "user_input_mutation" && model_.payloads.contains(port.target);
      const auto source =
          given_.find(builder_.Find(absl::StrCat(port.target, renamed ? ":input" : "")));
      if (source == given_.end()) return Invalid(port.target, "is changed, but is no input");
      source->second = result;
    } else {
      return Invalid("", "the graph has an output of the kind ", port.kind,
                     "; export only the forward pass, since spmd derives the rest");
    }
    return absl::OkStatus();
  }

  absl::Status AddUpdate(TensorId source, VariableId variable, const Sources& sources) {
    const Graph& graph = builder_.graph();
    SPMD_ASSIGN_OR_RETURN(TensorId next, variables().Read(variable));
    if (next == source) return absl::OkStatus();
    if (graph.tensors[source].role == Role::kInput) {
      return builder_.Name(source, absl::StrCat(NameOf(graph, source), ":written"));
    }
    if (graph.tensors[source].role == Role::kParameter) {
      return Invalid(NameOf(graph, source),
                     "the model changes this parameter, which only the optimizer may do");
    }
    if (const auto other = sources.overlaps.find(source); other != sources.overlaps.end()) {
      return Invalid(NameOf(graph, source), "the model changes it, but it shares memory with ",
                     NameOf(graph, other->second), ", which spmd cannot follow; clone one of them");
    }
    if (graph.tensors[next].type != graph.tensors[source].type) {
      return Invalid(NameOf(graph, source), "the model changes its shape or dtype");
    }
    if (IsSource(graph.tensors[next].role) || std::ranges::contains(outputs_, next)) {
      SPMD_ASSIGN_OR_RETURN(next, builder_.Apply("assign", {next}));
    }
    builder_.Edit(next).replaces = source;
    outputs_.push_back(next);
    return absl::OkStatus();
  }

  const Model& model_;
  GraphBuilder& builder_;
  Translator translator_;
  std::map<TensorId, VariableId> given_;  // by source
  std::vector<TensorId> outputs_;
};

absl::StatusOr<Graph> Import(const absl::StatusOr<std::shared_ptr<Zip>>& zip,
                             const ImportOptions& options, const Registry& registry) {
  SPMD_RETURN_IF_ERROR(zip.status());
  Model model;
  SPMD_RETURN_IF_ERROR(ReadModel(**zip, model));
  SPMD_ASSIGN_OR_RETURN(const Sizes sizes, Sizes::Solve(model, options));
  for (ExportedGraph& graph : model.graphs) JoinSlices(sizes, graph);
  const absl::StatusOr<Mapping>& mapping = Mapping::Builtin();
  SPMD_RETURN_IF_ERROR(mapping.status());
  GraphBuilder builder(registry);
  SPMD_ASSIGN_OR_RETURN(const Sources sources, AddSources(model, sizes, *zip, builder));
  SPMD_ASSIGN_OR_RETURN(std::vector<TensorId> outputs,
                        Importer(model, sizes, *mapping, builder).Run(sources));
  return std::move(builder).Finish(std::move(outputs));
}

}  // namespace
}  // namespace pt2

absl::StatusOr<Graph> ImportArchive(const std::string& path, const ImportOptions& options,
                                    const Registry& registry) {
  return pt2::Import(pt2::Zip::Open(path), options, registry);
}

absl::StatusOr<Graph> ImportArchiveBytes(std::string bytes, const ImportOptions& options,
                                         const Registry& registry) {
  return pt2::Import(pt2::Zip::OfBytes(std::move(bytes)), options, registry);
}

}  // namespace spmd
