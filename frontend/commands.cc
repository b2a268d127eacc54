#include "spmd/frontend/commands.h"

#include <fstream>
#include <memory>
#include <optional>

#include "spmd/frontend/catalogue_report.h"
#include "spmd/frontend/check_report.h"
#include "spmd/frontend/files.h"
#include "spmd/frontend/op_json.h"
#include "spmd/frontend/op_report.h"
#include "spmd/frontend/plan/command.h"
#include "spmd/frontend/pt2/aten_names.h"
#include "spmd/frontend/reshard_report.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/frontend/verdict_report.h"
#include "spmd/frontend/with_backend.h"
#include "spmd/reshard/lower.h"
#include "spmd/rules/examples.h"
#include "spmd/rules/strategies.h"
#include "spmd/text.h"
#include "spmd/validate/calibrate.h"
#include "spmd/validate/op.h"
#include "spmd/validate/reshard.h"

namespace spmd {
namespace {

using Answer = absl::StatusOr<Outcome>;

// The ops that a command knows. The built-in ones are not read until one is asked for.
class Catalogue {
 public:
  absl::Status Load(const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      SPMD_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
      if (!extended_) extended_.emplace();
      SPMD_RETURN_IF_ERROR(extended_->Load(text, path));
    }
    return absl::OkStatus();
  }

  const Registry& registry() const { return extended_ ? *extended_ : Registry::Builtin(); }

 private:
  std::optional<Registry> extended_;
};

absl::StatusOr<Mesh> MeshOption(const CommandOptions& options) {
  absl::StatusOr<Mesh> mesh = ParseMesh(options.mesh);
  return mesh.ok() ? mesh : Within("--mesh", mesh.status());
}

// A request that is not yet read: `json`, or else the words of the options.
struct Request {
  bool IsAboutReshard() const { return json ? IsReshard(*json) : IsReshard(options.words); }

  absl::StatusOr<OpRequest> AsOp() const {
    if (json) return ReadOpRequest(*json, catalogue.registry());
    SPMD_ASSIGN_OR_RETURN(const Mesh mesh, MeshOption(options));
    return ParseOpRequest(options.words, options.call, mesh, catalogue.registry());
  }

  absl::StatusOr<ReshardRequest> AsReshard() const {
    if (json) return ReadReshard(*json, options.reshard);
    SPMD_ASSIGN_OR_RETURN(const Mesh mesh, MeshOption(options));
    return ParseReshard(options.words, mesh, options.reshard);
  }

