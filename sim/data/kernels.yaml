# Operations, the kernels that run them, and the engine around those. docs/plan.md describes the fields.
#
# timing.yaml has the kernels' forms for each GPU generation, and the engines' overheads. The costs and overheads here
# stand where it has none, and under a calibration of format 1. They must stay as they are for those.
format: 1

operations:
  - {name: embedding, version: "1.0", inputs: [token_ids, table], outputs: [hidden], cost: streaming}
  - {name: norm, version: "1.0", inputs: [hidden, gains], outputs: [normed], cost: streaming}
  - {name: linear, version: "1.0", inputs: [rows, weights], outputs: [product], cost: roofline}
  - {name: quantized_linear, version: "1.0", inputs: [rows, weights], outputs: [product], cost: roofline, reference: linear}
  - name: attention
    version: "1.0"
    inputs: [queries, kv_cache]
    outputs: [mixed, kv_cache]
    attributes: [heads, prefill_width, decode_width]
    cost: roofline
  - {name: index, version: "1.0", inputs: [queries, keys], outputs: [picks, keys], attributes: [heads, width], cost: roofline}
  - {name: convolution, version: "1.0", inputs: [rows, taps], outputs: [filtered], cost: streaming}
  - {name: recurrence, version: "1.0", inputs: [rows, state], outputs: [mixed, state], attributes: [values], cost: roofline}
  - name: experts
    version: "1.0"
    inputs: [rows, weights, scores]
    outputs: [product]
    attributes: [experts, active]
    cost: roofline
  - name: quantized_experts
    version: "1.0"
    inputs: [rows, weights, scores]
    outputs: [product]
    attributes: [experts, active]
    cost: roofline
    reference: experts
  # Every GPU must end with the same sum, and a seeded request must repeat.
  - {name: all_reduce, version: "1.0", inputs: [partial], outputs: [sum], attributes: [gpus], cost: collective, deterministic: true}
  - {name: exchange, version: "1.0", inputs: [rows], outputs: [gathered], attributes: [gpus], cost: collective}
  - {name: send, version: "1.0", inputs: [hidden], outputs: [received], attributes: [gpus], cost: collective}
  - {name: sample, version: "1.0", inputs: [logits], outputs: [token_ids], cost: per_sequence, deterministic: true}
  - {name: logprobs, version: "1.0", inputs: [logits, sampled], outputs: [token_ids, logprobs, ranks], cost: streaming}

