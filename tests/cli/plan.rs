//! `servesim plan`, and what the plan gives a run.

use serde_json::json;

use crate::support::Folder;

const TRAFFIC: &str = "workloads: {main: {concurrency: 8, requests: 32, input_tokens: 500, output_tokens: 20}}\n";

fn folder() -> Folder {
    Folder::with_scenario(&format!("model: qwen3-32b\ngpu: h200\nengine: {{tensor_parallel_size: 2}}\n{TRAFFIC}"))
}

#[test]
fn a_saved_plan_stands_in_for_the_model_and_the_gpu() {
    let folder = folder();
    let explained = folder.succeed(&["plan", "scenario.yaml", "--out", "qwen.plan"]);
    folder.write("saved.yaml", format!("plan: qwen.plan\n{TRAFFIC}"));
    assert_eq!(folder.json(&["run", "saved.yaml"]), folder.json(&["run", "scenario.yaml"]));
    assert_eq!(folder.succeed(&["plan", "saved.yaml"]), explained);
    folder.refuse(&["run", "saved.yaml", "--set", "engine.tensor_parallel_size=4"], &["saved plan"]);
    folder.refuse(&["run", "saved.yaml", "--set", "plan=saved.yaml"], &["saved.yaml"]);
}

#[test]
fn logprobs_add_groups_to_the_readback_and_time_to_each_step() {
    let folder = folder();
    let plain = folder.json(&["run", "scenario.yaml"]);
    let asked = folder.json(&["run", "scenario.yaml", "--set", "workloads.main.logprobs=20"]);
    let groups = |summary: &serde_json::Value| summary["readback"]["groups"].as_array().unwrap().len();
    assert!(groups(&plain) == 1 && groups(&asked) > 1);
    assert!(asked["tpot_ms"]["mean"].as_f64() > plain["tpot_ms"]["mean"].as_f64());
}

#[test]
fn vllms_defaults_follow_the_gpu_and_give_way_to_each_other() {
    let folder = folder();
    let limits = |setting: &str| {
        let engine = &folder.json(&["run", "scenario.yaml", "--set", setting])["deployment"]["engine"];
        json!([engine["max_num_batched_tokens"], engine["max_num_seqs"]])
    };
    assert_eq!(limits("gpu=h100-sxm"), json!([8192, 1024]));
    assert_eq!(limits("gpu=a100-80gb"), json!([2048, 256]));
    assert_eq!(limits("engine.max_num_batched_tokens=512"), json!([512, 512]));
    assert_eq!(limits("engine.enable_chunked_prefill=false"), json!([40960, 1024]));
}

#[test]
fn a_pool_may_be_given_in_bytes() {
    let folder = folder();
    let memory = |size: &str, length: &str| {
        let (size, length) = (format!("engine.kv_cache_memory_bytes={size}"), format!("engine.max_model_len={length}"));
        let memory = &folder.json(&["plan", "scenario.yaml", "--set", &size, "--set", &length])["memory"];
        json!([memory["kv_blocks"], memory["kv_tokens"], memory["logged_kv_tokens"]])
    };
    // A block is 2 MiB on each GPU. A request of 1,000 tokens takes 63 blocks.
    assert_eq!(memory("2GiB", "1024"), json!([1024, 16_368, 16_384]));
    assert_eq!(memory("2147483648", "1000"), json!([1024, 16_368, 1024 * 1000 / 63]));
    for (size, cause) in [("200GiB", "each GPU"), ("1000", "two blocks"), ("lots", "not a size")] {
        folder.refuse(&["run", "scenario.yaml", "--set", &format!("engine.kv_cache_memory_bytes={size}")], &[cause]);
    }
}

#[test]
fn a_longrope_model_goes_past_its_default_length_if_asked() {
    let folder = Folder::with_scenario(&format!("model: config.json\ngpu: h200\n{TRAFFIC}"));
    let config = json!({
        "model_type": "phi3", "num_hidden_layers": 4, "hidden_size": 1024, "intermediate_size": 4096,
        "num_attention_heads": 8, "vocab_size": 32_000, "max_position_embeddings": 65_536,
        "original_max_position_embeddings": 4096, "rope_scaling": {"type": "longrope"},
    });
    folder.write("config.json", config.to_string());
    let length = |setting| {
        folder.json(&["run", "scenario.yaml", "--set", setting])["deployment"]["engine"]["max_model_len"].take()
    };
    assert_eq!([length("seed=1"), length("engine.max_model_len=65536")], [4096, 65_536]);
    folder.refuse(&["run", "scenario.yaml", "--set", "engine.max_model_len=65537"], &["limit of 65536"]);
}

