//! Speculation and parallel layouts, from a command to a scenario and back.

use serde_json::json;

use crate::init::{deploy, imported};
use crate::support::Folder;

const TRAFFIC: &str = "workloads: {main: {concurrency: 2, requests: 4, input_tokens: 100, output_tokens: 8}}";
const MTP: &str = "speculative_config: {method: mtp, num_speculative_tokens: 3, synthetic_acceptance_length: 2.5}";

fn scenario(model: &str, gpu: &str, engine: &str) -> Folder {
    Folder::with_scenario(&format!("model: {model}\ngpu: {gpu}\nengine: {{{engine}}}\n{TRAFFIC}"))
}

#[test]
fn a_replica_on_two_nodes_with_mtp_goes_into_a_command_and_comes_back() {
    let folder = Folder::new();
    let engine = format!("data_parallel_size: 16, enable_expert_parallel: true, max_num_batched_tokens: 2048, {MTP}");
    let settings = format!("model: deepseek-v3.2, gpu: h100, cache: {{host_size: 64GiB}}, engine: {{{engine}}}");
    let (command, notes) = deploy(&folder, &settings);
    for part in ["--data-parallel-size 16", "--enable-expert-parallel", "--nnodes 2", "--kv-offloading-size 4.0"] {
        assert!(command.contains(part), "{command}");
    }
    assert!(!command.contains("synthetic") && notes.contains("length of 2.5") && notes.contains("--headless"));

    let (deployment, said) = imported(&folder, &command);
    assert!(said.contains("`synthetic_acceptance_length: 2.5` is A GUESS") && !said.contains("NOT MODELLED"), "{said}");
    assert_eq!(deployment, folder.json(&["run", "d.yaml"])["deployment"]);
    assert_eq!((&deployment["gpus"], &deployment["nodes"]), (&json!(16), &json!(2)));
    assert_eq!(deployment["speculation"]["acceptance_rates"], json!([1.0, 0.5, 0.0]));
    let page = folder.succeed(&["run", "d.yaml"]);
    assert!(
        page.contains("16 × h100-sxm (DP 16, EP, on 2 nodes)") && page.contains("mtp with 3 draft tokens"),
        "{page}"
    );
}

