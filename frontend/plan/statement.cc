#include "spmd/frontend/plan/statement.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

#include "spmd/scanner.h"
#include "spmd/text.h"

namespace spmd {
namespace {

constexpr char kInNames[] = ".";

class Parser {
 public:
  Parser(absl::string_view text, const NamedSizes& sizes) : scanner_(text), sizes_(sizes) {}

  // What `read` gives, if that is all the text.
  template <typename T>
  absl::StatusOr<T> Whole(absl::StatusOr<T> (Parser::*read)()) {
    absl::StatusOr<T> result = (this->*read)();
    if (result.ok()) SPMD_RETURN_IF_ERROR(scanner_.ExpectEnd());
    return result;
  }

  absl::StatusOr<int64_t> Size() {
    SPMD_ASSIGN_OR_RETURN(int64_t sum, Product());
    for (bool plus = false; (plus = scanner_.Take("+")) || scanner_.Take("-");) {
      SPMD_ASSIGN_OR_RETURN(const int64_t term, Product());
      if (plus ? __builtin_add_overflow(sum, term, &sum)
               : __builtin_sub_overflow(sum, term, &sum)) {
        return TooLarge();
      }
    }
    return sum;
  }

  absl::StatusOr<TensorSpec> Type() {
    TensorSpec type;
    if (const absl::string_view dtype = scanner_.Word("."); !dtype.empty()) {
      SPMD_ASSIGN_OR_RETURN(type.dtype, ParseDType(dtype));
    }
    SPMD_RETURN_IF_ERROR(scanner_.Expect("["));
    SPMD_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, Sizes("]"));
    type.shape.assign(shape.begin(), shape.end());
    return type;
  }

  absl::StatusOr<GraphStatement> Line() {
    GraphStatement statement;
    Scanner ahead = scanner_;
    ahead.Word(kInNames);
    if (ahead.Take("=") || ahead.Take(",") || ahead.Take(":")) {
      do {
        SPMD_ASSIGN_OR_RETURN(statement.targets.emplace_back(), Target());
      } while (scanner_.Take(","));
      SPMD_RETURN_IF_ERROR(scanner_.Expect("="));
    }
    SPMD_ASSIGN_OR_RETURN(statement.value, Value(0));
    if (statement.value.name.empty()) return Invalid("", "only an operand can be none");
    return statement;
  }

 private:
  static absl::Status TooLarge() { return Invalid("", "a size does not fit in 64 bits"); }

  absl::StatusOr<int64_t> Factor() {
    const absl::string_view word = Scanner(scanner_).Word();
    if (word.empty() || absl::ascii_isdigit(word[0])) return scanner_.Integer();
    const auto size = sizes_.find(std::string(scanner_.Word()));
    if (size == sizes_.end()) return Invalid("", UnknownSize(word, sizes_));
    return size->second;
  }

  absl::StatusOr<int64_t> Product() {
    SPMD_ASSIGN_OR_RETURN(int64_t product, Factor());
    for (bool times = false; (times = scanner_.Take("*")) || scanner_.Take("/");) {
      SPMD_ASSIGN_OR_RETURN(const int64_t factor, Factor());
      if (times) {
        if (__builtin_mul_overflow(product, factor, &product)) return TooLarge();
      } else if (factor > 0 && product % factor == 0) {
        product /= factor;
      } else {
        return Invalid("", factor, " does not divide ", product);
      }
    }
    return product;
  }

