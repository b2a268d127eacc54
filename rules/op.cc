#include "spmd/rules/op.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

#include "spmd/error.h"
#include "spmd/rules/examples.h"
#include "spmd/rules/spec/form.h"
#include "spmd/text.h"

namespace spmd {

Op::Op() = default;
Op::~Op() = default;

bool Op::has_meaning() const { return forms_[0].has_meaning(); }

absl::StatusOr<Attrs> Op::Bind(const NamedAttrs& attrs) const {
  absl::StatusOr<Attrs> bound = BindAttrs(attrs_, attrs);
  if (!bound.ok()) return Within("attrs", bound.status());
  return bound;
}

absl::StatusOr<NamedAttrs> ParseOperands(const std::vector<std::string>& words, const Mesh& mesh,
                                         Query& query) {
  NamedAttrs attrs;
  bool outputs = false;
  for (const std::string& word : words) {
    Operands& operands = outputs ? query.outputs : query.inputs;
    const size_t equals = word.find('=');
    if (equals < word.find('[')) {
      std::string name = word.substr(0, equals);
      absl::StatusOr<AttrValue> value = ParseAttrValue(word.substr(equals + 1));
      if (!value.ok()) return Within("attrs." + name, value.status());
      attrs.emplace_back(std::move(name), *std::move(value));
    } else if (word == "to") {
      outputs = true;
    } else if (absl::EqualsIgnoreCase(word, "none") || word == "null") {
      operands.emplace_back();
    } else if (absl::StatusOr<TensorSpec> tensor = ParseTensor(word, mesh); tensor.ok()) {
      operands.emplace_back(*std::move(tensor));
    } else {
      return Within(Indexed(outputs ? "outputs" : "inputs", operands.size()), tensor.status());
    }
  }
  return attrs;
}

absl::StatusOr<Query> ParseCall(const Op& op, const std::vector<std::string>& words,
                                const Mesh& mesh) {
  Query query{.op = &op};
  SPMD_ASSIGN_OR_RETURN(const NamedAttrs attrs, ParseOperands(words, mesh, query));
  SPMD_ASSIGN_OR_RETURN(query.attrs, op.Bind(attrs));
  return query;
}

absl::StatusOr<Query> ParseCall(const Op& op, absl::string_view call, const Mesh& mesh) {
  const std::vector<std::string> words = absl::StrSplit(call, ' ', absl::SkipEmpty());
  return ParseCall(op, words, mesh);
}

}  // namespace spmd
