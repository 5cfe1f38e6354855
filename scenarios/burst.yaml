# Does autoscaling survive a burst? Traffic rises sixfold for 90 s. New replicas come too late if they take 60 s to
# start, and in time if they take 5 s. A queue cap keeps TTFT low, but only by rejecting requests.
#   servesim compare scenarios/burst.yaml --seeds 5
model: llama-3.1-8b
gpu: h100-sxm
cluster:
  replicas: 1
  routing: least_loaded
  autoscale:
    hpa:
      maxReplicas: 3
      metrics: [{metric: [num_requests_running, num_requests_waiting], averageValue: 4}]
      behavior: {scaleDown: {stabilizationWindowSeconds: 30}}
      scrape_interval: 2s
      sync_period: 5s
      startup: 60s
workloads:
  api:
    rate: {steps: [{at: 0s, rate: 1}, {at: 60s, rate: 6}, {at: 150s, rate: 1}]}
    duration: 5m
    input_tokens: {uniform: {min: 6000, max: 10000}}
    output_tokens: {uniform: {min: 50, max: 150}}
slo: {ttft_p99: 10s}
price_per_gpu_hour: 2.5
variants:
  fast-start: {cluster: {autoscale: {hpa: {startup: 5s}}}}
  queue-cap: {cluster: {admission: {max_queue: 8}}}
  always-3: {cluster: {replicas: 3, autoscale: null}}