providers:
  - name: table-lookup
    version: "1.0"
    operation: embedding
    operation_version: "1.0"
    operation_fingerprint: "71105a568d15"
    cost: {streaming: {memory_efficiency: 0.85}}
  # With the residual add, the rotary embedding and the activation function, a layer passes over its hidden states
  # about ten times, of which the inputs and outputs of its two norms are four.
  - name: fused-elementwise
    version: "1.0"
    operation: norm
    operation_version: "1.0"
    operation_fingerprint: "e805cf6c90a4"
    cost: {streaming: {memory_efficiency: 0.4}}
  - name: gemm-16bit
    version: "1.0"
    operation: linear
    operation_version: "1.0"
    operation_fingerprint: "59ac28e00776"
    weight_formats: [bf16, fp16]
    quantization_formats: [unquantized]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.70, math: bf16}}
  # Narrow tensor cores need narrow activations too, so a kernel that scales and rounds them runs before each product.
  # That time is counted here, as a lower efficiency.
  - name: gemm-fp8
    version: "1.0"
    operation: quantized_linear
    operation_version: "1.0"
    operation_fingerprint: "f3a886d017ca"
    priority: 2
    capabilities: [fp8]
    weight_formats: [fp8]
    quantization_formats: [fp8]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp8}}
  - name: gemm-fp8-blocks
    version: "1.0"
    operation: quantized_linear
    operation_version: "1.0"
    operation_fingerprint: "f3a886d017ca"
    priority: 2
    capabilities: [fp8]
    weight_formats: [fp8]
    quantization_formats: [fp8]
    only: block_scales
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp8}}
  - name: gemm-nvfp4
    version: "1.0"
    operation: quantized_linear
    operation_version: "1.0"
    operation_fingerprint: "f3a886d017ca"
    priority: 2
    capabilities: [cuda, fp4]
    weight_formats: [fp4]
    quantization_formats: [nvfp4]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp4}}
  # Only the generation that brought FP4 multiplies with a scale for every 32 weights.
  - name: gemm-mxfp8
    version: "1.0"
    operation: quantized_linear
    operation_version: "1.0"
    operation_fingerprint: "f3a886d017ca"
    priority: 2
    capabilities: [cuda, fp4, fp8]
    weight_formats: [fp8]
    quantization_formats: [mxfp8]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp8}}
    timed_as: gemm-fp8-blocks
  - name: gemm-int8
    version: "1.0"
    operation: quantized_linear
    operation_version: "1.0"
    operation_fingerprint: "f3a886d017ca"
    weight_formats: [int8]
    quantization_formats: [int8]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: int8}}
    timed_as: gemm-fp8
  # Reads the small weights, and widens them to 16 bits to multiply.
  - name: gemm-marlin
    version: "1.0"
    operation: quantized_linear
    operation_version: "1.0"
    operation_fingerprint: "f3a886d017ca"
    priority: 1
    capabilities: [cuda]
    weight_formats: [fp8, fp4, int4, int8]
    quantization_formats: [fp8, fp8_weight_only, awq, gptq, nvfp4, nvfp4_weight_only, mxfp4, mxfp8, int8_weight_only]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.70, math: bf16}}
    timed_as: gemm-16bit
  - name: gemm-rocm-int4
    version: "1.0"
    operation: quantized_linear
    operation_version: "1.0"
    operation_fingerprint: "f3a886d017ca"
    capabilities: [rocm]
    weight_formats: [int4]
    quantization_formats: [awq, gptq]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.70, math: bf16}}
    timed_as: gemm-16bit
  - name: moe-16bit
    version: "1.0"
    operation: experts
    operation_version: "1.0"
    operation_fingerprint: "21dc8697fcee"
    weight_formats: [bf16, fp16]
    quantization_formats: [unquantized]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.70, math: bf16}}
  - name: moe-fp8
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    priority: 2
    capabilities: [fp8]
    weight_formats: [fp8]
    quantization_formats: [fp8]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp8}}
  - name: moe-fp8-blocks
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    priority: 2
    capabilities: [fp8]
    weight_formats: [fp8]
    quantization_formats: [fp8]
    only: block_scales
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp8}}
  - name: moe-nvfp4
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    priority: 2
    capabilities: [cuda, fp4]
    weight_formats: [fp4]
    quantization_formats: [nvfp4]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp4}}
  - name: moe-mx
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    priority: 2
    capabilities: [cuda, fp4, fp8]
    weight_formats: [fp4, fp8]
    quantization_formats: [mxfp4, mxfp8]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp8}}
    timed_as: moe-fp8
  - name: moe-int8
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    weight_formats: [int8]
    quantization_formats: [int8]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: int8}}
    timed_as: moe-fp8
  - name: moe-rocm-mx
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    priority: 2
    capabilities: [rocm, fp4, fp8]
    weight_formats: [fp4]
    quantization_formats: [mxfp4]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.60, math: fp8}}
    timed_as: moe-fp8
  - name: moe-rocm-mxfp4
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    capabilities: [rocm]
    weight_formats: [fp4]
    quantization_formats: [mxfp4]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.70, math: bf16}}
    timed_as: moe-marlin
  - name: moe-marlin
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    priority: 1
    capabilities: [cuda]
    weight_formats: [fp8, fp4, int4, int8]
    quantization_formats: [fp8, fp8_weight_only, awq, gptq, nvfp4, nvfp4_weight_only, mxfp4, mxfp8, int8_weight_only]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.70, math: bf16}}
  - name: moe-rocm-int4
    version: "1.0"
    operation: quantized_experts
    operation_version: "1.0"
    operation_fingerprint: "635dc61fd7c8"
    capabilities: [rocm]
    weight_formats: [int4]
    quantization_formats: [awq, gptq]
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.70, math: bf16}}
    timed_as: moe-marlin
  # The vLLM project's own slopes of ITL against context come to 90% of the bandwidth on an H100, and 95% on a B200.
  - name: paged-attention
    version: "1.0"
    operation: attention
    operation_version: "1.0"
    operation_fingerprint: "93ae479fcea2"
    cache_formats: [bf16, fp16]
    cost: {roofline: {memory_efficiency: 0.90, compute_efficiency: 0.50, math: bf16}}
  # Half the bytes do not take half the time, since the softmax and the walk of the block table remain. A cached token
  # costs 64% of a 16-bit one here; the vLLM project reports 54% at best, and about 70% for other shapes of head.
  - name: paged-attention-fp8
    version: "1.0"
    operation: attention
    operation_version: "1.0"
    operation_fingerprint: "93ae479fcea2"
    cache_formats: [fp8]
    cost: {roofline: {memory_efficiency: 0.70, compute_efficiency: 0.50, math: bf16}}
  - name: latent-attention
    version: "1.0"
    operation: attention
    operation_version: "1.0"
    operation_fingerprint: "93ae479fcea2"
    only: latents
    cache_formats: [bf16, fp16]
    cost: {roofline: {memory_efficiency: 0.90, compute_efficiency: 0.50, math: bf16}}
  - name: latent-attention-fp8
    version: "1.0"
    operation: attention
    operation_version: "1.0"
    operation_fingerprint: "93ae479fcea2"
    only: latents
    cache_formats: [fp8]
    cost: {roofline: {memory_efficiency: 0.70, compute_efficiency: 0.50, math: bf16}}
  # The indexers have the attention kernels' efficiencies. None was measured.
  - name: indexer-fp8
    version: "1.0"
    operation: index
    operation_version: "1.0"
    operation_fingerprint: "9071a16ad32d"
    capabilities: [fp8]
    cache_formats: [fp8]
    cost: {roofline: {memory_efficiency: 0.70, compute_efficiency: 0.50, math: fp8}}
  - name: indexer-16bit
    version: "1.0"
    operation: index
    operation_version: "1.0"
    operation_fingerprint: "9071a16ad32d"
    cache_formats: [bf16, fp16]
    cost: {roofline: {memory_efficiency: 0.90, compute_efficiency: 0.50, math: bf16}}
  - name: causal-convolution
    version: "1.0"
    operation: convolution
    operation_version: "1.0"
    operation_fingerprint: "684e2875f838"
    cost: {streaming: {memory_efficiency: 0.8}}
  # From NVIDIA's timings of the gated delta rule in aisimulate 0.13.0, on a B200, an H100 and an L40S. The arithmetic
  # is the median over prefills of 2,048 tokens or more. The other kinds of state take the same figures.
  - name: recurrence-blackwell
    version: "1.0"
    operation: recurrence
    operation_version: "1.0"
    operation_fingerprint: "6d461df269be"
    priority: 2
    capabilities: [cuda, fp4, gpu_link]
    cost: {roofline: {memory_efficiency: 0.82, compute_efficiency: 0.037, math: bf16}}
    timed_as: recurrence-triton
  - name: recurrence-hopper
    version: "1.0"
    operation: recurrence
    operation_version: "1.0"
    operation_fingerprint: "6d461df269be"
    priority: 1
    capabilities: [cuda, fp8, gpu_link]
    cost: {roofline: {memory_efficiency: 0.89, compute_efficiency: 0.091, math: bf16}}
    timed_as: recurrence-triton
  - name: recurrence-triton
    version: "1.0"
    operation: recurrence
    operation_version: "1.0"
    operation_fingerprint: "6d461df269be"
    cost: {roofline: {memory_efficiency: 0.85, compute_efficiency: 0.047, math: bf16}}
  - name: direct-all-reduce
    version: "1.0"
    operation: all_reduce
    operation_version: "1.0"
    operation_fingerprint: "81df132738df"
    priority: 1
    capabilities: [gpu_link]
    deterministic: true
    cost: {collective: {link: gpu_link, link_efficiency: 0.6, hop_latency: 8us}}
  - name: pcie-all-reduce
    version: "1.0"
    operation: all_reduce
    operation_version: "1.0"
    operation_fingerprint: "81df132738df"
    deterministic: true
    cost: {collective: {link: pcie, link_efficiency: 0.18, hop_latency: 8us}}
  # An all-gather and a reduce-scatter, vLLM's default. In NVIDIA's timings in aisimulate 0.13.0, each gets 52% of the
  # link on H100s and 46% on B200s.
  - name: direct-exchange
    version: "1.0"
    operation: exchange
    operation_version: "1.0"
    operation_fingerprint: "93375578cd3e"
    priority: 1
    capabilities: [gpu_link]
    cost: {collective: {link: gpu_link, link_efficiency: 0.5, hop_latency: 8us}}
  - name: pcie-exchange
    version: "1.0"
    operation: exchange
    operation_version: "1.0"
    operation_fingerprint: "93375578cd3e"
    cost: {collective: {link: pcie, link_efficiency: 0.18, hop_latency: 8us}}
  # Estimates. Without direct links, the bytes go to host memory and back, each way at 80% of PCIe.
  - name: direct-send
    version: "1.0"
    operation: send
    operation_version: "1.0"
    operation_fingerprint: "e176187bfa2c"
    priority: 1
    capabilities: [gpu_link]
    cost: {collective: {link: gpu_link, link_efficiency: 0.5, hop_latency: 8us}}
  - name: pcie-send
    version: "1.0"
    operation: send
    operation_version: "1.0"
    operation_fingerprint: "e176187bfa2c"
    cost: {collective: {link: pcie, link_efficiency: 0.4, hop_latency: 8us}}
  # Includes the engine's own bookkeeping for each sequence.
  - name: sampler
    version: "1.0"
    operation: sample
    operation_version: "1.0"
    operation_fingerprint: "32c84258eba2"
    deterministic: true
    cost: {per_sequence: 15us}
  # Log-softmax, top-k and the sampled token's rank pass over the logits about five times, at 0.85 each.
  - name: top-k-logprobs
    version: "1.0"
    operation: logprobs
    operation_version: "1.0"
    operation_fingerprint: "ff113c37b4dc"
    cost: {streaming: {memory_efficiency: 0.17}}

