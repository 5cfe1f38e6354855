# The snapshot beside this file stands for those that users have stored. Never update it: it must keep opening.
timing: {linear: {step: 10ms}}
engine: {num_gpu_blocks_override: 1000}
workloads:
  main: {concurrency: 1, requests: 10, input_tokens: 64, output_tokens: 5}
slo: {ttft_p99: 1s}
variants:
  slow: {timing: {linear: {step: 20ms}}}
