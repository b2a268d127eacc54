#include "spmd/frontend/pt2/sizes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"

#include "spmd/error.h"
#include "spmd/scanner.h"
#include "spmd/text.h"

namespace spmd::pt2 {
namespace {

using Symbols = absl::flat_hash_map<absl::string_view, double>;

constexpr size_t kLongestFormula = 1 << 12;
constexpr int kDeepestFormula = 64;

// SymPy's and PyTorch's functions. One of a single argument ignores `b`; one of many is folded.
struct SizeFunction {
  absl::string_view names;  // each between spaces
  double (*apply)(double a, double b);
};
constexpr double Truth(bool holds) { return holds ? 1 : 0; }
constexpr SizeFunction kSizeFunctions[] = {
    {" Integer Float ToFloat Identity ", [](double a, double) { return a; }},
    {" Add ", [](double a, double b) { return a + b; }},
    {" Mul And ", [](double a, double b) { return a * b; }},
    {" Pow PowByNatural FloatPow ", [](double a, double b) { return std::pow(a, b); }},
    {" Rational IntTrueDiv FloatTrueDiv ", [](double a, double b) { return a / b; }},
    {" FloorDiv CleanDiv ", [](double a, double b) { return std::floor(a / b); }},
    {" Mod PythonMod ", [](double a, double b) { return a - std::floor(a / b) * b; }},
    {" Min ", [](double a, double b) { return std::min(a, b); }},
    {" Max Or ", [](double a, double b) { return std::max(a, b); }},
    {" Abs ", [](double a, double) { return std::abs(a); }},
    {" floor FloorToInt ", [](double a, double) { return std::floor(a); }},
    {" ceiling CeilToInt ", [](double a, double) { return std::ceil(a); }},
    {" TruncToInt TruncToFloat ", [](double a, double) { return std::trunc(a); }},
    {" RoundToInt ", [](double a, double) { return std::nearbyint(a); }},
    {" OpaqueUnaryFn_sqrt ", [](double a, double) { return std::sqrt(a); }},
    {" Not ", [](double a, double) { return Truth(a == 0); }},
    {" Equality ", [](double a, double b) { return Truth(a == b); }},
    {" Unequality ", [](double a, double b) { return Truth(a != b); }},
    {" LessThan ", [](double a, double b) { return Truth(a <= b); }},
    {" GreaterThan ", [](double a, double b) { return Truth(a >= b); }},
    {" StrictLessThan ", [](double a, double b) { return Truth(a < b); }},
    {" StrictGreaterThan ", [](double a, double b) { return Truth(a > b); }},
};

// Computes a formula such as "Mul(Integer(4), Symbol('s0', positive=True))", which is only data.
class SizeFormula {
 public:
  // A symbol with no value counts as `guess`.
  SizeFormula(absl::string_view text, const Symbols& symbols, double guess = 0)
      : scanner_(text.substr(0, kLongestFormula)),
        symbols_(symbols),
        guess_(guess),
        value_(Read(0)) {}

  const absl::StatusOr<double>& value() const { return value_; }
  // A symbol with no value, or "".
  absl::string_view open() const { return open_; }

 private:
  absl::StatusOr<double> Read(int depth) {
    if (depth > kDeepestFormula) return scanner_.Expected("a simpler size");
    const bool quoted = scanner_.Take("'");
    const absl::string_view word = scanner_.Word(".+-");
    if (quoted) SPMD_RETURN_IF_ERROR(scanner_.Expect("'"));
    if (double number = 0; absl::SimpleAtod(word, &number)) return number;
    if (word == "true" || word == "false") return Truth(word == "true");
    SPMD_RETURN_IF_ERROR(scanner_.Expect("("));
    if (word == "Symbol") return ReadSymbol();
    const std::string spaced = absl::StrCat(" ", word, " ");
    const SizeFunction* const function = std::ranges::find_if(
        kSizeFunctions,
        [&](const SizeFunction& one) { return one.names.find(spaced) != absl::string_view::npos; });
    if (function == std::end(kSizeFunctions)) {
      return Invalid("", "a size is computed with \"", word, "\", which spmd does not know");
    }
    SPMD_ASSIGN_OR_RETURN(double value, Read(depth + 1));
    if (word == "Float" || scanner_.Rest().substr(0, 1) != ",") {
      SPMD_RETURN_IF_ERROR(scanner_.Until(')').status());
      return function->apply(value, 0);
    }
    while (scanner_.Take(",")) {
      SPMD_ASSIGN_OR_RETURN(const double next, Read(depth + 1));
      value = function->apply(value, next);
    }
    SPMD_RETURN_IF_ERROR(scanner_.Expect(")"));
    return value;
  }

  absl::StatusOr<double> ReadSymbol() {
    SPMD_RETURN_IF_ERROR(scanner_.Expect("'"));
    SPMD_ASSIGN_OR_RETURN(const absl::string_view name, scanner_.Until('\''));
    SPMD_RETURN_IF_ERROR(scanner_.Until(')').status());
    if (const auto found = symbols_.find(name); found != symbols_.end()) return found->second;
    open_ = name;
    return guess_;
  }

