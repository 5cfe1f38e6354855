# Ten minutes of chat on eight H100s: conversations of a few turns, behind one of twenty system prompts.
model: qwen3.6-35b-a3b-fp8
gpu: h100-sxm
cluster:
  replicas: 8
  routing: llm_d
warmup: 90s # until the conversations have built up
workloads:
  chat:
    rate: 15 # conversations per second
    duration: 10m
    system_prompts: {count: 20, tokens: 2000, skew: 1}
    turns: {uniform: {min: 1, max: 6}}
    think_time: {exponential: {mean: 10s}}
    input_tokens: {lognormal: {mean: 800, std: 1200, max: 30000}}
    output_tokens: {lognormal: {mean: 300, std: 250, max: 4000}}
slo: {ttft_p99: 1s, itl_p99: 100ms}
price_per_gpu_hour: 2.5
