#include "spmd/frontend/pt2/sources.h"

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"

#include "spmd/error.h"
#include "spmd/executor/buffer.h"

namespace spmd::pt2 {
namespace {

// A strided tensor in a member of the archive.
struct StoredWeight {
  std::string Identity() const {
    return absl::StrCat(member, " ", offset, " ", absl::StrJoin(strides, ","));
  }

  // The byte after its last element.
  double End() const {
    double last = static_cast<double>(offset);
    for (size_t d = 0; d < strides.size(); ++d) {
      last += static_cast<double>(type.shape[d] - 1) * static_cast<double>(strides[d]);
    }
    return (last + 1) * ItemBytes(type.dtype);
  }

  absl::Status CheckExtent(uint64_t bytes) const {
    if (Elements(type.shape) == 0 || (offset >= 0 && End() <= static_cast<double>(bytes))) {
      return absl::OkStatus();
    }
    return Invalid("", "its elements do not lie within the ", bytes, " bytes of ", member,
                   ", so the archive is damaged");
  }

  template <typename T>
  std::vector<T> Gather(const Buffer& storage, T (Buffer::*get)(int64_t) const) const {
    std::vector<T> elements(Elements(type.shape));
    Shape index(strides.size());
    int64_t place = offset;
    for (T& element : elements) {
      element = (storage.*get)(place);
      for (size_t d = index.size(); d-- > 0;) {
        place += strides[d];
        if (++index[d] < type.shape[d]) break;
        place -= std::exchange(index[d], 0) * strides[d];
      }
    }
    return elements;
  }

  absl::StatusOr<Literal> Read(Zip& zip) const {
    if (Elements(type.shape) > kMaxWeightSize) {
      return Invalid(member, "has more than the limit of ", kMaxWeightSize, " elements");
    }
    SPMD_ASSIGN_OR_RETURN(const std::string bytes, zip.Read(member, kMaxWeightSize));
    Buffer storage(type.dtype, std::ssize(bytes) / ItemBytes(type.dtype));
    std::copy_n(reinterpret_cast<const std::byte*>(bytes.data()), storage.bytes(), storage.data());
    if (IsFloat(type.dtype)) return Literal(Gather(storage, &Buffer::Get));
    return Literal(Gather(storage, &Buffer::GetInteger));
  }

  TensorSpec type;
  std::string member;
  Shape strides;
  int64_t offset = 0;
};

// The bytes of a member among which a tensor's elements lie.
struct Stretch {
  std::string member;
  double begin;
  double end;
  TensorId tensor;
};

absl::flat_hash_map<TensorId, TensorId> Overlaps(std::vector<Stretch> stretches) {
  std::ranges::sort(stretches, {},
                    [](const Stretch& s) { return std::tie(s.member, s.begin, s.tensor); });
  absl::flat_hash_map<TensorId, TensorId> overlaps;
  const Stretch* furthest = nullptr;
  for (const Stretch& stretch : stretches) {
    const bool meets =
        furthest != nullptr && furthest->member == stretch.member && stretch.begin < furthest->end;
    if (meets) {
      overlaps.try_emplace(stretch.tensor, furthest->tensor);
      overlaps.try_emplace(furthest->tensor, stretch.tensor);
    }
    if (!meets || stretch.end > furthest->end) furthest = &stretch;
  }
  return overlaps;
}

std::string KeyOfType(const TensorSpec& type) {
  return absl::StrCat(static_cast<int>(type.dtype), " ", absl::StrJoin(type.shape, ","));
}

void CountReads(const std::vector<Argument>& arguments,
                absl::flat_hash_map<absl::string_view, int>& reads) {
  for (const Argument& argument : arguments) {
    if (const auto found = reads.find(argument.name); found != reads.end()) ++found->second;
    CountReads(argument.items, reads);
  }
}

class SourceMaker {
 public:
  SourceMaker(const Model& model, const Sizes& sizes, const std::shared_ptr<Zip>& zip,
              GraphBuilder& builder)
      : model_(model), graph_(model.main()), sizes_(sizes), zip_(zip), builder_(builder) {
    GuessTies();
  }

