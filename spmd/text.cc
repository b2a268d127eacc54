#include "spmd/text.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

#include "spmd/error.h"
#include "spmd/scanner.h"

namespace spmd {
namespace {

// The full name, the short name, and PyTorch's other name.
constexpr const char* kDTypeNames[kDTypeCount][3] = {
    {"bool", "bool", "bool_"},    {"int8", "i8", "char"},       {"uint8", "u8", "byte"},
    {"int16", "i16", "short"},    {"int32", "i32", "int"},      {"int64", "i64", "long"},
    {"float16", "f16", "half"},   {"bfloat16", "bf16", "bf16"}, {"float32", "f32", "float"},
    {"float64", "f64", "double"},
};

constexpr const char* kReduceNames[kReduceCount][2] = {
    {"sum", "add"},      {"avg", "mean"}, {"max", "maximum"}, {"min", "minimum"},
    {"prod", "product"}, {"any", "or"},   {"all", "and"},
};

template <typename Enum, size_t kCount, size_t kSpellings>
absl::StatusOr<Enum> Lookup(absl::string_view kind, absl::string_view text,
                            const char* const (&names)[kCount][kSpellings]) {
  std::string name = absl::AsciiStrToLower(text.substr(text.rfind('.') + 1));
  if (name.starts_with("kred")) name.erase(0, 4);  // Paddle's ReduceType.kRedSum
  if (name.starts_with("fp")) name.erase(1, 1);
  for (size_t i = 0; i < kCount; ++i) {
    if (std::ranges::contains(names[i], name)) return static_cast<Enum>(i);
  }
  std::vector<std::string> known;
  for (const auto& spellings : names) known.push_back(spellings[0]);
  return Invalid("", UnknownName(kind, text, known));
}

std::string SizeText(int64_t size) { return size == kUnknown ? "?" : absl::StrCat(size); }

std::string CutsText(Cuts cuts, const Mesh& mesh) {
  std::string text;
  for (size_t i = 0; i < cuts.size(); ++i) {
    if (cuts[i].is_axis()) {
      absl::StrAppend(&text, "@", ToText(cuts[i].part(), mesh));
    } else if (i > 0 && cuts[i].kind == Cut::kSegment) {
      text.insert(text.size() - 1, absl::StrCat(",", cuts[i].size));
    } else {
      absl::StrAppend(&text, "@blocks(", cuts[i].size, ")");
    }
  }
  return text;
}

absl::StatusOr<AxisPart> ReadPart(Scanner& scanner, const Mesh& mesh) {
  const absl::string_view name = scanner.Word("-.");
  if (name.empty()) return scanner.Expected("a mesh axis");
  SPMD_ASSIGN_OR_RETURN(const int axis, mesh.FindAxis(name));
  AxisPart part = mesh.Axis(axis);
  if (!scanner.Take("(")) return part;
  do {
    const bool pre = scanner.TakeWord("pre");
    if (!pre && !scanner.TakeWord("size")) return scanner.Expected("pre or size");
    SPMD_RETURN_IF_ERROR(scanner.Expect("="));
    SPMD_ASSIGN_OR_RETURN(const int64_t value, scanner.Integer());
    (pre ? part.pre : part.size) = std::clamp<int64_t>(value, -kMaxDevices, 2 * kMaxDevices);
  } while (scanner.Take(","));
  SPMD_RETURN_IF_ERROR(scanner.Expect(")"));
  return part;
}

absl::Status ReadCut(Scanner& scanner, const Mesh& mesh, CutList& cuts) {
  if (!scanner.Take("blocks(")) {
    SPMD_ASSIGN_OR_RETURN(const AxisPart part, ReadPart(scanner, mesh));
    cuts.push_back(Cut::By(part));
    return absl::OkStatus();
  }
  const size_t first = cuts.size();
  do {
    SPMD_ASSIGN_OR_RETURN(const int64_t size, scanner.Integer());
    cuts.push_back(Cut::Segment(size));
  } while (scanner.Take(","));
  if (cuts.size() == first + 1) cuts.back().kind = Cut::kBlocks;
  return scanner.Expect(")");
}

absl::Status ReadDimension(Scanner& scanner, const Mesh& mesh, TensorSpec& tensor) {
  int64_t size = kUnknown;
  if (!scanner.Take("?")) {
    SPMD_ASSIGN_OR_RETURN(size, scanner.Integer());
  }
  tensor.shape.push_back(size);
  SPMD_RETURN_IF_ERROR(CheckShape(tensor.shape));
  CutList cuts;
  while (scanner.Take("@")) SPMD_RETURN_IF_ERROR(ReadCut(scanner, mesh, cuts));
  for (const Cut& cut : cuts) tensor.layout.AddCut(tensor.rank() - 1, cut);
  return absl::OkStatus();
}

absl::Status ReadPartial(Scanner& scanner, const Mesh& mesh, Layout& layout) {
  SPMD_ASSIGN_OR_RETURN(const Reduce reduce, ParseReduce(scanner.Word()));
  SPMD_RETURN_IF_ERROR(scanner.Expect("("));
  do {
    SPMD_ASSIGN_OR_RETURN(const AxisPart part, ReadPart(scanner, mesh));
    layout.AddPartial(part, reduce);
  } while (scanner.Take(","));
  return scanner.Expect(")");
}

}  // namespace

absl::string_view Name(DType dtype) { return kDTypeNames[static_cast<int>(dtype)][0]; }
absl::string_view Name(Reduce reduce) { return kReduceNames[static_cast<int>(reduce)][0]; }

absl::StatusOr<DType> ParseDType(absl::string_view text) {
  return Lookup<DType>("dtype", text, kDTypeNames);
}

absl::StatusOr<Reduce> ParseReduce(absl::string_view text) {
  return Lookup<Reduce>("reduction", text, kReduceNames);
}

std::string ToText(const Mesh& mesh) {
  if (mesh.names().empty()) return mesh.rank() == 0 ? "1" : absl::StrJoin(mesh.shape(), "x");
  std::string text;
  for (int axis = 0; axis < mesh.rank(); ++axis) {
    absl::StrAppend(&text, axis == 0 ? "" : ",", mesh.names()[axis], "=", mesh.shape()[axis]);
  }
  return text;
}

absl::StatusOr<Mesh> ParseMesh(absl::string_view text) {
  Scanner scanner(text);
  const bool named = text.find('=') != absl::string_view::npos;
  std::vector<int64_t> shape;
  std::vector<std::string> names;
  do {
    if (named) {
      names.emplace_back(scanner.Word("-."));
      SPMD_RETURN_IF_ERROR(scanner.Expect("="));
    }
    SPMD_ASSIGN_OR_RETURN(shape.emplace_back(), scanner.Integer());
  } while (scanner.Take(",") || (!named && scanner.Take("x")));
  SPMD_RETURN_IF_ERROR(scanner.ExpectEnd());
  return Mesh::Make(std::move(shape), std::move(names));
}

std::string ToText(AxisPart part, const Mesh& mesh) {
  if (mesh.IsWholeAxis(part)) return mesh.AxisName(part.axis);
  return absl::StrCat(mesh.AxisName(part.axis), "(pre=", part.pre, ",size=", part.size, ")");
}

std::string ToText(const AxisParts& parts, const Mesh& mesh) {
  return absl::StrJoin(parts, ",", [&](std::string* text, AxisPart part) {
    absl::StrAppend(text, ToText(part, mesh));
  });
}

std::string ToText(const Shape& shape) {
  const auto append = [](std::string* text, int64_t size) { text->append(SizeText(size)); };
  return absl::StrCat("[", absl::StrJoin(shape, ",", append), "]");
}

std::string ToText(const TensorSpec& tensor, const Mesh& mesh) {
  const Layout& layout = tensor.layout;
  std::string text = absl::StrCat(kDTypeNames[static_cast<int>(tensor.dtype)][1], "[");
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    absl::StrAppend(&text, dim == 0 ? "" : ",", SizeText(tensor.shape[dim]),
                    CutsText(layout.cuts(dim), mesh));
  }
  text += ']';
  if (layout.is_partial()) {
    absl::StrAppend(&text, "+", Name(layout.reduce()), "(", ToText(layout.partial(), mesh), ")");
  }
  return text;
}

absl::StatusOr<TensorSpec> ParseTensor(absl::string_view text, const Mesh& mesh) {
  Scanner scanner(text);
  TensorSpec tensor;
  if (const absl::string_view dtype = scanner.Word("."); !dtype.empty()) {
    SPMD_ASSIGN_OR_RETURN(tensor.dtype, ParseDType(dtype));
  }
  SPMD_RETURN_IF_ERROR(scanner.Expect("["));
  if (!scanner.Take("]")) {
    do {
      SPMD_RETURN_IF_ERROR(ReadDimension(scanner, mesh, tensor));
    } while (scanner.Take(","));
    SPMD_RETURN_IF_ERROR(scanner.Expect("]"));
  }
  if (scanner.Take("+")) SPMD_RETURN_IF_ERROR(ReadPartial(scanner, mesh, tensor.layout));
  SPMD_RETURN_IF_ERROR(scanner.ExpectEnd());
  SPMD_RETURN_IF_ERROR(Normalize(mesh, tensor));
  return tensor;
}

}  // namespace spmd