#[test]
fn settings_for_answers_are_refused_where_they_can_do_nothing() {
    let folder = folder();
    let refuse = |settings: &[&str], cause| {
        let settings = settings.iter().flat_map(|setting| ["--set", setting]);
        folder.refuse(&["run", "scenario.yaml"].into_iter().chain(settings).collect::<Vec<_>>(), &[cause]);
    };
    let (answers, apart) = ("cache.offload_prompt_only=false", "cluster.prefill_replicas=1");
    refuse(&[answers], "host_size");
    refuse(&[answers, apart, "cache.host_size=1GiB"], "only prefill");
    refuse(&[apart, "cluster.prefill.engine.override_generation_config.max_new_tokens=5"], "only prefill");
    refuse(&["engine.override_generation_config.max_new_tokens=0"], "max_new_tokens");
}

fn hybrid(model: &str) -> Folder {
    let engine = "engine: {kv_cache_memory_bytes: 30GiB}";
    Folder::with_scenario(&format!("model: {model}\ngpu: h200\n{engine}\n{TRAFFIC}"))
}

#[test]
fn a_plan_shows_its_cache_groups_and_what_fits_and_rejected_kernels_when_asked() {
    let folder = hybrid("openai/gpt-oss-120b");
    let text = folder.succeed(&["plan", "scenario.yaml", "--length", "1600,16000"]);
    // 54,612 usable blocks, of which a sequence uses 9 for its window and one for every 16 tokens.
    for part in ["sliding, window 128", "501 of 1,600 tokens; 54 of 16,000 tokens", "cache size: 775,960 tokens"] {
        assert!(text.contains(part), "{part} is missing from\n{text}");
    }
    assert!(
        !text.contains("Rejected") && folder.succeed(&["plan", "scenario.yaml", "--rejected"]).contains("Rejected")
    );
    folder.refuse(&["plan", "scenario.yaml", "--length", "200000"], &["`max_model_len` of 131072"]);
}

#[test]
fn the_hybrid_pools_settings_change_its_layout_and_show_only_when_set() {
    let layout = |folder: &Folder, setting: &str| {
        let plan = folder.json(&["plan", "scenario.yaml", "--set", setting]);
        json!([plan["memory"]["block_size"], plan["cache_groups"].as_array().unwrap().len()])
    };
    let (gpt_oss, qwen) = (hybrid("gpt-oss-20b"), hybrid("qwen3.5-27b"));
    assert_eq!(layout(&gpt_oss, "engine.disable_hybrid_kv_cache_manager=true"), json!([16, 1]));
    assert_eq!(layout(&qwen, "engine.block_size=32"), json!([832, 4]));
    assert_eq!(layout(&qwen, "engine.gdn_prefill_backend=triton"), json!([784, 4]));

    let run = |setting| qwen.json(&["run", "scenario.yaml", "--set", setting]);
    assert_eq!(run("engine.prefix_cache_retention_interval=0"), run("engine.gdn_prefill_backend=auto"));
    let engine = &run("engine.prefix_cache_retention_interval=1664")["deployment"]["engine"];
    assert_eq!([&engine["block_size"], &engine["prefix_cache_retention_interval"]], [832, 1664]);
    assert!(engine.get("gdn_prefill_backend").is_none());
}

#[test]
fn a_hybrid_pool_that_vllm_would_not_start_is_refused() {
    let cases = [
        ("qwen3.5-27b", "disable_hybrid_kv_cache_manager=true", "state layers"),
        ("qwen3.5-27b", "enable_chunked_prefill=false", "prefix caching of state layers"),
        ("qwen3.5-27b", "prefix_cache_retention_interval=1024", "set it to 1664"),
        ("qwen3.5-27b", "num_gpu_blocks_override=10", "too few for one request"),
        ("qwen3-8b", "prefix_cache_retention_interval=16", "sliding-window or state layers"),
        ("qwen3-8b", "disable_hybrid_kv_cache_manager=true", "no effect"),
        ("gpt-oss-20b", "gdn_prefill_backend=triton", "no effect"),
        ("deepseek-v3.2", "block_size=16", "a multiple of 64"),
    ];
    for (model, setting, problem) in cases {
        let folder = Folder::with_scenario(&format!("model: {model}\ngpu: h200\n{TRAFFIC}"));
        let width = format!("engine.tensor_parallel_size={}", if model.starts_with("deepseek") { 8 } else { 1 });
        let mut arguments = vec!["plan", "scenario.yaml", "--set", &width, "--set", "engine.max_model_len=4096"];
        let setting = format!("engine.{setting}");
        arguments.extend(["--set", &setting]);
        folder.refuse(&arguments, &[problem]);
    }
    // Three state groups peak at three blocks each, which leaves two of 832 tokens beside the null block.
    let (qwen, blocks) = (hybrid("qwen3.5-27b"), "engine.num_gpu_blocks_override=12");
    assert_eq!(qwen.json(&["run", "scenario.yaml", "--set", blocks])["deployment"]["engine"]["max_model_len"], 1664);
    qwen.refuse(
        &["plan", "scenario.yaml", "--set", blocks, "--set", "engine.max_model_len=1665"],
        &["only 1664 tokens"],
    );
}
