#include "spmd/rules/attrs.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "spmd/error.h"
#include "spmd/scanner.h"
#include "spmd/text.h"

namespace spmd {
namespace {

// Paddle's collective ops carry these, and with global shapes they change nothing.
constexpr absl::string_view kAlwaysAccepted[] = {"ring_id", "rank", "nranks"};

constexpr absl::string_view kTypeNames[] = {"bool",   "int",   "float", "ints",
                                            "string", "dtype", "unused"};
constexpr absl::string_view kTypeDescriptions[] = {"true or false", "a whole number",
                                                   "a number",      "a list of whole numbers",
                                                   "a string",      "a dtype"};

absl::StatusOr<AttrValue> ParseList(absl::string_view text) {
  Scanner scanner(text);
  const char* close = scanner.Take("(") ? ")" : "]";
  scanner.Take("[");
  std::vector<int64_t> list;
  while (!scanner.Take(close)) {
    SPMD_ASSIGN_OR_RETURN(list.emplace_back(), scanner.Integer());
    if (scanner.Take(",")) continue;
    SPMD_RETURN_IF_ERROR(scanner.Expect(close));
    break;
  }
  SPMD_RETURN_IF_ERROR(scanner.ExpectEnd());
  return list;
}

// The whole number that `value` stands for, also when written as 2.0 or [2].
std::optional<int64_t> AsInteger(const AttrValue& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return *integer;
  if (const auto* number = std::get_if<double>(&value)) {
    if (std::abs(*number) < 0x1p62 && *number == std::floor(*number)) return *number;
  }
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
    if (list->size() == 1) return list->front();
  }
  return std::nullopt;
}

absl::StatusOr<Attr> Choose(const std::vector<std::string>& choices, const std::string& text) {
  if (choices.empty()) return Attr{.text = text};
  for (const std::string& choice : choices) {
    if (absl::EqualsIgnoreCase(choice, text)) return Attr{.text = choice};
  }
  return Invalid("", UnknownName("value", text, choices));
}

}  // namespace

absl::StatusOr<AttrValue> ParseAttrValue(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const std::string lower = absl::AsciiStrToLower(text);
  if (lower == "true" || lower == "false") return lower == "true";
  if (lower == "null") return std::monostate();
  if (absl::StartsWith(text, "[") || absl::StartsWith(text, "(")) return ParseList(text);
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
  if (double number = 0; absl::SimpleAtod(text, &number)) return number;
  return std::string(text);
}

absl::StatusOr<AttrSpec> AttrSpec::Parse(absl::string_view names, absl::string_view declaration) {
  AttrSpec spec;
  spec.names = absl::StrSplit(names, '|');
  const size_t equals = declaration.find('=');
  const absl::string_view type = absl::StripAsciiWhitespace(declaration.substr(0, equals));
  if (absl::StrContains(type, '|')) {
    spec.type = kString;
    spec.choices = absl::StrSplit(type, '|');
  } else if (const auto* known = std::ranges::find(kTypeNames, type);
             known != std::end(kTypeNames)) {
    spec.type = static_cast<Type>(known - kTypeNames);
  } else {
    return Invalid("", UnknownName("type", type, {std::begin(kTypeNames), std::end(kTypeNames)}));
  }
  if (spec.type == kUnused) spec.fallback.emplace();
  if (equals == absl::string_view::npos) return spec;

  SPMD_ASSIGN_OR_RETURN(const AttrValue value, ParseAttrValue(declaration.substr(equals + 1)));
  if (spec.type == kDType && (value == AttrValue(std::string("none")) || value == AttrValue())) {
    spec.fallback = Attr::Integer(Attr::kNoDType);
  } else {
    SPMD_ASSIGN_OR_RETURN(spec.fallback, spec.Convert(value));
  }
  return spec;
}

absl::StatusOr<Attr> AttrSpec::Convert(const AttrValue& value) const {
  const std::optional<int64_t> integer = AsInteger(value);
  const auto* text = std::get_if<std::string>(&value);
  const bool none = text != nullptr && absl::EqualsIgnoreCase(*text, "none") && type != kString;
  if (std::holds_alternative<std::monostate>(value) || none) {
    if (fallback) return *fallback;
    return Invalid("", "is required, and must be ", kTypeDescriptions[type]);
  }
  switch (type) {
    case kBool:
      if (const auto* flag = std::get_if<bool>(&value)) return Attr::Integer(*flag);
      if (integer && (*integer == 0 || *integer == 1)) return Attr::Integer(*integer);
      break;
    case kFloat:
      if (const auto* number = std::get_if<double>(&value)) return Attr{.number = *number};
      if (integer) return Attr{.number = static_cast<double>(*integer)};
      if (double number = 0; text != nullptr && absl::SimpleAtod(*text, &number)) {
        return Attr{.number = number};  // JSON has no other way to write "inf"
      }
      break;
    case kInt:
      if (integer) return Attr::Integer(*integer);
      break;
    case kInts:
      if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
        return Attr{.list = Shape(list->begin(), list->end())};
      }
      if (integer) return Attr{.list = {*integer}};
      break;
    case kString:
      if (text != nullptr) return Choose(choices, *text);
      break;
    case kDType:
      if (text != nullptr) {
        SPMD_ASSIGN_OR_RETURN(const DType dtype, ParseDType(*text));
        return Attr::Integer(static_cast<int64_t>(dtype));
      }
      break;
    case kUnused:
      return Attr();
  }
  return Invalid("", "must be ", kTypeDescriptions[type]);
}

AttrValue AttrSpec::ValueOf(const Attr& attr) const {
  switch (type) {
    case kBool:
      return attr.integer != 0;
    case kInt:
      return attr.integer;
    case kFloat:
      return attr.number;
    case kInts:
      return std::vector<int64_t>(attr.list.begin(), attr.list.end());
    case kString:
      return attr.text;
    case kDType:
      if (attr.integer == Attr::kNoDType) break;
      return std::string(Name(static_cast<DType>(attr.integer)));
    case kUnused:
      break;
  }
  return std::monostate();
}

absl::StatusOr<Attrs> BindAttrs(const std::vector<AttrSpec>& specs, const NamedAttrs& given) {
  absl::InlinedVector<const NamedAttrs::value_type*, 16> chosen(specs.size(), nullptr);
  for (const auto& named : given) {
    const auto spec = std::ranges::find_if(
        specs, [&](const AttrSpec& one) { return std::ranges::contains(one.names, named.first); });
    if (spec == specs.end()) {
      if (std::ranges::contains(kAlwaysAccepted, named.first)) continue;
      std::vector<std::string> known;
      known.reserve(specs.size());
      for (const AttrSpec& one : specs) known.push_back(one.name());
      return Invalid(named.first, UnknownName("attribute", named.first, known));
    }
    const auto*& slot = chosen[spec - specs.begin()];
    if (slot != nullptr && slot->first == named.first)
      return Invalid(named.first, "is given twice");
    if (slot != nullptr) return Invalid(named.first, "is also given as \"", slot->first, "\"");
    slot = &named;
  }
  Attrs attrs;
  attrs.reserve(specs.size());
  const AttrValue absent;
  for (size_t i = 0; i < specs.size(); ++i) {
    absl::StatusOr<Attr> attr = specs[i].Convert(chosen[i] == nullptr ? absent : chosen[i]->second);
    if (!attr.ok()) return Within(specs[i].name(), attr.status());
    attrs.push_back(*std::move(attr));
  }
  return attrs;
}

}  // namespace spmd
