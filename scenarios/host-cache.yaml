# How much host cache? Users ask about 100 documents, whose KV cache takes 122 GiB. Less than half of that fits on the
# GPU. A host cache smaller than the GPU's cache adds nothing, because both contain the same recent blocks. A larger
# one hits more often as it grows, until every document fits.
#   servesim compare scenarios/host-cache.yaml --seeds 5
model: llama-3.1-8b
gpu: h100-sxm
workloads:
  questions:
    rate: 2
    duration: 6m
    system_prompts: {count: 100, tokens: 10000} # the documents
    input_tokens: 100
    output_tokens: {uniform: {min: 50, max: 150}}
warmup: 3m # the caches fill before anything is measured
slo: {ttft_p90: 200ms}
price_per_gpu_hour: 2.5
cache: {host_price_per_gib_hour: 0.004}
variants:
  32GiB: {cache: {host_size: 32GiB}}
  96GiB: {cache: {host_size: 96GiB}}
  160GiB: {cache: {host_size: 160GiB}}
