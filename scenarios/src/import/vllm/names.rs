//! Every flag of `vllm serve` in vLLM 0.33, by what it means for a simulation and by the values that it takes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::spec::{EngineSpec, Syntax};

/// The keys of a scenario's `engine`, as vLLM spells them.
static ENGINE: LazyLock<BTreeMap<String, Syntax>> = LazyLock::new(|| {
    let shared = EngineSpec::FLAGS.iter().filter(|(key, _)| !EngineSpec::NOT_IN_VLLM.contains(key));
    shared.map(|(key, syntax)| (key.replace('_', "-"), *syntax)).collect()
});

/// Other flags that a scenario has a setting for, at least for some of their values.
const MODELLED: &str = "\
    config device-memory-utilization generation-config kv-offloading-size kv-transfer-config model nnodes
    spec-method spec-model spec-tokens";

/// Addresses, credentials, logging, loading and the shape of answers.
pub const HARMLESS: &str = "\
    aggregate-engine-logging allow-credentials allow-deprecated-quantization allowed-headers
    allowed-local-media-path allowed-media-domains allowed-methods allowed-origins
    anthropic-disabled-thinking-effort api-key chat-template chat-template-content-format code-revision
    cohere-format cohere-is-reasoning-model config-format cpu-distributed-timeout-seconds cudagraph-metrics
    custom-histogram-buckets data-parallel-address data-parallel-backend data-parallel-rank data-parallel-rpc-port
    data-parallel-size-local data-parallel-start-rank data-parallel-supervisor-port default-chat-template-kwargs
    device-ids disable-access-log-for-endpoints disable-fastapi-docs disable-log-stats disable-uvicorn-access-log
    distributed-executor-backend distributed-timeout-seconds download-dir dp-supervisor-probe-failure-threshold
    dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s enable-auto-tool-choice
    enable-flash-late-interaction enable-force-include-usage enable-log-deltas enable-log-outputs
    enable-log-requests enable-logging-iteration-details enable-mfu-metrics enable-offline-docs
    enable-per-request-metrics enable-prompt-tokens-details enable-request-id-headers enable-scale-out
    enable-server-load-tracking enable-ssl-refresh enable-tokenizer-info-endpoint
    exclude-tools-when-tool-choice-none fail-on-environ-validation fingerprint-mode fingerprint-value grpc grpc-port
    h11-max-header-count h11-max-incomplete-event-size headless hf-token host ignore-patterns jit-monitor-mode
    jit-monitor-verbose kv-cache-metrics kv-cache-metrics-sample load-format log-config-file log-error-stack
    log-level logging-config master-addr master-port max-log-len max-logprobs max-parallel-loading-workers
    middleware model-loader-extra-config node-rank otlp-traces-endpoint per-request-spec-decode-metrics port
    pt-load-map-location reasoning-config reasoning-effort-map reasoning-parser reasoning-parser-plugin
    response-role return-tokens-as-token-ids revision root-path safetensors-load-strategy
    safetensors-prefetch-block-size safetensors-prefetch-num-threads seed served-model-name
    show-hidden-metrics-for-version shutdown-timeout sse-keep-alive-interval ssl-ca-certs ssl-cert-reqs ssl-certfile
    ssl-ciphers ssl-keyfile tokenizer tokenizer-mode tokenizer-revision tokens-only tool-call-parser
    tool-parser-plugin tool-server tool-strict-level trust-remote-code trust-request-chat-template
    trust-request-mm-kwargs uds use-tqdm-on-load uvicorn-log-level watchdog-config";