  absl::StatusOr<TensorId> Add(const Port& port, const Argument& input) {
    if (port.kind == "custom_obj" || port.kind == "token") {
      return Invalid("", "is a custom object or an effect, which spmd cannot follow");
    }
    if (input.kind != Argument::kTensor) return kNone;
    const auto meta = graph_.tensors.find(input.name);
    if (meta == graph_.tensors.end()) return Invalid("", "the archive has no record of it");
    if (meta->second.is_complex) {
      return Invalid("", "it is complex; pass its parts, and call torch.view_as_complex on them");
    }
    SPMD_ASSIGN_OR_RETURN(TensorSpec type, sizes_.TypeOf(meta->second));
    if (port.kind == "user_input") {
      const bool taken = model_.payloads.contains(input.name);
      return builder_.AddSource(absl::StrCat(input.name, taken ? ":input" : ""), Role::kInput,
                                type.shape, type.dtype);
    }

    SPMD_ASSIGN_OR_RETURN(std::optional<StoredWeight> stored, Locate(port.target, type));
    const auto guess = guessed_ties_.find(input.name);
    const std::string identity = stored                         ? stored->Identity()
                                 : guess != guessed_ties_.end() ? std::string(guess->second)
                                                                : std::string(input.name);
    // A frozen alias of a parameter passes no gradient to it, so it is a tensor of its own.
    const bool trained = port.kind == "parameter" && meta->second.requires_grad;
    const auto [tensor, added] = made_.try_emplace({identity + " " + KeyOfType(type), trained});
    if (!added) {
      SPMD_RETURN_IF_ERROR(builder_.Name(tensor->second, std::string(port.target)));
      return tensor->second;
    }
    Contents contents;
    if (stored) contents.read = [zip = zip_, weight = *stored] { return weight.Read(*zip); };
    SPMD_ASSIGN_OR_RETURN(
        tensor->second,
        builder_.AddSource(std::string(port.target), trained ? Role::kParameter : Role::kBuffer,
                           type.shape, type.dtype, std::move(contents)));
    if (stored && Elements(type.shape) > 0) {
      const double begin = static_cast<double>(stored->offset) * ItemBytes(type.dtype);
      stretches_.push_back({stored->member, begin, stored->End(), tensor->second});
    }
    return tensor->second;
  }

  const std::vector<Stretch>& stretches() const { return stretches_; }

 private:
  // An export on the meta device does not record ties, but its graph reads a tied weight by only
  // one of its names. So a parameter that is never read is taken for the only one of its type that
  // is read twice.
  void GuessTies() {
    absl::flat_hash_map<absl::string_view, int> reads;
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const auto meta = graph_.tensors.find(graph_.inputs[i].name);
      if (model_.inputs[i].kind == "parameter" && meta != graph_.tensors.end() &&
          meta->second.on_meta_device) {
        reads[meta->first] = 0;
      }
    }
    for (const ExportedNode& node : graph_.nodes) {
      if (!node.outputs.empty()) CountReads(node.inputs, reads);
    }
    const auto type_of = [&](absl::string_view name) {
      return KeyOfType(sizes_.TypeOf(graph_.tensors.at(name)).value_or(TensorSpec()));
    };
    absl::flat_hash_map<std::string, std::vector<absl::string_view>> shared;
    for (const auto& [name, count] : reads) {
      if (count > 1) shared[type_of(name)].push_back(name);
    }
    for (const auto& [name, count] : reads) {
      const auto found = count == 0 ? shared.find(type_of(name)) : shared.end();
      if (found != shared.end() && found->second.size() == 1)
        guessed_ties_[name] = found->second[0];
    }
  }

  // Empty if the archive does not hold the elements.
  absl::StatusOr<std::optional<StoredWeight>> Locate(absl::string_view name,
                                                     const TensorSpec& type) {
    const auto found = model_.payloads.find(name);
    if (found == model_.payloads.end()) return std::nullopt;
    const Payload& payload = found->second;
    if (payload.pickled) {
      return Invalid("", "is stored as a pickle, which spmd never runs; make it a plain tensor");
    }
    const uint64_t bytes = zip_->SizeOf(payload.member);
    if (payload.meta.on_meta_device || (bytes == 0 && zip_->Has(payload.member)))
      return std::nullopt;
    StoredWeight stored{.member = payload.member};
    SPMD_ASSIGN_OR_RETURN(stored.type, sizes_.TypeOf(payload.meta));
    SPMD_ASSIGN_OR_RETURN(stored.strides, sizes_.ShapeOf(payload.meta.strides));
    SPMD_ASSIGN_OR_RETURN(stored.offset, sizes_.IntegerOf(payload.meta.offset));
    if (stored.type.shape != type.shape || stored.type.dtype != type.dtype) {
      return Invalid("", "is stored with another shape or dtype than the graph has for it");
    }
    SPMD_RETURN_IF_ERROR(stored.CheckExtent(bytes));
    return stored;
  }

  const Model& model_;
  const ExportedGraph& graph_;
  const Sizes& sizes_;
  const std::shared_ptr<Zip>& zip_;
  GraphBuilder& builder_;
  absl::flat_hash_map<absl::string_view, absl::string_view> guessed_ties_;
  // By storage and type, and whether it is trained.
  absl::flat_hash_map<std::pair<std::string, bool>, TensorId> made_;
  std::vector<Stretch> stretches_;
};

}  // namespace

absl::StatusOr<Sources> AddSources(const Model& model, const Sizes& sizes,
                                   const std::shared_ptr<Zip>& zip, GraphBuilder& builder) {
  SourceMaker maker(model, sizes, zip, builder);
  std::vector<TensorId> tensors;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const Argument& input = model.main().inputs[i];
    const absl::StatusOr<TensorId> tensor = maker.Add(port, input);
    if (!tensor.ok())
      return Within(port.target.empty() ? input.name : port.target, tensor.status());
    tensors.push_back(*tensor);
  }
  return Sources{std::move(tensors), Overlaps(maker.stretches())};
}

}  // namespace spmd::pt2
