#include "spmd/rules/spec/op_reader.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "nlohmann/json.hpp"

#include "spmd/error.h"
#include "spmd/rules/spec/notation.h"
#include "spmd/text.h"

namespace spmd {
namespace {

using Json = nlohmann::ordered_json;
using Text = const std::string&;

constexpr int kVersion = 1;
constexpr int kMaxNesting = 16;

constexpr const char* kFileKeys[] = {"version", "functions", "templates", "ops"};
constexpr const char* kOpKeys[] = {"like",     "aliases", "summary",  "attrs",
                                   "gradient", "forms",   "examples", "missed"};
constexpr const char* kFormKeys[] = {
    "when",   "signature",   "family",           "sizes",   "factors", "requires",
    "passes", "collectives", "grad_collectives", "meaning", "samples", "note"};

absl::Status CheckKeys(const Json& object, absl::Span<const char* const> keys,
                       absl::Span<const char* const> more = {}) {
  if (!object.is_object()) return Invalid("", "must be an object");
  std::vector<std::string> known(keys.begin(), keys.end());
  known.insert(known.end(), more.begin(), more.end());
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    if (!std::ranges::contains(known, entry.key())) {
      return Invalid("", UnknownName("key", entry.key(), known));
    }
  }
  return absl::OkStatus();
}

// Visits a string, or each of a list of strings.
absl::Status ForEachText(const Json& value, absl::FunctionRef<absl::Status(Text)> visit) {
  if (value.is_string()) return visit(value.get_ref<Text>());
  if (!value.is_array()) return Invalid("", "must be a string or a list of strings");
  for (size_t i = 0; i < value.size(); ++i) {
    const absl::Status status =
        value[i].is_string() ? visit(value[i].get_ref<Text>()) : Invalid("", "must be a string");
    if (!status.ok()) return Within(Indexed("", i), status);
  }
  return absl::OkStatus();
}

// The same for the value at `key`, if there is one.
absl::Status ForEachText(const Json& object, const char* key,
                         absl::FunctionRef<absl::Status(Text)> visit) {
  return object.contains(key) ? Within(key, ForEachText(object[key], visit)) : absl::OkStatus();
}

absl::Status ForEachMember(const Json& object, const char* key,
                           absl::FunctionRef<absl::Status(Text, const Json&)> visit) {
  if (!object.contains(key)) return absl::OkStatus();
  const Json& members = object[key];
  if (!members.is_object()) return Invalid(key, "must be an object");
  for (auto member = members.begin(); member != members.end(); ++member) {
    if (absl::Status status = visit(member.key(), member.value()); !status.ok()) {
      return Within(key, Within(member.key(), status));
    }
  }
  return absl::OkStatus();
}

absl::Status ForEachPair(const Json& object, const char* key,
                         absl::FunctionRef<absl::Status(Text, Text)> visit) {
  return ForEachMember(object, key, [&](Text name, const Json& value) {
    return ForEachText(value, [&](Text text) { return visit(name, text); });
  });
}

absl::Status AppendTexts(const Json& object, const char* key, std::vector<std::string>& texts) {
  return ForEachText(object, key, [&](Text text) {
    texts.push_back(text);
    return absl::OkStatus();
  });
}

// A long text may be written as a list of its pieces.
absl::Status ReadText(const Json& value, std::string& text) {
  return ForEachText(value, [&](Text piece) {
    absl::StrAppend(&text, text.empty() ? "" : " ", piece);
    return absl::OkStatus();
  });
}

absl::Status ReadText(const Json& object, const char* key, std::string& text) {
  return object.contains(key) ? Within(key, ReadText(object[key], text)) : absl::OkStatus();
}

absl::StatusOr<Json> ParseJson(absl::string_view text) {
  std::vector<std::vector<std::string>> keys;
  absl::Status status;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kMaxNesting) status = Invalid("", "is nested more than ", kMaxNesting, " deep");
    if (!status.ok()) return false;
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event != Json::parse_event_t::key) return true;
    Text key = value.get_ref<Text>();
    if (std::ranges::contains(keys.back(), key))
      status = Invalid("", "has the key \"", key, "\" twice");
    keys.back().push_back(key);
    return true;
  };
  try {
    Json json = Json::parse(text.begin(), text.end(), watch, true, /*ignore_comments=*/true);
    SPMD_RETURN_IF_ERROR(status);
    return json;
  } catch (const Json::exception& error) {
    const absl::string_view message = error.what();
    return Invalid("", message.substr(message.find(' ') + 1));
  }
}