/// Flags that are not modelled, and may change speed, memory or scheduling.
const UNMODELLED: &str = "\
    additional-config all2all-backend attention-backend attention-config aux-output-config collect-detailed-traces
    compilation-config convert cp-kv-cache-interleave-size cpu-offload-gb cpu-offload-params cudagraph-capture-sizes
    data-parallel-external-lb data-parallel-hybrid-lb data-parallel-multi-port-external-lb
    dbo-decode-token-threshold dbo-prefill-token-threshold dcp-comm-backend dcp-kv-cache-interleave-size
    dcp-q-replicate decode-context-parallel-size default-mm-loras diffusion-config disable-cascade-attn
    disable-chunked-mm-input disable-custom-all-reduce disable-nccl-for-dp-synchronization disable-sliding-window
    ec-manager-config ec-transfer-config elastic-ep-max-dp-size enable-batch-sharded-sampling enable-cumem-allocator
    enable-dbo enable-elastic-ep enable-ep-weight-filter enable-eplb enable-fault-tolerance
    enable-flashinfer-autotune enable-hc-sp enable-layerwise-nvtx-tracing enable-lora
    enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint enable-mixed-moe-lora-format
    enable-mm-embeds enable-moe-shared-loras enable-nccl-comm-suspend enable-prompt-embeds
    enable-return-routed-experts enable-shm-tensor-arena enable-sleep-mode enable-tower-connector-lora
    enable-trace-replay enforce-eager engram-config eplb-config expert-placement-strategy fault-tolerance-config
    fully-sharded-loras hf-config-path hf-overrides interleave-mm-strings io-processor-plugin ir-op-priority
    kda-decode-backend kda-prefill-backend kernel-config kv-cache-dtype-skip-layers kv-events-config
    kv-offloading-backend kv-sharing-fast-prefill limit-mm-per-prompt linear-backend logits-processors logprobs-mode
    long-prefill-token-threshold-adaptive lora-dtype lora-modules lora-target-modules mamba-backend mamba-block-size
    mamba-cache-dtype mamba-cache-mode mamba-cache-philox-rounds mamba-ssm-cache-dtype mamba-ssu-algorithm
    max-cpu-loras max-cudagraph-capture-size max-lora-cls-labels max-lora-rank max-loras max-num-active-seqs
    max-num-queued-reqs max-num-queued-tokens max-num-scheduled-tokens media-io-kwargs mm-device-do-normalize
    mm-encoder-attn-backend mm-encoder-attn-dtype mm-encoder-fp8-scale-path mm-encoder-fp8-scale-save-margin
    mm-encoder-fp8-scale-save-path mm-encoder-only mm-encoder-tp-mode mm-hasher-algorithm mm-ipc-gpu-memory-gb
    mm-processor-cache-gb mm-processor-cache-type mm-processor-device mm-processor-kwargs
    mm-shm-cache-max-object-size-mb mm-tensor-ipc model-class-overrides model-impl moe-backend monokernel numa-bind
    numa-bind-cpus numa-bind-nodes offload-backend offload-group-size offload-num-in-group offload-params
    offload-prefetch-step optimization-level performance-mode pooler-config prefill-context-parallel-size
    prefix-caching-hash-algo prefix-match-unit profiler-config quantization-config ray-workers-use-nsight
    renderer-num-workers replayssm-buffer-len return-sampling-mask runner scheduler-cls skip-mm-profiling
    skip-tokenizer-init sleep-mode-backend sleep-mode-offload-cudagraph sleep-preserve-parameter-names
    sparse-indexer-topk-backend specialize-active-lora stream-interval structured-outputs-config swa-bounded-replay
    ubatch-size use-fp64-gumbel use-replayssm video-pruning-method video-pruning-rate watermark-config
    weight-transfer-config worker-cls worker-extension-cls";

/// Flags that take no value, and that another spelling turns off.
pub const SWITCHES: &str = "\
    allow-credentials allow-deprecated-quantization async-scheduling cohere-is-reasoning-model cudagraph-metrics
    data-parallel-external-lb data-parallel-hybrid-lb dcp-q-replicate disable-cascade-attn disable-chunked-mm-input
    disable-custom-all-reduce disable-fastapi-docs disable-hybrid-kv-cache-manager
    disable-nccl-for-dp-synchronization disable-sliding-window disable-uvicorn-access-log enable-auto-tool-choice
    enable-batch-sharded-sampling enable-chunked-prefill enable-cumem-allocator enable-dbo enable-elastic-ep
    enable-ep-weight-filter enable-eplb enable-expert-parallel enable-fault-tolerance enable-flash-late-interaction
    enable-flashinfer-autotune enable-force-include-usage enable-hc-sp enable-layerwise-nvtx-tracing
    enable-log-deltas enable-log-outputs enable-log-requests enable-logging-iteration-details enable-lora
    enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint enable-mfu-metrics
    enable-mixed-moe-lora-format enable-mm-embeds enable-moe-shared-loras enable-nccl-comm-suspend
    enable-offline-docs enable-per-request-metrics enable-prefix-caching enable-prompt-embeds
    enable-prompt-tokens-details enable-request-id-headers enable-return-routed-experts enable-scale-out
    enable-server-load-tracking enable-shm-tensor-arena enable-sleep-mode enable-ssl-refresh
    enable-tokenizer-info-endpoint enable-tower-connector-lora enable-trace-replay enforce-eager
    exclude-tools-when-tool-choice-none fail-on-environ-validation fully-sharded-loras interleave-mm-strings
    jit-monitor-verbose kv-cache-metrics kv-sharing-fast-prefill language-model-only log-error-stack
    long-prefill-token-threshold-adaptive mm-device-do-normalize mm-encoder-only monokernel numa-bind
    ray-workers-use-nsight return-sampling-mask return-tokens-as-token-ids scheduler-reserve-full-isl
    skip-mm-profiling skip-tokenizer-init sleep-mode-offload-cudagraph specialize-active-lora swa-bounded-replay
    tokens-only trust-remote-code trust-request-chat-template trust-request-mm-kwargs use-fp64-gumbel use-replayssm
    use-tqdm-on-load";

