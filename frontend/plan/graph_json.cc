#include "spmd/frontend/plan/graph_json.h"

#include <algorithm>
#include <set>
#include <utility>

#include "spmd/frontend/plan/values_json.h"
#include "spmd/frontend/plan/variables.h"
#include "spmd/frontend/tensor_json.h"

namespace spmd {
namespace {

using Names = std::set<std::string>;

constexpr std::pair<const char*, Role> kSourceKeys[] = {
    {"inputs", Role::kInput}, {"parameters", Role::kParameter}, {"buffers", Role::kBuffer}};
constexpr char kNameRule[] =
    "is no name; use letters, digits, underscores and dots, and start with no digit";

absl::Status CheckMap(Json json) {
  return json.is_null() || json.type() == Json::kObject ? absl::OkStatus()
                                                        : json.Expected("an object");
}

// The entries of a list, or else the one value.
std::vector<Json> Entries(Json json) {
  if (json.type() != Json::kArray) return json.is_null() ? std::vector<Json>() : std::vector{json};
  std::vector<Json> entries;
  for (const Json entry : json) entries.push_back(entry);
  return entries;
}

class GraphReader {
 public:
  explicit GraphReader(const Registry& registry) : builder_(registry) {}

  absl::StatusOr<Graph> Read(Json json, const NamedSizes& given) && {
    SPMD_RETURN_IF_ERROR(json.CheckObject(
        {"spmd_graph", "sizes", "rings", "inputs", "parameters", "buffers", "ops", "outputs"}));
    SPMD_RETURN_IF_ERROR(ReadSizes(json["sizes"], given));
    SPMD_RETURN_IF_ERROR(ReadRings(json["rings"]));
    if (Work(json) > kMaxNodes) {
      return json["ops"].Error("written out, the graph is past the limit of ", kMaxNodes, " nodes");
    }
    SPMD_RETURN_IF_ERROR(ReadBody(json));
    if (json["outputs"].is_null()) return json["outputs"].Expected("a list of tensors' names");
    std::vector<TensorId> outputs;
    for (const Json output : Entries(json["outputs"])) {
      SPMD_ASSIGN_OR_RETURN(const absl::string_view name, output.String());
      SPMD_ASSIGN_OR_RETURN(outputs.emplace_back(), output.Place(variables_.Get(name)));
    }
    return std::move(builder_).Finish(std::move(outputs));
  }

 private:
  absl::Status ReadSizes(Json json, const NamedSizes& given) {
    SPMD_RETURN_IF_ERROR(CheckMap(json));
    for (const Json size : json) {
      const std::string name(size.key());
      if (!IsPlainName(name)) return size.Error(kNameRule);
      SPMD_ASSIGN_OR_RETURN(const int64_t value,
                            given.contains(name) ? given.at(name) : ReadSize(size, sizes_));
      sizes_[name] = value;
    }
    for (const auto& size : given) {
      if (sizes_.contains(size.first)) continue;
      return Invalid("sizes", "the spec sets an ", UnknownSize(size.first, sizes_));
    }
    return absl::OkStatus();
  }

  absl::Status ReadRings(Json json) {
    SPMD_RETURN_IF_ERROR(CheckMap(json));
    for (const Json ring : json) {
      std::vector<std::string>& axes = rings_[std::string(ring.key())];
      for (const Json axis : Entries(ring)) {
        if (axis.type() != Json::kString && axis.type() != Json::kInteger) {
          return axis.Expected("a mesh axis, by name or index");
        }
        axes.push_back(axis.type() == Json::kString ? std::string(*axis.String())
                                                    : absl::StrCat(*axis.Integer()));
      }
      if (axes.empty()) return ring.Error("spans no mesh axis");
    }
    return absl::OkStatus();
  }

  // About how many nodes and sources `json` stands for once repeats are written out. Long texts
  // and lists of values count for more, since each repeat reads them again.
  double Work(Json json) const {
    constexpr double kBytesPerNode = 256;
    if (json.type() == Json::kString) return 1 + json.String()->size() / kBytesPerNode;
    double work = 8 / kBytesPerNode;
    for (const Json part : json) work += Work(part);
    if (json.type() != Json::kObject || json["repeat"].is_null()) return work;
    return (work + 1) * std::max<double>(ReadSize(json["repeat"], sizes_).value_or(1), 1);
  }

  absl::StatusOr<TensorSpec> ReadType(Json json) const {
    if (json.type() == Json::kString) return json.Place(ParseType(*json.String(), sizes_));
    if (json.type() != Json::kObject) return json.Expected("a type, such as \"bf16[8,512]\"");
    SPMD_RETURN_IF_ERROR(json.CheckObject({"type", "shape", "dtype", "values", "range"}));
    if (json["shape"].is_null() && json["dtype"].is_null()) {
      SPMD_ASSIGN_OR_RETURN(const absl::string_view text, json["type"].String());
      return json["type"].Place(ParseType(text, sizes_));
    }
    if (!json["type"].is_null()) return json.Error("has a type, and a shape or dtype; keep one");
    TensorSpec type;
    SPMD_RETURN_IF_ERROR(ReadShapeAndDType(json, type));
    return type;
  }

