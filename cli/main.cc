// The `spmd` program: it only spells the options of the commands in frontend/commands.h.
#include <CLI/CLI.hpp>

#include <csignal>
#include <iostream>
#include <string>
#include <vector>

#include "spmd/frontend/commands.h"

namespace spmd {
namespace {

using Command = void (*)(const CommandOptions&, std::istream&, Printer&);

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(0, 1);
    app_.set_version_flag("--version", SPMD_VERSION);

    AddPlan();

    CLI::App& infer = Add("infer", "Find the layouts that an op needs and produces", RunInfer);
    AddRequests(infer);
    AddCall(infer);

    CLI::App& ops = Add("ops", "List the ops, or describe the named ones", RunOps);
    ops.add_option("name", options_.words, "An op's name or alias");
    ops.add_flag("--markdown", options_.markdown, "Print a page of Markdown")->excludes("--json");
    AddRules(ops);
    AddRuleCommands();

    CLI::App& reshard =
        Add("reshard", "Plan the cheapest way from one layout to another", RunReshard);
    AddRequests(reshard);
    AddPlanning(reshard);
    reshard.add_flag("--draw", options_.reshard.draw, "Draw who holds what, before and after");
    reshard.add_flag("--transfers", options_.reshard.transfers,
                     "List who sends which slice to whom");

    CLI::App& calibrate =
        Add("calibrate", "Time a back end, and fit a link to each mesh axis", RunCalibrate);
    calibrate.add_option("--mesh", options_.mesh, "Such as dp=2,tp=4")->required();
    AddBackend(calibrate);
    calibrate.get_option("--backend")->description("mpi or cuda")->default_str("")->required();

    CLI::App& validate =
        Add("validate", "Run a request or a saved plan, and compare with one device", RunValidate);
    AddRequests(validate);
    AddCall(validate);
    validate
        .add_flag("--claim", options_.call.claim,
                  "Check the short form's own layouts, not the rule's")
        ->needs("--mesh")
        ->excludes("--backward", "--grad");
    AddPlanning(validate);
    AddBackend(validate);
    AddValidation(validate);

    CLI::App& selftest =
        Add("selftest", "Try a back end on every transition, dtype and op", RunSelftest);
    AddBackend(selftest);
    selftest.add_option("--ranks", options_.selftest.ranks, "The numbers of devices to try")
        ->delimiter(',')
        ->check(CLI::Range(1, kMaxRunDevices))
        ->capture_default_str();
    selftest.add_option("--cases", options_.selftest.cases, "Requests for each op and direction")
        ->check(CLI::Range(1, 10000))
        ->capture_default_str();
    selftest.add_option("--seed", options_.selftest.seed, "Chooses the requests");
  }

  Outcome Run(int argc, char** argv) {
    // CLI11 takes its arguments reversed. It would split the tensor [8,16] as a list, unless a
    // space comes first.
    std::vector<std::string> arguments;
    for (int i = argc - 1; i > 0; --i) {
      arguments.push_back(argv[i][0] == '[' ? std::string(" ") + argv[i] : argv[i]);
    }
    try {
      app_.parse(arguments);
    } catch (const CLI::ParseError& error) {
      if (app_.exit(error) != 0) return Outcome::kBadRequest;
      return Printer(Format::kText, std::cout, std::cerr).Finish();  // it has printed help
    }
    if (command_ == nullptr) {
      std::cerr << app_.help();
      return Outcome::kBadRequest;
    }
    for (std::string& word : options_.words) {
      if (word.starts_with(" [")) word.erase(0, 1);
    }
    Printer printer(options_.format, std::cout, std::cerr);
    command_(options_, std::cin, printer);
    return printer.Finish();
  }

 private:
  CLI::App& Add(const std::string& name, const std::string& summary, Command command) {
    CLI::App& app = *app_.add_subcommand(name, summary);
    app.callback([this, command] { command_ = command; });
    app.add_flag_callback(
        "--json", [this] { options_.format = Format::kJson; }, "Print one line of JSON per answer");
    return app;
  }

  void AddPlan() {
    PlanFlags& flags = options_.plan;
    CLI::App& plan = Add("plan", "Shard a whole model, from a few annotations", RunPlan);
    plan.footer(
        "With a model alone, it lists the tensors that a spec can name.\n"
        "Example: spmd plan model.pt2 --spec spec.json --train --validate");
    plan.add_option("model", options_.words, "A graph in JSON, or a torch.export archive")
        ->required()
        ->expected(1);
    plan.add_option("--spec", flags.spec, "A JSON file with the mesh and the annotations");
    plan.add_flag("--train", flags.train, "Add the gradients of the first output, and the update");
    plan.add_flag("--strict", flags.strict, "Refuse ops with no rule, and conflicting annotations");
    AddRules(plan);
    plan.add_option("--save", flags.save, "Write the plan, which `spmd validate` runs");
    plan.add_option("--report", flags.report, "Write a page of HTML about the plan");

    plan.option_defaults()->group("Search");
    plan.add_flag("--auto", flags.search, "Choose every layout that the spec leaves open");
    plan.add_option("--time-limit", flags.time_limit, "Seconds after which the best so far will do")
        ->check(CLI::NonNegativeNumber);
    plan.add_option("--devices", flags.devices, "Also choose the mesh, for this many devices")
        ->check(CLI::Range(int64_t{1}, kMaxDevices));
    plan.add_option("--node-size", flags.node_size, "The devices that NVLink joins in each node")
        ->check(CLI::Range(int64_t{1}, kMaxDevices));
    plan.add_option("--save-spec", flags.save_spec, "Write a spec that gives the same plan");

    plan.option_defaults()->group("Validation");
    CLI::Option* validate =
        plan.add_flag("--validate", flags.validate, "Run the plan, and compare with one device");
    AddBackend(plan);
    AddValidation(plan);
    for (CLI::Option* option : plan.get_options()) {
      if (option != validate && option->get_group() == "Validation") option->needs(validate);
    }
  }

