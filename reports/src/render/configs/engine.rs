//! What a gateway and an autoscaler must know of the engine behind them.

use servesim_actors::fleet::Gauge;
use servesim_scenarios::Pool;

pub struct EngineNames {
    pub product: &'static str,
    /// The names of the Deployments: of an undivided fleet, of the prefill pool and of the decode pool.
    pub deployments: [&'static str; 3],
    waiting: &'static str,
    running: &'static str,
    kv_use: &'static str,
    /// The flag that turns those metrics on, if they are off by default.
    pub metrics_flag: Option<&'static str>,
    /// The flag that makes the engine finish its requests before it stops, if it needs one.
    pub drain_flag: Option<&'static str>,
    /// What llm-d needs on its pods.
    pub llm_d_label: Option<&'static str>,
    /// The first words of the engine's own command, and of Dynamo's worker for it.
    pub serve: &'static str,
    pub dynamo_worker: &'static str,
    pub kv_events: &'static str,
}

const VLLM: EngineNames = EngineNames {
    product: "vLLM",
    deployments: ["vllm", "vllm-prefill", "vllm-decode"],
    waiting: "vllm:num_requests_waiting",
    running: "vllm:num_requests_running",
    kv_use: "vllm:kv_cache_usage_perc",
    metrics_flag: None,
    drain_flag: Some("--shutdown-timeout"),
    llm_d_label: None,
    serve: "vllm serve",
    dynamo_worker: "python -m dynamo.vllm --model",
    kv_events: r#"{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:20080","enable_kv_cache_events":true}"#,
};

const SGLANG: EngineNames = EngineNames {
    product: "SGLang",
    deployments: ["sglang", "sglang-prefill", "sglang-decode"],
    waiting: "sglang:num_queue_reqs",
    running: "sglang:num_running_reqs",
    kv_use: "sglang:token_usage",
    metrics_flag: Some("--enable-metrics"),
    drain_flag: None,
    llm_d_label: Some("llm-d.ai/engine-type: sglang"),
    serve: "sglang serve",
    dynamo_worker: "python -m dynamo.sglang",
    kv_events: r#"{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:5557"}"#,
};

impl EngineNames {
    pub fn of(pool: &Pool) -> &'static Self {
        if pool.settings.sglang.is_some() { &SGLANG } else { &VLLM }
    }

    /// The gauge's name in Prometheus.
    pub fn gauge(&self, gauge: Gauge) -> &'static str {
        match gauge {
            Gauge::Waiting => self.waiting,
            Gauge::Running => self.running,
            Gauge::KvUse => self.kv_use,
            Gauge::GatewayQueue => "llm_d_epp_flow_control_queue_size",
        }
    }

    pub fn metrics_note(&self) -> Option<String> {
        self.metrics_flag.map(|flag| format!("{} serves no metrics unless you add `{flag}`.", self.product))
    }
}
