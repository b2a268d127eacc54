#include "spmd/frontend/pt2/mapping.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

#include "spmd/error.h"

namespace spmd::pt2 {
namespace {

struct MappingFile {
  const char* name;
  absl::string_view text;
};
constexpr MappingFile kFiles[] = {
#include "aten.inc"
};

absl::Status ReadBody(Json json, Locals& locals, Body& body) {
  if (json.type() == Json::kArray) {
    for (const Json element : json) SPMD_RETURN_IF_ERROR(ReadBody(element, locals, body));
  } else if (!json.is_null()) {
    SPMD_ASSIGN_OR_RETURN(const absl::string_view text, json.String());
    SPMD_ASSIGN_OR_RETURN(body.emplace_back(), json.Place(ParseStatement(text, locals)));
  }
  return absl::OkStatus();
}

}  // namespace

std::string KeyOf(absl::string_view target) {
  absl::ConsumePrefix(&target, "torch.ops.");
  absl::ConsumeSuffix(&target, ".default");
  if (absl::ConsumePrefix(&target, "aten.") || absl::ConsumePrefix(&target, "aten::")) {
    return std::string(target);
  }
  const size_t dot = target.find('.');
  if (dot == absl::string_view::npos || absl::StrContains(target, "::")) return std::string(target);
  return absl::StrCat(target.substr(0, dot), "::", target.substr(dot + 1));
}

std::optional<std::string> OutOfPlace(absl::string_view key) {
  absl::string_view name = key.substr(0, key.find('.'));
  const absl::string_view overload = key.substr(name.size());
  if (absl::EndsWith(name, "__")) {
    if (!absl::ConsumePrefix(&name, "__i") || name == "nvert__") return std::nullopt;
    return absl::StrCat("__", name, overload);
  }
  if (!absl::ConsumeSuffix(&name, "_")) return std::nullopt;
  return absl::StrCat(name, overload);
}

const absl::StatusOr<Mapping>& Mapping::Builtin() {
  static const auto* const builtin = [] {
    auto* const mapping = new absl::StatusOr<Mapping>(absl::in_place);
    for (const MappingFile& file : kFiles) {
      const absl::Status status = (*mapping)->Read(file.text);
      if (status.ok()) continue;
      *mapping = Within(absl::StrCat("rule_specs/aten/", file.name), status);
      break;
    }
    return mapping;
  }();
  return *builtin;
}

const Overload* Mapping::Find(const Table& table, absl::string_view key) {
  const auto found = table.find(key);
  return found == table.end() ? nullptr : &found->second;
}

std::vector<Overload> Mapping::OverloadsOf(absl::string_view name) const {
  std::vector<Overload> overloads;
  for (const absl::string_view key : keys_) {
    const Overload& overload = ops_.at(key);
    if (key == name || overload.name() == name) overloads.push_back(overload);
  }
  return overloads;
}

absl::Status Mapping::Read(absl::string_view text) {
  SPMD_ASSIGN_OR_RETURN(const Json root, files_.emplace_back().Parse(text));
  SPMD_RETURN_IF_ERROR(root.CheckObject({"functions", "ops"}));
  for (const Json function : root["functions"]) SPMD_RETURN_IF_ERROR(Add(function, functions_));
  for (const Json op : root["ops"]) SPMD_RETURN_IF_ERROR(Add(op, ops_));
  return absl::OkStatus();
}

absl::Status Mapping::Add(Json json, Table& table) {
  Entry& entry = entries_.emplace_back();
  Locals locals;
  SPMD_ASSIGN_OR_RETURN(entry.heading, json.Place(ParseHeading(json.key(), locals)));
  entry.view = json.type() == Json::kObject;
  if (entry.view) {
    SPMD_RETURN_IF_ERROR(json.CheckObject({"view", "back", "when"}));
    SPMD_RETURN_IF_ERROR(ReadBody(json["back"], locals, entry.back));
    SPMD_RETURN_IF_ERROR(ReadBody(json["when"], locals, entry.when));
  }
  SPMD_RETURN_IF_ERROR(ReadBody(entry.view ? json["view"] : json, locals, entry.body));
  SPMD_ASSIGN_OR_RETURN(entry.heading.slots, json.Place(locals.Count()));
  for (const absl::string_view key : entry.heading.names) {
    if (!table.try_emplace(key, Overload{key, &entry}).second) {
      return json.Error(key, " already has an entry");
    }
    if (&table == &ops_) keys_.emplace_back(key);
  }
  return absl::OkStatus();
}

}  // namespace spmd::pt2