  void AddValidation(CLI::App& app) {
    PlanFlags& flags = options_.plan;
    app.add_option("--seed", options_.validate.seed, "Chooses the random inputs");
    app.add_option("--draws", options_.validate.draws, "How many sets of inputs to try")
        ->check(CLI::Range(1, 10000))
        ->capture_default_str();
    app.add_flag_callback(
        "--whole", [&flags] { flags.check = CheckKind::kWhole; }, "Run a plan as it is");
    app.add_flag_callback(
           "--piecewise", [&flags] { flags.check = CheckKind::kPiecewise; },
           "Run each distinct decision and reshard of a plan by itself")
        ->excludes("--whole");
    app.add_option("--inputs", flags.inputs, "A JSON file of values for a plan's tensors, by name")
        ->excludes("--piecewise");
    app.add_option("--outputs", flags.outputs, "Write the outputs of a plan's sharded run as JSON")
        ->excludes("--piecewise");
  }

  void AddRuleCommands() {
    CLI::App& strategies =
        Add("strategies", "List the ways in which one mesh axis can shard an op", RunStrategies);
    strategies
        .add_option("call", options_.words, "An op, and its operands or none for its examples")
        ->required();
    strategies.add_option("--mesh", options_.mesh, "One axis; tp=2 by default");
    strategies.add_flag_callback(
        "--grad", [this] { options_.call.direction = Direction::kGrad; }, "Those of its gradient");
    AddRules(strategies);

    CLI::App& check = Add("check", "Look for wrong and missed shardings in ops' rules", RunCheck);
    AddCases(check);
    check.add_option("--jobs", options_.check.threads, "Threads; one for each core by default")
        ->check(CLI::Range(1, 1024));
    AddCases(AddJsonOnly("sample", "Print random requests, as check tries them", RunSample));

    CLI::App& reference = AddJsonOnly(
        "reference", "Print an op's values on one device, for random inputs", RunReference);
    AddRequests(reference);
    AddCall(reference);
    reference.add_option("--seed", options_.validate.seed, "Chooses the random inputs");
  }

  CLI::App& AddJsonOnly(const std::string& name, const std::string& summary, Command command) {
    CLI::App& app = Add(name, summary, command);
    app.preparse_callback([this](size_t) { options_.format = Format::kJson; });
    return app;
  }

  void AddCases(CLI::App& app) {
    app.add_option("name", options_.words, "The ops; all by default");
    app.add_option("--cases", options_.check.cases, "Random requests for each op")
        ->check(CLI::Range(0, 1'000'000'000))
        ->capture_default_str();
    app.add_option("--seed", options_.check.seed, "Chooses the random requests");
    AddRules(app);
  }

  void AddRequests(CLI::App& app) {
    app.add_option("request", options_.words,
                   "A JSON file, - for standard input, or with --mesh the short form");
    app.add_option("--mesh", options_.mesh, "The mesh of a short form, such as dp=2,tp=4 or 2x4");
  }

  void AddCall(CLI::App& app) {
    AddRules(app);
    app.add_flag_callback(
           "--backward", [this] { options_.call.direction = Direction::kBackward; },
           "The tensors after `to` are the wanted outputs")
        ->needs("--mesh");
    app.add_flag_callback(
           "--grad", [this] { options_.call.direction = Direction::kGrad; },
           "The tensors after `to` are the outputs' gradients")
        ->needs("--mesh")
        ->excludes("--backward");
    app.footer("Example: spmd " + app.get_name() +
               " matmul 'f32[64@dp,32]' 'f32[32,48@tp]' --mesh dp=2,tp=4");
  }

  void AddRules(CLI::App& app) {
    app.add_option("--rules", options_.rule_files, "A file of rule specs to add")
        ->allow_extra_args(false);
  }

  void AddPlanning(CLI::App& app) {
    ReshardFlags& flags = options_.reshard;
    app.add_option("--objective", flags.objective, "time or bytes")->capture_default_str();
    app.add_flag("--portable", flags.portable, "Use only standard collectives within a mesh");
    app.add_option("--memory-limit", flags.memory_limit,
                   "The most that a device may hold, such as 80GB");
    app.add_option("--network", flags.network, "nvlink, infiniband, or JSON as calibrate prints it")
        ->capture_default_str();
    app.add_option("--to-mesh", flags.to_mesh, "The target's mesh in a short form");
    app.add_option("--to-devices", flags.to_devices, "Its device ids, such as 8,9,10,11")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  void AddBackend(CLI::App& app) {
    app.add_option("--backend", options_.backend.name, "cpu, mpi or cuda")->capture_default_str();
    app.add_option("--timeout", options_.backend.timeout_seconds,
                   "Seconds that the workers may take to start, or go without finishing a step")
        ->capture_default_str();
  }

  CLI::App app_{"Infers how tensors are sharded, and checks the answers by running them.", "spmd"};
  CommandOptions options_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace spmd

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only on a faulty option
  std::ios::sync_with_stdio(false);
  // A closed pipe, or a limit on the size of files, is then a failed write, which is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return static_cast<int>(spmd::CommandLine().Run(argc, argv));
}