  const CommandOptions& options;
  const Catalogue& catalogue;
  std::optional<Json> json;
};

// Answers the one request that the words spell, or each request of the file that they name.
void Serve(const CommandOptions& options, std::istream& in, Printer& printer,
           absl::FunctionRef<Answer(const Request&, std::string&)> answer,
           const std::function<void(Json)>& foresee = nullptr) {
  Catalogue catalogue;
  if (absl::Status status = catalogue.Load(options.rule_files); !status.ok()) {
    return printer.PrintError(status);
  }
  if (!options.mesh.empty()) {
    return printer.Print([&](std::string& out) { return answer({options, catalogue}, out); });
  }
  if (options.words.size() != 1) {
    return printer.PrintError(Invalid("",
                                      "give one file of requests, or - for standard input; a "
                                      "request in words needs a mesh, as in --mesh dp=2,tp=4"));
  }
  const auto answer_json = [&](Json json, std::string& out) {
    return answer({options, catalogue, json}, out);
  };
  if (options.words[0] == "-") return printer.PrintBatch(in, answer_json, foresee);
  absl::StatusOr<std::ifstream> file = OpenFile(options.words[0]);
  if (!file.ok()) return printer.PrintError(file.status());
  printer.PrintBatch(*file, answer_json, foresee);
}

// Hands over the ops that `names` name, or all if it is empty, unless none is left after errors.
void ServeNames(const CommandOptions& options, const std::vector<std::string>& names,
                Printer& printer, absl::FunctionRef<void(absl::Span<const Op* const>)> serve) {
  Catalogue catalogue;
  if (absl::Status status = catalogue.Load(options.rule_files); !status.ok()) {
    return printer.PrintError(status);
  }
  std::vector<const Op*> ops;
  for (const std::string& name : names.empty() ? catalogue.registry().Names() : names) {
    if (IsAtenName(name)) {
      const absl::StatusOr<std::vector<const Op*>> parts = AtenParts(name, catalogue.registry());
      if (!parts.ok()) printer.PrintError(parts.status());
      if (parts.ok()) ops.insert(ops.end(), parts->begin(), parts->end());
      continue;
    }
    const absl::StatusOr<const Op*> op = catalogue.registry().Find(name);
    op.ok() ? ops.push_back(*op) : printer.PrintError(op.status());
  }
  if (!ops.empty()) serve(ops);
}

Answer Done(const absl::Status& status) { return status.ok() ? Answer(Outcome::kOk) : status; }

// The call that follows the op's name in `words`, or else its examples.
absl::StatusOr<std::vector<Query>> CallsOf(const Op& op, std::vector<std::string> words,
                                           const Mesh& mesh) {
  words.erase(words.begin());
  if (words.empty() && !op.examples().empty()) return ExampleCalls(op);
  SPMD_ASSIGN_OR_RETURN(Query call, ParseCall(op, words, mesh));
  return std::vector<Query>{std::move(call)};
}

Answer AnswerReference(const Query& query, int64_t seed, std::string& out) {
  Decision decision;
  SPMD_RETURN_IF_ERROR(Infer(query, decision));
  SPMD_ASSIGN_OR_RETURN(const Reference reference, DrawReference(query, seed));
  JsonWriter json(out);
  WriteReference(query, decision, reference, json);
  return Outcome::kOk;
}

Answer AnswerInfer(const OpRequest& request, Format format, std::string& out) {
  Decision decision;
  SPMD_RETURN_IF_ERROR(Infer(request.query, decision));
  AppendDecision(request.query, decision, request.mesh, format, out);
  return Outcome::kOk;
}

Answer ValidateOpRequest(const OpRequest& request, const CommandOptions& options, Backend& backend,
                         std::string& out) {
  const auto& [mesh, query, claim] = request;
  SPMD_ASSIGN_OR_RETURN(const Verdict verdict,
                        claim ? ValidateClaim(query, *claim, mesh, backend, options.validate)
                              : ValidateOp(query, mesh, backend, options.validate));
  if (options.format == Format::kText && claim) {
    AppendClaim(query, *claim, mesh, out);
  } else if (options.format == Format::kText) {
    SPMD_RETURN_IF_ERROR(AnswerInfer(request, Format::kText, out).status());
  }
  return AppendVerdict(verdict, options.format, out);
}

Answer ValidateReshardRequest(const ReshardRequest& request, const CommandOptions& options,
                              Backend& backend, std::string& out) {
  SPMD_ASSIGN_OR_RETURN(const Verdict verdict, ValidateReshard(request.reshard, request.options,
                                                               backend, options.validate));
  if (options.format == Format::kText) {
    SPMD_RETURN_IF_ERROR(AnswerReshard(request, options.reshard, Format::kText, out).status());
  }
  return AppendVerdict(verdict, options.format, out);
}

// The devices that validating `json` takes, or 0 if it will be refused.
int DevicesAskedFor(Json json) {
  if (json.type() != Json::kObject) return 0;
  const absl::StatusOr<Mesh> mesh = ReadMesh(json["mesh"]);
  if (!mesh.ok() || mesh->size() > kMaxRunDevices) return 0;
  if (!IsReshard(json)) return mesh->size();
  const absl::StatusOr<ReshardRequest> request = ReadReshard(json);
  if (!request.ok() || request->reshard.target_mesh().size() > kMaxRunDevices) return 0;
  return DevicesOf(request->reshard).size();
}

}  // namespace

void RunInfer(const CommandOptions& options, std::istream& in, Printer& printer) {
  Serve(options, in, printer, [&](const Request& request, std::string& out) -> Answer {
    const absl::StatusOr<OpRequest> op = request.AsOp();
    return op.ok() ? AnswerInfer(*op, options.format, out) : op.status();
  });
}

void RunReshard(const CommandOptions& options, std::istream& in, Printer& printer) {
  Serve(options, in, printer, [&](const Request& request, std::string& out) -> Answer {
    SPMD_ASSIGN_OR_RETURN(const ReshardRequest reshard, request.AsReshard());
    return AnswerReshard(reshard, options.reshard, options.format, out);
  });
}

void RunValidate(const CommandOptions& options, std::istream& in, Printer& printer) {
  WithBackend(options.backend, printer, [&](Backend& backend) {
    const auto answer = [&](const Request& request, std::string& out) -> Answer {
      if (request.json && !(*request.json)["spmd_plan"].is_null()) {
        return ValidateSavedPlan(*request.json, options, request.catalogue.registry(), backend,
                                 out);
      }
      if (const PlanFlags& flags = options.plan;
          flags.check || !(flags.inputs + flags.outputs).empty()) {
        return Invalid("", "--whole, --piecewise, --inputs and --outputs are for a saved plan");
      }
      if (request.IsAboutReshard()) {
        SPMD_ASSIGN_OR_RETURN(const ReshardRequest reshard, request.AsReshard());
        return ValidateReshardRequest(reshard, options, backend, out);
      }
      SPMD_ASSIGN_OR_RETURN(const OpRequest op, request.AsOp());
      return ValidateOpRequest(op, options, backend, out);
    };
    if (backend.name() == "cpu") return Serve(options, in, printer, answer);
    Serve(options, in, printer, answer, [&](Json json) { backend.Expect(DevicesAskedFor(json)); });
  });
}

