// Llama 3, op by op as `transformers` computes it, and Megatron-LM's sharding of it.
#pragma once

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

#include "spmd/graph/builder.h"
#include "spmd/graph/spec.h"
#include "spmd/text.h"

namespace spmd {

// The defaults are those of Llama-3-8B.
struct LlamaSizes {
  int64_t layers = 32;
  int64_t hidden = 4096;
  int64_t heads = 32;
  int64_t kv_heads = 8;
  int64_t intermediate = 14336;
  int64_t vocabulary = 128256;
  int64_t batch = 8;
  int64_t sequence = 4096;
};

inline constexpr LlamaSizes kLlama405B = {
    .layers = 126, .hidden = 16384, .heads = 128, .intermediate = 53248};

class LlamaBuilder {
 public:
  explicit LlamaBuilder(LlamaSizes sizes) : n_(sizes), head_(n_.hidden / n_.heads) {}

  Graph Build() && {
    const TensorId ids =
        *builder_.AddSource("input_ids", Role::kInput, {n_.batch, n_.sequence}, DType::kInt64);
    const TensorId labels =
        *builder_.AddSource("labels", Role::kInput, {n_.batch, n_.sequence, 1}, DType::kInt64);
    cos_ = *builder_.AddSource("cos", Role::kBuffer, {1, n_.sequence, 1, head_}, DType::kBfloat16);
    sin_ = *builder_.AddSource("sin", Role::kBuffer, {1, n_.sequence, 1, head_}, DType::kBfloat16);
    TensorId x = Op("embedding", {ids, Weight("model.embed_tokens", {n_.vocabulary, n_.hidden})});
    for (int layer = 0; layer < n_.layers; ++layer) {
      const std::string path = absl::StrCat("model.layers.", layer);
      x = Op("add", {x, Attention(path + ".self_attn", Norm(path + ".input_layernorm", x))});
      x = Op("add", {x, Mlp(path + ".mlp", Norm(path + ".post_attention_layernorm", x))});
    }
    const TensorId logits =
        Cast(Linear("lm_head", Norm("model.norm", x), n_.vocabulary), "float32");
    const TensorId losses = (*builder_.Add("cross_entropy_with_softmax", {logits, labels}))[1];
    return *std::move(builder_).Finish({Op("mean", {losses})});
  }

 private:
  using List = std::vector<int64_t>;

  TensorId Op(absl::string_view op, TensorIds inputs, const NamedAttrs& attrs = {}) {
    return builder_.Apply(op, std::move(inputs), attrs).value();
  }
  TensorId Cast(TensorId x, std::string dtype) {
    return Op("cast", {x}, {{"dtype", std::move(dtype)}});
  }
  TensorId Weight(const std::string& path, const Shape& shape) {
    builder_.SetScope(path);
    return *builder_.AddSource(path + ".weight", Role::kParameter, shape, DType::kBfloat16);
  }
  TensorId Linear(const std::string& path, TensorId x, int64_t width) {
    const TensorId weight = Weight(path, {width, builder_.graph().type(x).shape.back()});
    return Op("matmul", {x, weight}, {{"transpose_y", true}});
  }

  TensorId Norm(const std::string& path, TensorId x) {
    const TensorId weight = Weight(path, {n_.hidden});
    x = Cast(x, "float32");
    const TensorId mean = Op("mean", {Op("square", {x})}, {{"axis", List{-1}}, {"keepdim", true}});
    const TensorId inverse = Op("rsqrt", {Op("scale", {mean}, {{"bias", 1e-5}})});
    return Op("multiply", {weight, Cast(Op("multiply", {x, inverse}), "bfloat16")});
  }

  TensorId Heads(const std::string& path, TensorId x, int64_t heads) {
    return Op("reshape", {Linear(path, x, heads * head_)}, {{"shape", List{0, 0, heads, head_}}});
  }

  TensorId Rotate(TensorId x) {
    const auto half = [&](int64_t start) {
      return Op("slice", {x},
                {{"axes", List{3}}, {"starts", List{start}}, {"ends", List{start + head_ / 2}}});
    };
    const TensorId low = half(0);
    const TensorId turned = Op("concat", {Op("scale", {half(head_ / 2)}, {{"scale", -1.0}}), low},
                               {{"axis", int64_t{3}}});
    const TensorId straight = Op("multiply", {x, cos_});
    return Op("add", {straight, Op("multiply", {turned, sin_})});
  }

  TensorId Repeat(TensorId x) {
    x = Op("unsqueeze", {x}, {{"axis", List{3}}});
    x = Op("expand", {x}, {{"shape", List{-1, -1, -1, n_.heads / n_.kv_heads, -1}}});
    return Op("reshape", {x}, {{"shape", List{0, 0, n_.heads, head_}}});
  }

  TensorId Attention(const std::string& path, TensorId x) {
    const TensorId q = Rotate(Heads(path + ".q_proj", x, n_.heads));
    const TensorId k = Repeat(Rotate(Heads(path + ".k_proj", x, n_.kv_heads)));
    const TensorId v = Repeat(Heads(path + ".v_proj", x, n_.kv_heads));
    const TensorId mixed = Op("flash_attn", {q, k, v}, {{"causal", true}});
    return Linear(path + ".o_proj", Op("reshape", {mixed}, {{"shape", List{0, 0, -1}}}), n_.hidden);
  }

  TensorId Mlp(const std::string& path, TensorId x) {
    const TensorId gate = Op("silu", {Linear(path + ".gate_proj", x, n_.intermediate)});
    const TensorId up = Linear(path + ".up_proj", x, n_.intermediate);
    return Linear(path + ".down_proj", Op("multiply", {gate, up}), n_.hidden);
  }

  LlamaSizes n_;
  int64_t head_;
  GraphBuilder builder_;
  TensorId cos_ = kNone;
  TensorId sin_ = kNone;
};

// For a mesh with the axes dp and tp.
inline std::vector<Annotation> MegatronAnnotations(const Mesh& mesh) {
  std::vector<Annotation> annotations;
  const auto add = [&](std::initializer_list<const char*> patterns, absl::string_view like) {
    for (const char* pattern : patterns)
      annotations.push_back({pattern, ParseTensor(like, mesh).value().layout});
  };
  add({"input_ids", "labels"}, "[?@dp]");
  add({"*.q_proj.weight", "*.k_proj.weight", "*.v_proj.weight", "*.gate_proj.weight",
       "*.up_proj.weight", "model.embed_tokens.weight", "lm_head.weight"},
      "[?@tp]");
  add({"*.o_proj.weight", "*.down_proj.weight"}, "[?,?@tp]");
  return annotations;
}

}  // namespace spmd
