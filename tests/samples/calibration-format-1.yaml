# A calibration in format 1, with invented multipliers.
format: 1
fitted_on:
  model: llama-3.1-8b
  gpu: h100-sxm
  tensor_parallel_size: 1
  weights: unquantized
  kv_cache: bf16
  model_fingerprint: 731098f498395cda41146d0205e8e320d43a9d93caa549f409d7f5fe027b8ca1
  gpu_fingerprint: a39fce8056f8a86a545fed05a783bd30a28bea5de8f1bbc4593445b67f811f18
fit: good
multipliers:
  fixed_overhead: 1.5
  sequence_overhead: 1.3
  weight_reading: 1.2
  gemm_compute: 1.4
  kv_reading: 1.15
  prefill_attention: 1.25
  communication: 1.0
  front_end: 2.0