template <typename T>
absl::Status Define(const char* kind, Text name, T value, bool redefine,
                    absl::flat_hash_map<std::string, T>& defined) {
  if (defined.insert_or_assign(name, std::move(value)).second || redefine) return absl::OkStatus();
  return Invalid("", "there already is a ", kind, " \"", name, "\"");
}

absl::Status ReadMacro(Text head, Text body, bool redefine, Macros& macros) {
  Scanner scanner(head);
  const std::string name(scanner.Word());
  Macro macro{.body = body};
  SPMD_RETURN_IF_ERROR(scanner.Expect("("));
  do {
    macro.parameters.emplace_back(scanner.Word());
  } while (scanner.Take(","));
  SPMD_RETURN_IF_ERROR(scanner.Expect(")"));
  return Define("function", name, std::move(macro), redefine, macros);
}

absl::StatusOr<KnownMiss> ReadMiss(Text text, Text reason, const std::vector<Form>& forms) {
  if (reason.empty()) return Invalid("", "needs a reason");
  std::vector<std::string> known;
  for (const Form& form : forms) {
    for (const Formal& input : form.inputs) known.push_back(input.name);
    for (const Formal& output : form.outputs) known.push_back(output.name);
  }
  KnownMiss miss{.text = text, .reason = reason};
  Scanner scanner(text);
  do {
    std::optional<Reduce>& kind = miss.kinds.emplace_back();
    if (scanner.TakeWord("cut")) continue;
    SPMD_ASSIGN_OR_RETURN(kind, ParseReduce(scanner.Word()));
  } while (scanner.Take(","));
  SPMD_RETURN_IF_ERROR(scanner.Expect("of"));
  do {
    Text name = miss.operands.emplace_back(scanner.Word());
    if (!std::ranges::contains(known, name))
      return Invalid("", UnknownName("operand", name, known));
  } while (scanner.Take(","));
  SPMD_RETURN_IF_ERROR(scanner.ExpectEnd());
  return miss;
}

// The keys of `own` replace those of `base`.
Json Overlaid(Json base, const Json& own) {
  base.update(own);
  return base;
}

absl::Status ReadForm(const Json& spec, const std::vector<AttrSpec>& attrs, const Scope& scope,
                      Form& form) {
  FormBuilder builder(scope, form);
  std::string signature;
  std::string family;
  SPMD_RETURN_IF_ERROR(ReadText(spec, "signature", signature));
  SPMD_RETURN_IF_ERROR(ReadText(spec, "family", family));
  SPMD_RETURN_IF_ERROR(builder.SetSignature(signature, family, attrs));
  SPMD_RETURN_IF_ERROR(
      ForEachText(spec, "when", [&](Text text) { return builder.SetCondition(text); }));
  SPMD_RETURN_IF_ERROR(
      ForEachPair(spec, "sizes", [&](Text a, Text b) { return builder.SetSize(a, b); }));
  SPMD_RETURN_IF_ERROR(builder.CheckSizes());
  SPMD_RETURN_IF_ERROR(
      ForEachPair(spec, "factors", [&](Text a, Text b) { return builder.SetRole(a, b); }));
  SPMD_RETURN_IF_ERROR(
      ForEachPair(spec, "requires", [&](Text a, Text b) { return builder.AddRequirement(a, b); }));
  SPMD_RETURN_IF_ERROR(
      ForEachPair(spec, "passes", [&](Text a, Text b) { return builder.AddPassages(a, b); }));
  SPMD_RETURN_IF_ERROR(ForEachText(spec, "collectives", [&](Text text) {
    return builder.AddCollective(text, form.collectives);
  }));
  SPMD_RETURN_IF_ERROR(ForEachText(spec, "grad_collectives", [&](Text text) {
    return builder.AddCollective(text, form.grad_collectives);
  }));
  SPMD_RETURN_IF_ERROR(
      ForEachText(spec, "meaning", [&](Text text) { return builder.AddMeaning(text); }));
  return ForEachText(spec, "samples", [&](Text text) { return builder.AddSample(text); });
}

absl::Status ReadNote(const Json& spec, std::vector<std::string>& notes) {
  return spec.contains("note") ? ReadText(spec, "note", notes.emplace_back()) : absl::OkStatus();
}

