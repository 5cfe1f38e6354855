# Disaggregate or not? On four shared GPUs, each long prompt stalls every answer in its batch. Separate prefill GPUs end
# the stalls, if there are enough of them, but they add some TTFT. Smaller prefill chunks give most of that gain with
# one flag.
#   servesim compare scenarios/disaggregation.yaml --seeds 5
model: llama-3.1-8b
gpu: h100-sxm
cluster: {replicas: 4, routing: least_loaded}
workloads:
  summaries:
    rate: 9
    duration: 1m
    input_tokens: {uniform: {min: 2000, max: 8000}}
    output_tokens: {uniform: {min: 100, max: 300}}
slo: {ttft_p99: 2s, itl_p99: 25ms}
price_per_gpu_hour: 2.5
variants:
  small-chunks: {engine: {max_num_batched_tokens: 512}}
  split-1+3: {cluster: {prefill_replicas: 1, replicas: 3}}
  split-2+2: {cluster: {prefill_replicas: 2, replicas: 2}}
