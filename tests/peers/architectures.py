"""Tiny `transformers` models with random weights, each with a batch that gives a loss."""

import re

import torch
import transformers
from exports import run_step

BATCH, LENGTH, VOCABULARY = 4, 16, 96

DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = DECODER | {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = GROUPED | {"num_experts_per_tok": 2, "moe_intermediate_size": 24}
WINDOWED = {
    "num_hidden_layers": 2,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention"],
}
GPT = {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 1, "n_head": 4, "n_positions": 32}
SEQ2SEQ = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
VISION = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "image_size": 16,
    "patch_size": 4,
}


def tokens():
    return torch.randint(3, VOCABULARY, (BATCH, LENGTH))


def text():
    labels = tokens()
    labels[0, 3:9] = -100
    return {"input_ids": tokens(), "labels": labels}


def padded_text():
    mask = torch.ones(BATCH, LENGTH, dtype=torch.int64)
    mask[1, -5:] = 0
    return text() | {"attention_mask": mask}


def classes():
    return {"labels": torch.randint(0, 2, (BATCH,))}


def images(size=16):
    return classes() | {"pixel_values": torch.randn(BATCH, 3, size, size)}


def larger_images():
    return images(32)


def captions():
    return {"input_ids": tokens(), "pixel_values": images()["pixel_values"], "return_loss": True}


def spectrograms():
    return {"input_features": torch.randn(BATCH, 8, 24), "labels": text()["labels"]}


def waves():
    return classes() | {"input_values": torch.randn(BATCH, 100)}


# The model's class, its configuration, and what makes its batch.
ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", GROUPED, text),
    "mixtral": ("MixtralForCausalLM", EXPERTS | {"num_local_experts": 4}, text),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}
        | {"num_heads": 4, "decoder_start_token_id": 0},
        padded_text,
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 12, "max_target_positions": 32},
        spectrograms,
    ),
    "gemma2": ("Gemma2ForCausalLM", GROUPED | WINDOWED, text),
    "phi3": ("Phi3ForCausalLM", DECODER | {"num_key_value_heads": 2}, text),
    "gpt_neox": ("GPTNeoXForCausalLM", DECODER | {"rotary_pct": 0.5}, text),
    "gpt2": ("GPT2LMHeadModel", GPT, text),
    "bert": ("BertForMaskedLM", DECODER, padded_text),
    "vit": ("ViTForImageClassification", VISION, images),
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
        larger_images,
    ),
    "qwen2": ("Qwen2ForCausalLM", GROUPED, padded_text),
    "qwen3": ("Qwen3ForCausalLM", GROUPED, text),
    "mistral": ("MistralForCausalLM", GROUPED | {"sliding_window": 6}, text),
    "gemma3": ("Gemma3ForCausalLM", GROUPED | WINDOWED, text),
    "phi": ("PhiForCausalLM", DECODER, text),
    "gptj": ("GPTJForCausalLM", GPT | {"rotary_dim": 4}, text),
    "opt": ("OPTForCausalLM", DECODER | {"ffn_dim": 48, "word_embed_proj_dim": 32}, text),
    "falcon": ("FalconForCausalLM", DECODER, text),
    "bloom": ("BloomForCausalLM", DECODER, text),
    "olmo2": ("Olmo2ForCausalLM", GROUPED, text),
    "starcoder2": ("Starcoder2ForCausalLM", GROUPED, text),
    "roberta": ("RobertaForMaskedLM", DECODER, padded_text),
    "distilbert": ("DistilBertForMaskedLM", DECODER | {"hidden_dim": 48}, padded_text),
    "deberta_v2": (
        "DebertaV2ForMaskedLM",
        DECODER
        | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
        padded_text,
    ),
    "modernbert": (
        "ModernBertForMaskedLM",
        DECODER | {"num_hidden_layers": 2, "local_attention": 8},
        padded_text,
    ),
    "bart": (
        "BartForConditionalGeneration",
        SEQ2SEQ | {"max_position_embeddings": 32},
        padded_text,
    ),
    "wav2vec2": (
        "Wav2Vec2ForSequenceClassification",
        DECODER
        | {"conv_dim": [8, 8], "conv_stride": [3, 2], "conv_kernel": [4, 3]}
        | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 4}
        | {"classifier_proj_size": 8},
        waves,
    ),
    "dinov2": ("Dinov2ForImageClassification", VISION | {"image_size": 24}, images),
    "swin": (
        "SwinForImageClassification",
        {
            "image_size": 32,
            "embed_dim": 16,
            "depths": [2, 1],
            "num_heads": [2, 4],
            "window_size": 4,
        },
        larger_images,
    ),
    "convnext": (
        "ConvNextForImageClassification",
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        larger_images,
    ),
    "mobilenet_v2": ("MobileNetV2ForImageClassification", {"depth_multiplier": 0.1}, larger_images),
    "clip": (
        "CLIPModel",
        {"text_config": DECODER, "vision_config": VISION, "projection_dim": 16},
        captions,
    ),
    "qwen2_moe": (
        "Qwen2MoeForCausalLM",
        EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 48},
        text,
    ),
    "qwen3_moe": ("Qwen3MoeForCausalLM", EXPERTS | {"num_experts": 4}, text),
    "olmoe": ("OlmoeForCausalLM", EXPERTS | {"num_experts": 4}, text),
    "deepseek_v3": (
        "DeepseekV3ForCausalLM",
        DECODER
        | {"num_key_value_heads": 4, "moe_intermediate_size": 24, "first_k_dense_replace": 0}
        | {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1}
        | {"kv_lora_rank": 8, "q_lora_rank": 16}
        | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 8},
        text,
    ),
    "gpt_oss": ("GptOssForCausalLM", EXPERTS | WINDOWED | {"num_local_experts": 4}, text),
    "llama4": (
        "Llama4ForCausalLM",
        EXPERTS | {"num_local_experts": 4, "intermediate_size_mlp": 48},
        text,
    ),
    "mamba": ("MambaForCausalLM", DECODER | {"state_size": 4}, text),
}