absl::Status ReadForms(const Json& spec, const std::vector<AttrSpec>& attrs, const Scope& scope,
                       std::vector<Form>& forms, std::vector<std::string>& notes) {
  SPMD_RETURN_IF_ERROR(ReadNote(spec, notes));
  if (!spec.contains("forms")) return ReadForm(spec, attrs, scope, forms.emplace_back());
  const Json& list = spec["forms"];
  if (!list.is_array() || list.empty()) return Invalid("forms", "must be a list of objects");
  for (size_t i = 0; i < list.size(); ++i) {
    absl::Status status = CheckKeys(list[i], kFormKeys);
    if (status.ok()) status = ReadNote(list[i], notes);
    if (status.ok()) status = ReadForm(Overlaid(spec, list[i]), attrs, scope, forms.emplace_back());
    SPMD_RETURN_IF_ERROR(Within(Indexed("forms", i), status));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<OpSource>> OpReader::ReadFile(absl::string_view text,
                                                         absl::string_view file) {
  std::vector<OpSource> sources;
  const auto read = [&]() -> absl::Status {
    SPMD_ASSIGN_OR_RETURN(Json parsed, ParseJson(text));
    const auto root = std::make_shared<const Json>(std::move(parsed));
    SPMD_RETURN_IF_ERROR(CheckKeys(*root, kFileKeys));
    if (root->value("version", Json(kVersion)) != kVersion) {
      return Invalid("version", "this release reads version ", kVersion, " only");
    }
    SPMD_RETURN_IF_ERROR(ForEachPair(*root, "functions", [&](Text head, Text body) {
      return ReadMacro(head, body, redefine_, macros_);
    }));
    SPMD_RETURN_IF_ERROR(ForEachMember(*root, "templates", [&](Text name, const Json& spec) {
      SPMD_RETURN_IF_ERROR(CheckKeys(spec, kOpKeys, kFormKeys));
      return Define("template", name, std::shared_ptr<const Json>(root, &spec), redefine_,
                    templates_);
    }));
    return ForEachMember(*root, "ops", [&](Text name, const Json& spec) {
      if (!spec.is_object()) return Invalid("", "must be an object");
      sources.push_back({std::string(file), {name}, {root, &spec}});
      return AppendTexts(spec, "aliases", sources.back().names);
    });
  };
  SPMD_RETURN_IF_ERROR(Within(file, read()));
  return sources;
}

absl::StatusOr<std::unique_ptr<Op>> OpReader::Compile(const OpSource& source) const {
  auto op = std::make_unique<Op>();
  op->name_ = source.names[0];
  op->aliases_.assign(source.names.begin() + 1, source.names.end());
  SPMD_RETURN_IF_ERROR(
      Within(absl::StrCat(source.file, ".ops.", op->name_), Fill(*source.json, *op)));
  return op;
}

absl::Status OpReader::Fill(const Json& own, Op& op) const {
  SPMD_RETURN_IF_ERROR(CheckKeys(own, kOpKeys, kFormKeys));
  Json spec = own;
  for (int depth = 0; spec.contains("like"); ++depth) {
    std::string like;
    SPMD_RETURN_IF_ERROR(ReadText(spec, "like", like));
    const auto base = templates_.find(like);
    if (base == templates_.end()) {
      std::vector<std::string> known;
      for (const auto& entry : templates_) known.push_back(entry.first);
      return Invalid("like", UnknownName("template", like, known));
    }
    if (depth == kMaxNesting) return Invalid("like", "the templates form a cycle");
    spec.erase("like");
    spec = Overlaid(*base->second, spec);
  }

  SPMD_RETURN_IF_ERROR(ReadText(spec, "summary", op.summary_));
  SPMD_RETURN_IF_ERROR(AppendTexts(spec, "examples", op.examples_));
  const Json gradient = spec.value("gradient", Json(true));
  if (!gradient.is_boolean()) return Invalid("gradient", "must be true or false");
  op.has_gradient_ = gradient.get<bool>();
  Scope scope{.macros = &macros_};
  SPMD_RETURN_IF_ERROR(
      ForEachPair(spec, "attrs", [&](Text names, Text declaration) -> absl::Status {
        SPMD_ASSIGN_OR_RETURN(AttrSpec attr, AttrSpec::Parse(names, declaration));
        op.attrs_.push_back(std::move(attr));
        const AttrSpec& added = op.attrs_.back();
        if (added.type == AttrSpec::kUnused) return absl::OkStatus();
        return scope.Declare(added.name(), Expr::kAttr, op.attrs_.size() - 1,
                             added.type != AttrSpec::kFloat);
      }));

  SPMD_RETURN_IF_ERROR(ReadForms(spec, op.attrs_, scope, op.forms_, op.notes_));
  return ForEachMember(spec, "missed", [&](Text text, const Json& value) -> absl::Status {
    std::string reason;
    SPMD_RETURN_IF_ERROR(ReadText(value, reason));
    SPMD_ASSIGN_OR_RETURN(op.known_misses_.emplace_back(), ReadMiss(text, reason, op.forms_));
    return absl::OkStatus();
  });
}

}  // namespace spmd
