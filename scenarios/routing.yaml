# Which router? Each turn repeats the conversation so far, and only the replica that served the previous turn has that
# text in its cache. Load balancing alone ignores this. The routers that follow the cache lower TTFT p99. Dynamo lowers
# it least, because its defaults give more weight to load.
#   servesim compare scenarios/routing.yaml --seeds 5
model: llama-3.1-8b
gpu: h100-sxm
cluster: {replicas: 4, routing: round_robin}
workloads:
  chat:
    rate: 4 # conversations per second
    duration: 1m
    system_prompts: {count: 20, tokens: 2000, skew: 1}
    turns: {uniform: {min: 2, max: 6}}
    think_time: {exponential: {mean: 4s}}
    input_tokens: {lognormal: {mean: 1500, std: 800, max: 6000}}
    output_tokens: {lognormal: {mean: 150, std: 100, max: 800}}
slo: {ttft_p99: 400ms, itl_p99: 100ms}
price_per_gpu_hour: 2.5
variants:
  least-loaded: {cluster: {routing: least_loaded}}
  llm-d: {cluster: {routing: llm_d}}
  sglang: {cluster: {routing: sglang_cache_aware}}
  vllm-router: {cluster: {routing: vllm_cache_aware}}
  dynamo: {cluster: {routing: dynamo_kv}}
