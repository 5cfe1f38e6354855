# The keys of each model's published config.json that decide its size. They were read from the copies of those files
# in NVIDIA's aisimulate 0.13.0 (aisimulate_core/model_configs), under the repository named first in `aliases`.
format: 1

models:
  - name: llama-3.1-8b
    aliases: [meta-llama/Meta-Llama-3.1-8B]
    config:
      model_type: llama
      num_hidden_layers: 32
      hidden_size: 4096
      intermediate_size: 14336
      num_attention_heads: 32
      num_key_value_heads: 8
      vocab_size: 128256
      max_position_embeddings: 131072
  - name: llama-3.1-70b
    aliases: [meta-llama/Meta-Llama-3.1-70B]
    config:
      model_type: llama
      num_hidden_layers: 80
      hidden_size: 8192
      intermediate_size: 28672
      num_attention_heads: 64
      num_key_value_heads: 8
      vocab_size: 128256
      max_position_embeddings: 131072
  - name: llama-3.1-405b
    aliases: [meta-llama/Meta-Llama-3.1-405B]
    config:
      model_type: llama
      num_hidden_layers: 126
      hidden_size: 16384
      intermediate_size: 53248
      num_attention_heads: 128
      num_key_value_heads: 8
      vocab_size: 128256
      max_position_embeddings: 131072
  - name: qwen3-8b
    aliases: [Qwen/Qwen3-8B]
    config:
      model_type: qwen3
      num_hidden_layers: 36
      hidden_size: 4096
      intermediate_size: 12288
      num_attention_heads: 32
      num_key_value_heads: 8
      head_dim: 128
      vocab_size: 151936
      max_position_embeddings: 40960
  - name: qwen3-32b
    aliases: [Qwen/Qwen3-32B]
    config:
      model_type: qwen3
      num_hidden_layers: 64
      hidden_size: 5120
      intermediate_size: 25600
      num_attention_heads: 64
      num_key_value_heads: 8
      head_dim: 128
      vocab_size: 151936
      max_position_embeddings: 40960
  - name: qwen3-30b-a3b
    aliases: [Qwen/Qwen3-30B-A3B]
    config:
      model_type: qwen3_moe
      num_hidden_layers: 48
      hidden_size: 2048
      num_attention_heads: 32
      num_key_value_heads: 4
      head_dim: 128
      num_experts: 128
      num_experts_per_tok: 8
      moe_intermediate_size: 768
      vocab_size: 151936
      max_position_embeddings: 40960
  - name: qwen3-235b-a22b
    aliases: [Qwen/Qwen3-235B-A22B]
    config:
      model_type: qwen3_moe
      num_hidden_layers: 94
      hidden_size: 4096
      num_attention_heads: 64
      num_key_value_heads: 4
      head_dim: 128
      num_experts: 128
      num_experts_per_tok: 8
      moe_intermediate_size: 1536
      vocab_size: 151936
      max_position_embeddings: 40960
  - name: mixtral-8x7b
    aliases: [mistralai/Mixtral-8x7B-v0.1, mistralai/Mixtral-8x7B, Mixtral-8x7B-v0.1]
    config:
      model_type: mixtral
      num_hidden_layers: 32
      hidden_size: 4096
      intermediate_size: 14336
      num_attention_heads: 32
      num_key_value_heads: 8
      num_local_experts: 8
      num_experts_per_tok: 2
      vocab_size: 32000
      max_position_embeddings: 32768
  - name: deepseek-v3
    aliases: [deepseek-ai/DeepSeek-V3, deepseek-ai/DeepSeek-R1, deepseek-r1]
    config:
      model_type: deepseek_v3
      num_hidden_layers: 61
      hidden_size: 7168
      intermediate_size: 18432
      num_attention_heads: 128
      q_lora_rank: 1536
      kv_lora_rank: 512
      qk_nope_head_dim: 128
      qk_rope_head_dim: 64
      v_head_dim: 128
      n_routed_experts: 256
      n_shared_experts: 1
      num_experts_per_tok: 8
      moe_intermediate_size: 2048
      first_k_dense_replace: 3
      vocab_size: 129280
      max_position_embeddings: 163840
      quantization_config: {quant_method: fp8, weight_block_size: [128, 128]}