  absl::Status ReadSource(Json json, Role role) {
    if (!IsPlainName(json.key())) return json.Error(kNameRule);
    SPMD_ASSIGN_OR_RETURN(const TensorSpec type, ReadType(json));
    SPMD_ASSIGN_OR_RETURN(Contents contents, ReadContents(json, type, sizes_));
    return json.Place(variables_.Declare(json.key(), role, type, std::move(contents)));
  }

  absl::Status ReadBody(Json json) {
    for (const auto& [key, role] : kSourceKeys) {
      SPMD_RETURN_IF_ERROR(CheckMap(json[key]));
      for (const Json source : json[key]) SPMD_RETURN_IF_ERROR(ReadSource(source, role));
    }
    return ReadOps(json["ops"]);
  }

  absl::Status ReadOps(Json json) {
    for (const Json entry : Entries(json)) SPMD_RETURN_IF_ERROR(ReadEntry(entry));
    return absl::OkStatus();
  }

  absl::Status ReadEntry(Json json) {
    if (json.type() == Json::kString) return ReadLine(json, /*is_predicate=*/false).status();
    if (json.type() != Json::kObject) return json.Expected("a line such as \"y = relu(x)\"");
    if (!json["while"].is_null()) {
      SPMD_RETURN_IF_ERROR(json.CheckObject({"while", "do", "trips", "scope"}));
      return ReadLoop(json);
    }
    if (!json["cond"].is_null()) {
      SPMD_RETURN_IF_ERROR(json.CheckObject({"cond", "then", "else"}));
      return ReadBranch(json);
    }
    SPMD_RETURN_IF_ERROR(json.CheckObject(
        {"scope", "repeat", "inputs", "parameters", "buffers", "ops", "while", "cond"}));
    return ReadModule(json);
  }

  absl::StatusOr<TensorId> ReadLine(Json json, bool is_predicate) {
    constexpr size_t kQuoted = 200;
    SPMD_ASSIGN_OR_RETURN(const absl::string_view text, json.String());
    SPMD_ASSIGN_OR_RETURN(const GraphStatement statement, json.Place(ParseStatement(text, sizes_)));
    absl::StatusOr<TensorId> first = variables_.Run(statement);
    if (first.ok() && statement.targets.empty() && !is_predicate) {
      first = Invalid("", "the result needs a name, as in y = ...");
    }
    if (first.ok()) return first;
    const std::string& scope = variables_.scope();
    return json.Error("in \"", text.substr(0, kQuoted), "\"", scope.empty() ? "" : " of ", scope,
                      ": ", first.status().message());
  }

  absl::StatusOr<TensorId> ReadPredicate(Json json) {
    const std::vector<Json> entries = Entries(json);
    if (entries.empty()) return json.Error("is empty; its last line must give one bool");
    for (size_t i = 0; i + 1 < entries.size(); ++i) SPMD_RETURN_IF_ERROR(ReadEntry(entries[i]));
    return ReadLine(entries.back(), /*is_predicate=*/true);
  }

  absl::Status Enter(Json scope, absl::string_view suffix = "") {
    SPMD_ASSIGN_OR_RETURN(const absl::string_view name, scope.String());
    if (!IsPlainName(name)) return scope.Error(kNameRule);
    return scope.Place(variables_.Enter(absl::StrCat(name, suffix)));
  }

  absl::Status ReadModule(Json json) {
    const Json repeat = json["repeat"];
    SPMD_ASSIGN_OR_RETURN(const int64_t count, repeat.is_null() ? 1 : ReadSize(repeat, sizes_));
    if (count < 0) return repeat.Error("cannot be negative");
    for (int64_t i = 0; i < count; ++i) {
      SPMD_RETURN_IF_ERROR(Enter(json["scope"], repeat.is_null() ? "" : absl::StrCat(".", i)));
      SPMD_RETURN_IF_ERROR(ReadBody(json));
      variables_.Leave();
    }
    return absl::OkStatus();
  }

  // Adds the names that `ops` assign to. Their faults are found when they are read.
  void AddAssigned(Json ops, Names& names) const {
    for (const Json entry : Entries(ops)) {
      if (entry.type() != Json::kString) {
        for (const char* key : {"ops", "while", "do", "cond", "then", "else"}) {
          AddAssigned(entry[key], names);
        }
      } else if (const auto statement = ParseStatement(*entry.String(), sizes_); statement.ok()) {
        for (const GraphStatement::Target& target : statement->targets) names.insert(target.name);
      }
    }
  }

  Names Assigned(Json ops) const {
    Names names;
    AddAssigned(ops, names);
    return names;
  }

  Names Existing(Names names) const {
    std::erase_if(names, [&](const std::string& name) { return variables_.Find(name) == kNone; });
    return names;
  }