  // Reads entries with commas between them, and then `close`.
  template <typename Read>
  absl::Status Entries(absl::string_view close, Read read) {
    while (!scanner_.Take(close)) {
      SPMD_RETURN_IF_ERROR(read());
      if (!scanner_.Take(",")) return scanner_.Expect(close);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<int64_t>> Sizes(absl::string_view close) {
    std::vector<int64_t> sizes;
    SPMD_RETURN_IF_ERROR(Entries(close, [&]() -> absl::Status {
      SPMD_ASSIGN_OR_RETURN(sizes.emplace_back(), Size());
      if (!scanner_.Take("@")) return absl::OkStatus();
      return Invalid("", "a graph has no layouts; give them under \"shard\" in the spec");
    }));
    return sizes;
  }

  absl::StatusOr<GraphStatement::Target> Target() {
    GraphStatement::Target target{std::string(scanner_.Word(kInNames))};
    if (target.name.empty()) return scanner_.Expected("a name");
    if (scanner_.Take(":")) {
      SPMD_ASSIGN_OR_RETURN(target.type, Type());
    }
    return target;
  }

  absl::StatusOr<AttrValue> Attribute() {
    for (const char* quote : {"'", "\""}) {
      if (!scanner_.Take(quote)) continue;
      SPMD_ASSIGN_OR_RETURN(const absl::string_view text, scanner_.Until(*quote));
      return AttrValue(std::string(text));
    }
    if (scanner_.Take("[")) return Sizes("]");
    if (scanner_.Take("(")) return Sizes(")");
    const Scanner start = scanner_;
    const absl::StatusOr<int64_t> size = Size();
    const bool ends = Scanner(scanner_).Take(",") || Scanner(scanner_).Take(")");
    if (size.ok() && ends) return AttrValue(*size);
    scanner_ = start;
    if (!size.ok() && sizes_.contains(std::string(Scanner(start).Word()))) return size.status();
    const absl::string_view word = scanner_.Word(".+-");
    if (word.empty()) return scanner_.Expected("a value");
    return ParseAttrValue(word);
  }

  absl::Status Argument(int depth, GraphTerm& call) {
    const auto operand = [&]() -> absl::Status {
      SPMD_ASSIGN_OR_RETURN(call.operands.emplace_back(), Value(depth + 1));
      return absl::OkStatus();
    };
    if (scanner_.Take("[")) return Entries("]", operand);
    Scanner ahead = scanner_;
    const std::string name(ahead.Word());
    if (!ahead.Take("=")) return operand();
    scanner_ = ahead;
    SPMD_ASSIGN_OR_RETURN(AttrValue value, Attribute());
    call.attrs.emplace_back(name, std::move(value));
    return absl::OkStatus();
  }

  absl::StatusOr<GraphTerm> Value(int depth) {
    if (depth > kMaxNesting) return Invalid("", "calls nest past the limit of ", kMaxNesting);
    const absl::string_view word = Scanner(scanner_).Word();
    if (word.empty() || absl::ascii_isdigit(word[0])) {
      return scanner_.Expected("a tensor or a call (an attribute needs its name, as in axis=1)");
    }
    GraphTerm term{std::string(scanner_.Word(".:"))};
    term.is_call = scanner_.Take("(");
    if (term.is_call) {
      SPMD_RETURN_IF_ERROR(Entries(")", [&] { return Argument(depth, term); }));
    } else if (absl::EqualsIgnoreCase(term.name, "none") || term.name == "null") {
      term.name.clear();
    }
    return term;
  }

  Scanner scanner_;
  const NamedSizes& sizes_;
};

}  // namespace

absl::StatusOr<int64_t> ParseSize(absl::string_view text, const NamedSizes& sizes) {
  return Parser(text, sizes).Whole(&Parser::Size);
}

absl::StatusOr<TensorSpec> ParseType(absl::string_view text, const NamedSizes& sizes) {
  return Parser(text, sizes).Whole(&Parser::Type);
}

absl::StatusOr<GraphStatement> ParseStatement(absl::string_view text, const NamedSizes& sizes) {
  return Parser(text, sizes).Whole(&Parser::Line);
}

bool IsPlainName(absl::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) && Scanner(name).Word(kInNames) == name;
}

std::string UnknownSize(absl::string_view name, const NamedSizes& sizes) {
  std::vector<std::string> known;
  for (const auto& size : sizes) known.push_back(size.first);
  return UnknownName("size", name, known);
}

}  // namespace spmd
