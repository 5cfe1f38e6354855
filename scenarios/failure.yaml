# Does one spare replica (N+1) survive a failure? Two replicas meet the SLO until one is down for a minute. Its requests
# retry, and a queue builds on the other replica. With a third replica, the SLO is met despite the failure.
#   servesim compare scenarios/failure.yaml --seeds 5
model: llama-3.1-8b
gpu: h100-sxm
cluster: {replicas: 2, routing: least_loaded}
workloads:
  api:
    rate: 4.5
    duration: 2m
    input_tokens: {uniform: {min: 6000, max: 10000}}
    output_tokens: {uniform: {min: 50, max: 150}}
events:
  - {at: 30s, fail: 0}
  - {at: 90s, recover: 0}
slo: {ttft_p99: 3s}
price_per_gpu_hour: 2.5
variants:
  no-failure: {events: []} # shown, but not ranked: it does not face the failure
  n+1: {cluster: {replicas: 3}}
  n+2: {cluster: {replicas: 4}}