# PyTorch's own run_decompositions() fails on these.
NOT_DECOMPOSED = {"gpt2"}


def build(name):
    """The model, set to evaluate, and the keyword arguments of its call."""
    class_name, settings, batch = ARCHITECTURES[name]
    torch.manual_seed(0)
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**settings, use_cache=False)).eval()
    with torch.no_grad():  # A zero bias or a unit scale would hide a fault.
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model, batch()


# Megatron-LM's scheme, by the names of the layers; the experts are cut too.
BY_OUTPUT = re.compile(
    r"\.([qkv](_proj|_lin|_b_proj)?|(query|key|value)(_proj)?|query_key_value|qkv_proj|kv_b_proj|Wqkv"
    r"|c_attn|(gate|up|gate_up)_proj|fc1|c_fc|fc_in|lin1|pwconv1|[wW]i|dense_h_to_4h"
    r"|intermediate.dense|intermediate_dense)\.(weight|bias)$"
)
BY_INPUT = re.compile(
    r"\.(o|o_proj|out_proj|out_lin|[wW]o|\w*(attention|attn|output).dense|c_proj|down_proj|fc2|fc_out"
    r"|lin2|pwconv2|dense_4h_to_h|output_dense)\.weight$"
)


def megatron_cuts(model, batch):
    tensors = {name: value for name, value in batch.items() if torch.is_tensor(value)}
    cuts = {name: ["dp"] + [-1] * (value.ndim - 1) for name, value in tensors.items()}
    for name, parameter in model.named_parameters():
        by_output, by_input = BY_OUTPUT.search(name), BY_INPUT.search(name)
        if by_output or by_input or ".experts." in name:
            cuts[name] = ["tp"] + [-1] * (parameter.ndim - 1)
            layer = model.get_submodule(name.rpartition(".")[0])
            if bool(by_input) != isinstance(layer, transformers.Conv1D):  # which is [in, out]
                cuts[name].reverse()
    return cuts


def prepare(name):
    """The model, its batch, and PyTorch's step."""
    model, batch = build(name)
    return model, batch, run_step(model, batch, megatron_cuts(model, batch), ["the loss"])
