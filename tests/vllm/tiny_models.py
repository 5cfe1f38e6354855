"""Small config.json files of real model types, each with its family's pattern of layers."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]


def tiny(model_type: str, architecture: str, layers: int, **more: Any) -> Json:
    """Every attention layer stores 256 bytes per token."""
    return {
        "architectures": [f"{architecture}ForCausalLM"],
        "model_type": model_type,
        "torch_dtype": "bfloat16",
        "vocab_size": 32000,
        "max_position_embeddings": 8192,
        "num_hidden_layers": layers,
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 64,
        **more,
    }


def llama(layers: int = 4) -> Json:
    return tiny("llama", "Llama", layers)


def mistral(window: int, layers: int = 4) -> Json:
    return tiny("mistral", "Mistral", layers, sliding_window=window)


def gpt_oss(window: int, layers: int = 6) -> Json:
    types = ["sliding_attention", "full_attention"] * (layers // 2)
    return tiny(
        "gpt_oss", "GptOss", layers, sliding_window=window, layer_types=types,
        num_local_experts=4, num_experts_per_tok=2,
    )


def gemma3(window: int, layers: int = 6) -> Json:
    return tiny("gemma3_text", "Gemma3", layers, sliding_window=window, sliding_window_pattern=6)


def gemma4(window: int, global_head_dim: int) -> Json:
    """The full layers' pages are larger or smaller than the others', unless their heads have 64 values too."""
    return tiny(
        "gemma4_text", "Gemma4", 4, sliding_window=window, global_head_dim=global_head_dim,
        layer_types=["sliding_attention", "full_attention"] * 2, hidden_size_per_layer_input=0,
    )


def llama4(chunk: int, layers: int = 4) -> Json:
    return tiny(
        "llama4_text", "Llama4", layers, attention_chunk_size=chunk, intermediate_size_mlp=128,
        num_local_experts=4, num_experts_per_tok=1, interleave_moe_layer_step=1,
    )


def qwen3_next(value_heads: int = 4, layers: int = 4) -> Json:
    """Four value heads raise the block to 64 tokens, and eight to 128."""
    return tiny(
        "qwen3_next", "Qwen3Next", layers, full_attention_interval=4,
        linear_num_key_heads=2, linear_num_value_heads=value_heads, linear_key_head_dim=32,
        linear_value_head_dim=32, linear_conv_kernel_dim=4,
        num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64,
        shared_expert_intermediate_size=64,
    )


def nemotron_h(pattern: str = "M-M*", state_size: int = 8) -> Json:
    """A state size of 8 raises the block to 32 tokens, and one of 16 to 48."""
    return tiny(
        "nemotron_h", "NemotronH", len(pattern), hybrid_override_pattern=pattern,
        mamba_num_heads=4, mamba_head_dim=32, ssm_state_size=state_size, n_groups=1, conv_kernel=4,
        num_nextn_predict_layers=1, mtp_hybrid_override_pattern="*E",
    )
