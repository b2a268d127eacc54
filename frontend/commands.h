// The commands, apart from how their options are spelled.
#pragma once

#include <istream>
#include <optional>
#include <string>
#include <vector>

#include "spmd/executor/backend.h"
#include "spmd/frontend/answer.h"
#include "spmd/frontend/op_request.h"
#include "spmd/frontend/reshard_request.h"
#include "spmd/frontend/selftest.h"
#include "spmd/validate/check.h"
#include "spmd/validate/graph.h"

namespace spmd {

// For `plan`, and for `validate` on a saved plan. An empty path is an option that is not given.
struct PlanFlags {
  std::string spec;
  bool train = false;
  bool strict = false;
  bool validate = false;

  bool search = false;
  std::optional<double> time_limit;
  std::optional<int64_t> devices;
  std::optional<int64_t> node_size;

  std::optional<CheckKind> check;
  std::string inputs;
  std::string outputs;

  std::string save;
  std::string save_spec;
  std::string report;
};

struct CommandOptions {
  // A file of requests, or "-". With `mesh`, the words of one request in the short notation.
  std::vector<std::string> words;
  std::string mesh;
  CallMode call;
  std::vector<std::string> rule_files;
  Format format = Format::kText;
  BackendOptions backend;
  ValidateOptions validate;
  SelftestOptions selftest;
  ReshardFlags reshard;
  PlanFlags plan;
  CheckOptions check;     // also for `sample`
  bool markdown = false;  // for `ops`
};

// `in` is the input that "-" names.
void RunInfer(const CommandOptions& options, std::istream& in, Printer& printer);
void RunReshard(const CommandOptions& options, std::istream& in, Printer& printer);
void RunCalibrate(const CommandOptions& options, std::istream& in, Printer& printer);
void RunSelftest(const CommandOptions& options, std::istream& in, Printer& printer);
void RunValidate(const CommandOptions& options, std::istream& in, Printer& printer);
void RunReference(const CommandOptions& options, std::istream& in, Printer& printer);

// The one word is the path of a model.
void RunPlan(const CommandOptions& options, std::istream& in, Printer& printer);

// These take names of ops for their words, and no name for all ops.
void RunOps(const CommandOptions& options, std::istream& in, Printer& printer);
void RunCheck(const CommandOptions& options, std::istream& in, Printer& printer);
void RunSample(const CommandOptions& options, std::istream& in, Printer& printer);

// The words are an op and a call, or an op alone for its examples.
void RunStrategies(const CommandOptions& options, std::istream& in, Printer& printer);

}  // namespace spmd