engines:
  - name: vllm
    provider_version: "1.0"
    step_overhead: 500us
    layer_overhead: 30us
    request_delay: 5ms
    prompt_token_delay: 2us
    copy_latency: 10us
    pcie_efficiency: 0.8
    # Kernels' code, the libraries' workspaces and the pool that CUDA graphs share. All that grows with the model, the
    # batch limits or the number of GPUs comes on top.
    reserved_memory: 0.72GiB
    # The API server's, from EngineArgs.get_batch_defaults in vLLM 0.33.0.
    batch_defaults:
      - {min_memory: 160GiB, max_num_batched_tokens: 16384, max_num_seqs: 1024}
      - {min_memory: 70GiB, except: [a100, gb10], max_num_batched_tokens: 8192, max_num_seqs: 1024}
      - {max_num_batched_tokens: 2048, max_num_seqs: 256}

materializers:
  - {name: fp8-on-load, from: unquantized, to: fp8}
  # vLLM cannot make these as it loads: they stand for a checkpoint of the same model, quantized beforehand.
  - {name: awq-checkpoint, from: unquantized, to: awq, group_size: 128}
  - {name: gptq-checkpoint, from: unquantized, to: gptq, group_size: 128}
  - {name: nvfp4-checkpoint, from: unquantized, to: nvfp4, group_size: 16}