#[test]
fn speculation_is_read_in_vllms_spellings() {
    let folder = Folder::new();
    let read = |flags: &str| {
        let (deployment, said) = imported(&folder, &format!("vllm serve qwen3.5-27b {flags}"));
        (deployment["engine"]["speculative_config"].clone(), said)
    };
    let (config, said) = read("-sc.method qwen3_next_mtp -sc.moe_backend triton");
    assert_eq!(config, json!({"method": "mtp", "num_speculative_tokens": 1, "synthetic_acceptance_length": 1.7}));
    assert!(said.contains("may change performance: --speculative-config.moe_backend"), "{said}");
    let (config, _) = read("--spec-model acme/Qwen-Eagle3 --spec-tokens 2");
    assert_eq!((&config["method"], &config["model"]), (&json!("eagle3"), &json!("acme/Qwen-Eagle3")));
    let (config, said) = read(r#"-sc '{"method": "dflash", "model": "acme/d", "num_speculative_tokens": 8}'"#);
    assert!(config.is_null() && said.contains("with the method dflash"), "{said}");
}

#[test]
fn init_drops_the_flags_that_a_model_has_no_use_for() {
    let folder = Folder::new();
    let command = "vllm serve qwen3-8b --disable-hybrid-kv-cache-manager --gdn-prefill-backend triton -asc 4";
    let (_, said) = imported(&folder, command);
    for part in ["manager is left out", "backend is left out", "may change performance: --api-server-count"] {
        assert!(said.contains(part), "{said}");
    }
    let (deployment, _) =
        imported(&folder, "vllm serve qwen3.5-27b --language-model-only --gdn-prefill-backend triton");
    assert_eq!(deployment["engine"]["gdn_prefill_backend"], "triton");
    let towers = |only: &str| folder.json(&["plan", "s.yaml", "--set", only])["memory"]["tower_bytes"].as_u64();
    assert_eq!(towers("engine.language_model_only=true"), None);
    assert!(towers("engine.language_model_only=false") > Some(800 << 20));
}

#[test]
fn a_model_that_does_not_fit_is_told_the_smallest_layout_that_does() {
    let cases = [
        ("llama-3.1-70b", "l40s", "", "set `engine.tensor_parallel_size: 4`,"),
        ("deepseek-v3", "h100", "tensor_parallel_size: 8", "set `engine.pipeline_parallel_size: 2`,"),
        (
            "deepseek-v3",
            "h200",
            "data_parallel_size: 2, enable_expert_parallel: true",
            "set `engine.data_parallel_size: 8`,",
        ),
        ("llama-3.1-8b", "l4", "max_model_len: 131072", "or set `engine.tensor_parallel_size: 2`"),
    ];
    for (model, gpu, engine, remedy) in cases {
        scenario(model, gpu, engine).refuse(&["run", "scenario.yaml"], &[remedy]);
    }
}

#[test]
fn what_vllm_refuses_or_is_not_modelled_is_refused_by_name() {
    let cases = [
        ("speculative_config.synthetic_acceptance_length=null", "how often drafts are accepted"),
        ("speculative_config.synthetic_acceptance_length=4.5", "from 1 to 4"),
        ("speculative_config.synthetic_acceptance_rates=[1, 1, 1]", "together with"),
        ("speculative_config.num_speculative_tokens=16", "as many drafts as a block"),
        ("speculative_config.method=dflash", "dflash"),
        ("speculative_config.model=acme/x", "no effect with the method mtp"),
        ("long_prefill_token_threshold=3", "not modelled"),
        ("async_scheduling=false", "in a pipeline"),
        ("api_server_count=2", "without data parallelism"),
        ("dp_sync_interval=4", "no effect"),
        ("prefill_schedule_interval=2", "modelled only"),
    ];
    let folder = scenario("glm-4.7-flash", "h100", &format!("pipeline_parallel_size: 2, {MTP}"));
    for (setting, problem) in cases {
        folder.refuse(&["run", "scenario.yaml", "--set", &format!("engine.{setting}")], &[problem]);
    }
}

#[test]
fn a_saved_plan_has_its_layout_and_needs_its_acceptance() {
    let folder = scenario("glm-4.7-flash", "h100", &format!("pipeline_parallel_size: 2, data_parallel_size: 2, {MTP}"));
    let page = folder.succeed(&["plan", "scenario.yaml", "--out", "p.plan"]);
    for part in
        ["4 × h100-sxm (DP 2, PP 2)", "3 draft tokens by mtp", "Each rank's KV cache", "expert_exchange", "in stage 1"]
    {
        assert!(page.contains(part), "{part} is missing from\n{page}");
    }
    folder.write("saved.yaml", format!("plan: p.plan\nengine: {{{MTP}}}\n{TRAFFIC}"));
    assert_eq!(folder.json(&["run", "saved.yaml"]), folder.json(&["run", "scenario.yaml"]));
    folder.refuse(&["run", "saved.yaml", "--set", "engine.speculative_config=null"], &["compiled for speculative"]);
    folder.refuse(&["run", "saved.yaml", "--set", "engine.data_parallel_size=4"], &["saved plan"]);
}

#[test]
fn an_automatic_search_finds_a_layout_and_keeps_to_the_users_lists() {
    let folder = Folder::with_scenario(
        "{model: llama-3.1-70b, gpu: h100, slo: {ttft_p99: 2s, itl_p99: 40ms}, search: auto,
          workloads: {main: {rate: 1, requests: 100, input_tokens: 1000, output_tokens: 20}}}",
    );
    let size = |search: &str| folder.json(&["size", "scenario.yaml", "--seeds=1", "--max-replicas=4", "--set", search]);
    let by_hand = size("search={engine.tensor_parallel_size: [2, 4, 8]}");
    let automatic = size("search=auto");
    assert!(automatic["best"]["gpus"].as_u64().unwrap() <= by_hand["best"]["gpus"].as_u64().unwrap());
    let tried = automatic["tried"].to_string();
    assert!(["max_num_batched_tokens", "prefill_replicas", "dynamo_kv"].iter().all(|key| tried.contains(key)));

    let listed = size("search={auto: true, engine.tensor_parallel_size: [8]}");
    let widths = listed["tried"].as_array().unwrap().iter().map(|own| &own["settings"]["engine.tensor_parallel_size"]);
    assert!(widths.into_iter().all(|width| width == 8));
    folder.refuse(&["sweep", "scenario.yaml", "--out", "out"], &["only `size`"]);
}
