# Short chat requests beside a few very long documents.
model: llama-3.1-8b
gpu: h100-sxm
cluster: {replicas: 4}
workloads:
  chat: {rate: 20, duration: 1m, input_tokens: 500, output_tokens: 200}
  documents: {rate: 0.3, duration: 1m, input_tokens: 40000, output_tokens: 200}