/// Flags that take no value, and cannot be turned off.
pub const ONE_WAY_SWITCHES: &str =
    "aggregate-engine-logging data-parallel-multi-port-external-lb disable-log-stats grpc headless";

/// Flags that take every word up to the next flag.
pub const LISTS: &str = "\
    allowed-media-domains api-key collect-detailed-traces cpu-offload-params cudagraph-capture-sizes ignore-patterns
    kv-cache-dtype-skip-layers logits-processors lora-modules lora-target-modules numa-bind-cpus numa-bind-nodes
    offload-params served-model-name sleep-preserve-parameter-names";

/// The values of `--quantization`, unless a plugin adds one.
pub const QUANTIZATIONS: &str = "\
    auto_awq auto_gptq awq awq_marlin compressed-tensors deepseek_v4_fp8 experts_int8 fbgemm_fp8 fp8 fp8_per_block
    fp8_per_channel fp8_per_tensor fp_quant gpt_oss_mxfp4 gptq gptq_marlin humming inc int8_per_channel_weight_only
    modelopt modelopt_fp4 modelopt_mixed modelopt_mxfp8 moe_wna16 mxfp4 mxfp8 nvfp4_per_token online quark torchao";

/// The values of `--kv-cache-dtype`.
pub const CACHE_DTYPES: &str = "\
    auto bfloat16 float16 fp8 fp8_ds_mla fp8_e4m3 fp8_e5m2 fp8_inc fp8_per_token_head int4_per_token_head
    int8_per_token_head nvfp4 nvfp4_4over6 nvfp4_ds_mla octave_k3v3 octave_k3v3_compact octave_k3v4
    turboquant_3bit_nc turboquant_4bit_nc turboquant_k3v4_nc turboquant_k8v4 ultraquant_4bit";

pub const SHORT: [(&str, &str); 23] = [
    ("ac", "attention-config"),
    ("asc", "api-server-count"),
    ("cc", "compilation-config"),
    ("dc", "diffusion-config"),
    ("dcp", "decode-context-parallel-size"),
    ("dp", "data-parallel-size"),
    ("dpa", "data-parallel-address"),
    ("dpb", "data-parallel-backend"),
    ("dpe", "data-parallel-external-lb"),
    ("dph", "data-parallel-hybrid-lb"),
    ("dpl", "data-parallel-size-local"),
    ("dpm", "data-parallel-multi-port-external-lb"),
    ("dpn", "data-parallel-rank"),
    ("dpp", "data-parallel-rpc-port"),
    ("dpr", "data-parallel-start-rank"),
    ("ep", "enable-expert-parallel"),
    ("n", "nnodes"),
    ("pcp", "prefill-context-parallel-size"),
    ("pp", "pipeline-parallel-size"),
    ("q", "quantization"),
    ("r", "node-rank"),
    ("sc", "speculative-config"),
    ("tp", "tensor-parallel-size"),
];

pub fn is_in(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

/// None unless it is a key of `engine`.
pub fn engine_syntax(name: &str) -> Option<Syntax> {
    ENGINE.get(name).copied()
}

pub fn all_names() -> impl Iterator<Item = &'static str> {
    let mut modelled: Vec<_> = ENGINE.keys().map(String::as_str).chain(MODELLED.split_whitespace()).collect();
    modelled.sort_unstable();
    let others = [HARMLESS, UNMODELLED].into_iter().flat_map(str::split_whitespace);
    modelled.into_iter().chain(others)
}