  Scanner scanner_;
  const Symbols& symbols_;
  double guess_;
  absl::string_view open_;
  absl::StatusOr<double> value_;
};

// The runs of evenly spaced elements, as counts and strides, from the innermost out.
using Runs = absl::InlinedVector<std::pair<double, double>, 4>;

}  // namespace

absl::StatusOr<Sizes> Sizes::Solve(const Model& model, const ImportOptions& options) {
  Sizes sizes;
  sizes.resized_ = !options.sizes.empty();
  for (const auto& [input, shape] : options.sizes) {
    SPMD_RETURN_IF_ERROR(
        Within(absl::StrCat("sizes[\"", input, "\"]"), sizes.Resize(model, input, shape)));
  }
  const ExportedGraph& graph = model.main();
  for (const Argument& input : graph.inputs) {
    if (const auto tensor = graph.tensors.find(input.name); tensor != graph.tensors.end()) {
      for (const Symbolic& size : tensor->second.sizes) sizes.Fit(size, size.example);
    } else if (const auto symbol = graph.symbols.find(input.name); symbol != graph.symbols.end()) {
      sizes.Fit(symbol->second, symbol->second.example);
    }
  }
  return sizes;
}

// torch.export lets an input's size be only a * symbol + b.
void Sizes::Fit(const Symbolic& size, double wanted) {
  if (size.formula.empty()) return;
  const SizeFormula at_zero(size.formula, symbols_, 0);
  const SizeFormula at_one(size.formula, symbols_, 1);
  if (at_zero.open().empty() || !at_zero.value().ok() || !at_one.value().ok()) return;
  const double value = (wanted - *at_zero.value()) / (*at_one.value() - *at_zero.value());
  if (std::isfinite(value)) symbols_[at_zero.open()] = std::round(value);
}

absl::Status Sizes::Resize(const Model& model, const std::string& input, const Shape& shape) {
  const ExportedGraph& graph = model.main();
  std::vector<std::string> known;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (model.inputs[i].kind == "user_input" && graph.tensors.contains(graph.inputs[i].name)) {
      known.emplace_back(graph.inputs[i].name);
    }
  }
  if (!std::ranges::contains(known, input)) return Invalid("", UnknownName("input", input, known));
  const Symbolics& sizes = graph.tensors.at(input).sizes;
  if (shape.size() != sizes.size()) {
    return Invalid("", "has ", shape.size(), " sizes, but the input has ", sizes.size(),
                   " dimensions");
  }
  for (size_t d = 0; d < sizes.size(); ++d) {
    const auto refuse = [&](const auto&... why) {
      return Invalid("", "dimension ", d, " cannot be ", shape[d], ": ", why...);
    };
    if (shape[d] < 1) return refuse("a size is at least 1");
    const absl::string_view symbol = SizeFormula(sizes[d].formula, symbols_).open();
    Fit(sizes[d], static_cast<double>(shape[d]));
    SPMD_ASSIGN_OR_RETURN(const int64_t size, IntegerOf(sizes[d]));
    if (size != shape[d] && sizes[d].formula.empty()) {
      return refuse("it was exported as ", size, "; name it in dynamic_shapes to let it vary");
    }
    if (size != shape[d]) {
      return refuse(symbol.empty() ? "the sizes before it make it "
                                   : "the nearest size that the export allows is ",
                    size);
    }
    const auto bounds = model.bounds.find(symbol);
    if (bounds == model.bounds.end()) continue;
    for (const auto& [bound, sign] :
         {std::pair(bounds->second.least, -1), {bounds->second.most, 1}}) {
      if (!bound || (symbols_[symbol] - static_cast<double>(*bound)) * sign <= 0) continue;
      symbols_[symbol] = static_cast<double>(*bound);
      return refuse("it was exported to be at ", sign < 0 ? "least " : "most ",
                    IntegerOf(sizes[d]).value_or(*bound));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<double> Sizes::NumberOf(const Symbolic& symbolic) const {
  if (symbolic.formula.empty() || (!resized_ && !std::isnan(symbolic.example))) {
    return symbolic.example;
  }
  const SizeFormula formula(symbolic.formula, symbols_);
  if (formula.open().empty()) return formula.value();
  return Invalid(
      "", "a size or number here depends on the data, but a plan needs every size before ",
      "it runs; in place of boolean indexing, nonzero or item, use torch.where or a mask");
}

absl::StatusOr<int64_t> Sizes::IntegerOf(const Symbolic& symbolic) const {
  SPMD_ASSIGN_OR_RETURN(const double number, NumberOf(symbolic));
  if (std::abs(number) <= 0x1p53) return std::llround(number);
  return Invalid("", "a size of ", number, " is out of range");
}

absl::StatusOr<Shape> Sizes::ShapeOf(const Symbolics& sizes) const {
  Shape shape;
  for (const Symbolic& size : sizes) {
    SPMD_ASSIGN_OR_RETURN(shape.emplace_back(), IntegerOf(size));
    if (shape.back() < 0) return Invalid("", "a size is ", shape.back(), ", which is negative");
  }
  return shape;
}

absl::StatusOr<TensorSpec> Sizes::TypeOf(const TensorMeta& meta) const {
  if (!meta.dtype) {
    return Invalid("", "spmd has no complex halves, 8-bit floats or wide unsigned integers");
  }
  SPMD_ASSIGN_OR_RETURN(Shape shape, ShapeOf(meta.sizes));
  return TensorSpec{std::move(shape), *meta.dtype};
}

bool Sizes::SameMemory(const TensorMeta& a, const TensorMeta& b) const {
  const auto number = [&](const Symbolic& symbolic) { return NumberOf(symbolic).value_or(NAN); };
  const auto runs_of = [&](const TensorMeta& meta) {
    Runs runs;
    for (size_t d = meta.sizes.size(); d-- > 0;) {
      const double count = number(meta.sizes[d]);
      const double stride = number(meta.strides[d]);
      if (count == 1) continue;
      if (!runs.empty() && runs.back().first * runs.back().second == stride) {
        runs.back().first *= count;
      } else {
        runs.emplace_back(count, stride);
      }
    }
    return runs;
  };
  return a.dtype == b.dtype && number(a.offset) == number(b.offset) && runs_of(a) == runs_of(b);
}

}  // namespace spmd::pt2