void RunPlan(const CommandOptions& options, std::istream&, Printer& printer) {
  Catalogue catalogue;
  if (absl::Status status = catalogue.Load(options.rule_files); !status.ok()) {
    return printer.PrintError(status);
  }
  const auto print = [&](Backend* backend) {
    printer.Print(
        [&](std::string& out) { return AnswerPlan(options, catalogue.registry(), backend, out); });
  };
  if (!options.plan.validate) return print(nullptr);
  WithBackend(options.backend, printer, [&](Backend& backend) { print(&backend); });
}

void RunCalibrate(const CommandOptions& options, std::istream&, Printer& printer) {
  WithBackend(options.backend, printer, [&](Backend& backend) {
    printer.Print([&](std::string& out) -> Answer {
      SPMD_ASSIGN_OR_RETURN(const Mesh mesh, MeshOption(options));
      SPMD_ASSIGN_OR_RETURN(const CostModel model, Calibrate(mesh, backend));
      AppendNetwork(model, mesh, options.format, out);
      return Outcome::kOk;
    });
  });
}

void RunSelftest(const CommandOptions& options, std::istream&, Printer& printer) {
  WithBackend(options.backend, printer, [&](Backend& backend) {
    PrintSelftest(options.selftest, Registry::Builtin(), backend, options.format, printer);
  });
}

void RunReference(const CommandOptions& options, std::istream& in, Printer& printer) {
  Serve(options, in, printer, [&](const Request& request, std::string& out) -> Answer {
    SPMD_ASSIGN_OR_RETURN(const OpRequest op, request.AsOp());
    return AnswerReference(op.query, options.validate.seed, out);
  });
}

void RunOps(const CommandOptions& options, std::istream&, Printer& printer) {
  ServeNames(options, options.words, printer, [&](absl::Span<const Op* const> ops) {
    if (options.markdown || (options.words.empty() && options.format == Format::kText)) {
      return printer.Print([&](std::string& out) {
        options.markdown ? AppendCataloguePage(ops, out) : AppendCatalogue(ops, out);
        return Outcome::kOk;
      });
    }
    for (const Op* op : ops) {
      printer.Print([&](std::string& out) { return Done(AppendOp(*op, options.format, out)); });
    }
  });
}

void RunCheck(const CommandOptions& options, std::istream&, Printer& printer) {
  ServeNames(options, options.words, printer, [&](absl::Span<const Op* const> ops) {
    const std::vector<absl::StatusOr<Findings>> all = CheckOps(ops, options.check);
    for (size_t i = 0; i < ops.size(); ++i) {
      if (options.format == Format::kText && all[i].ok() && all[i]->empty()) continue;
      printer.Print([&](std::string& out) -> Answer {
        SPMD_RETURN_IF_ERROR(all[i].status());
        AppendFindings(*ops[i], *all[i], options.rule_files, options.format, out);
        return all[i]->wrong ? Outcome::kMismatch : Outcome::kOk;
      });
    }
    if (options.format != Format::kText) return;
    printer.Print([&](std::string& out) {
      AppendTotals(all, out);
      return Outcome::kOk;
    });
  });
}

void RunSample(const CommandOptions& options, std::istream&, Printer& printer) {
  ServeNames(options, options.words, printer, [&](absl::Span<const Op* const> ops) {
    for (const Op* op : ops) {
      for (int64_t index = 0; index < options.check.cases && printer.good(); ++index) {
        printer.Print([&](std::string& out) -> Answer {
          SPMD_ASSIGN_OR_RETURN(const Case sampled, RandomCase(*op, options.check.seed, index));
          JsonWriter json(out);
          WriteRequest({sampled.mesh, sampled.query}, json);
          return Outcome::kOk;
        });
      }
    }
  });
}

void RunStrategies(const CommandOptions& options, std::istream&, Printer& printer) {
  if (options.words.empty() || IsAtenName(options.words[0])) {
    return printer.PrintError(Invalid("", "name an op of the catalogue; `spmd ops` lists them"));
  }
  const absl::StatusOr<Mesh> mesh = options.mesh.empty() ? LineOf(2) : MeshOption(options);
  if (!mesh.ok()) return printer.PrintError(mesh.status());
  if (mesh->rank() != 1) {
    return printer.PrintError(Invalid("--mesh", "must have one axis; each takes any strategy"));
  }
  ServeNames(options, {options.words[0]}, printer, [&](absl::Span<const Op* const> ops) {
    absl::StatusOr<std::vector<Query>> calls = CallsOf(*ops[0], options.words, *mesh);
    if (!calls.ok()) return printer.PrintError(calls.status());
    for (Query& call : *calls) {
      printer.Print([&](std::string& out) -> Answer {
        if (options.call.direction == Direction::kGrad) {
          SPMD_ASSIGN_OR_RETURN(call, WithGradients(std::move(call)));
        }
        return Done(AppendStrategies(call, *mesh, options.format, out));
      });
    }
  });
}

}  // namespace spmd