  TensorIds ValuesOf(const Names& names) const {
    TensorIds values;
    for (const std::string& name : names) values.push_back(variables_.Find(name));
    return values;
  }

  absl::Status AssignAll(const Names& names, const TensorIds& values) {
    const TensorId* value = values.data();
    for (const std::string& name : names) SPMD_RETURN_IF_ERROR(variables_.Assign(name, *value++));
    return absl::OkStatus();
  }

  void RestoreAll(const Names& names, const TensorIds& values) {
    const TensorId* value = values.data();
    for (const std::string& name : names) variables_.Restore(name, *value++);
  }

  // An error of the builder about the values of `names`, which it places at their indices.
  static absl::Status About(const Names& names, Json json, const absl::Status& status) {
    if (status.ok()) return status;
    size_t index = 0;
    for (const std::string& name : names) {
      if (ErrorPath(status) != Indexed("outputs", index++)) continue;
      return json.Error(name, " ", ErrorCause(status));
    }
    return json.Error(ErrorCause(status));
  }

  absl::Status ReadLoop(Json json) {
    const Json trips = json["trips"];
    SPMD_ASSIGN_OR_RETURN(const int64_t count, trips.is_null() ? 1 : ReadSize(trips, sizes_));
    if (count < 1 || count > INT32_MAX) return trips.Error("must be from 1 to ", INT32_MAX);
    if (json["do"].is_null()) return json["do"].Expected("the lines of the loop's body");
    if (!json["scope"].is_null()) SPMD_RETURN_IF_ERROR(Enter(json["scope"]));
    if (const Names changed = Existing(Assigned(json["while"])); !changed.empty()) {
      return json["while"].Error("changes ", *changed.begin(), ", which only \"do\" may change");
    }
    Names own = Assigned(json["do"]);
    const Names names = Existing(own);
    AddAssigned(json["while"], own);
    const TensorIds before = ValuesOf(own);
    SPMD_ASSIGN_OR_RETURN(
        const TensorIds carried,
        json.Place(builder_.BeginLoop(ValuesOf(names), static_cast<int32_t>(count))));
    SPMD_RETURN_IF_ERROR(json.Place(AssignAll(names, carried)));
    SPMD_ASSIGN_OR_RETURN(const TensorId predicate, ReadPredicate(json["while"]));
    SPMD_RETURN_IF_ERROR(About({}, json["while"], builder_.While(predicate)));
    SPMD_RETURN_IF_ERROR(ReadOps(json["do"]));
    SPMD_RETURN_IF_ERROR(About(names, json["do"], builder_.EndLoop(ValuesOf(names))));
    RestoreAll(own, before);
    RestoreAll(names, carried);
    if (!json["scope"].is_null()) variables_.Leave();
    return absl::OkStatus();
  }

  // Its results are the earlier variables that either branch changes, and the new ones of both.
  absl::Status ReadBranch(Json json) {
    SPMD_ASSIGN_OR_RETURN(const TensorId predicate, ReadPredicate(json["cond"]));
    SPMD_RETURN_IF_ERROR(About({}, json["cond"], builder_.If(predicate)));
    const Names second = Assigned(json["else"]);
    Names all = Assigned(json["then"]);
    all.insert(second.begin(), second.end());
    Names results = Existing(all);
    const TensorIds before = ValuesOf(all);
    SPMD_RETURN_IF_ERROR(ReadOps(json["then"]));
    results.merge(Existing(second));
    SPMD_RETURN_IF_ERROR(About(results, json["then"], builder_.Else(ValuesOf(results))));
    RestoreAll(all, before);
    SPMD_RETURN_IF_ERROR(ReadOps(json["else"]));
    const absl::StatusOr<TensorIds> merged = builder_.EndIf(ValuesOf(results));
    SPMD_RETURN_IF_ERROR(About(results, json["else"], merged.status()));
    RestoreAll(all, before);
    return json.Place(AssignAll(results, *merged));
  }

  GraphBuilder builder_;
  NamedSizes sizes_;
  Rings rings_;
  Variables variables_{builder_, rings_};
};

}  // namespace

absl::Status CheckVersion(Json json, absl::string_view key, int version, absl::string_view what) {
  if (json.type() != Json::kObject || json[key].is_null()) {
    return Invalid("", "this is not ", what, ", which is a JSON object with \"", key,
                   "\": ", version);
  }
  SPMD_ASSIGN_OR_RETURN(const int64_t found, json[key].Integer());
  if (found == version) return absl::OkStatus();
  return json[key].Error("the file has version ", found, ", but this spmd reads version ", version);
}

absl::StatusOr<Graph> ReadGraph(Json json, const NamedSizes& sizes, const Registry& registry) {
  SPMD_RETURN_IF_ERROR(CheckVersion(json, "spmd_graph", kGraphVersion, "a graph"));
  return GraphReader(registry).Read(json, sizes);
}

}  // namespace spmd
