//! `servesim init`, alone and from a `vllm serve` command.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::Folder;

const SHORT: [&str; 2] = ["--set", "workloads.chat.requests=200"];

/// The deployment that the written scenario runs, and what `init` said.
pub fn imported(folder: &Folder, command: &str) -> (Value, String) {
    let done = folder.call(&["init", "s.yaml", "--force", "--from-vllm", command]);
    assert_eq!((done.status, done.stdout.as_str()), (Some(0), ""), "{}", done.stderr);
    let summary = folder.json(&[&["run", "s.yaml"], &SHORT[..]].concat());
    let warnings = summary["warnings"].as_array().unwrap();
    assert!(warnings.iter().all(|warning| warning["code"] == "not_modelled"), "{command}: {warnings:?}");
    (summary["deployment"].clone(), done.stderr)
}

/// The one deploy command for `settings`, and its notes.
pub fn deploy(folder: &Folder, settings: &str) -> (String, String) {
    let traffic = "workloads: {main: {concurrency: 1, requests: 2, input_tokens: 10, output_tokens: 2}}";
    folder.write("d.yaml", format!("{{{settings}, slo: {{ttft_p99: 1h}}, {traffic}}}"));
    let launch = &folder.json(&["size", "d.yaml"])["deploy"][0];
    (launch["command"].as_str().unwrap().to_owned(), launch["notes"].to_string())
}

#[test]
fn the_scenario_runs_compares_and_sizes_as_it_is() {
    let folder = Folder::new();
    folder.succeed(&["init", "new/s.yaml"]);
    assert!(folder.read("new/s.yaml").contains("servesim schema"));
    let summary = folder.json(&["run", "new/s.yaml"]);
    assert_eq!((&summary["warnings"], &summary["slo"]["met"]), (&json!([]), &json!(true)));
    let compared = folder.json(&[&["compare", "new/s.yaml"], &SHORT[..]].concat());
    assert_eq!(compared["variants"].as_array().unwrap().len(), 4);
    // A target that nothing meets keeps this short, and still has every combination resolved and run.
    let sized =
        folder.call(&[&["size", "new/s.yaml", "--max-replicas=1", "--set=slo.ttft_p99=1ms"], &SHORT[..]].concat());
    assert!(sized.stdout.contains("18 fleets from 18 combinations"), "{}{}", sized.stdout, sized.stderr);
}

#[test]
fn the_example_traffic_suits_a_small_gpu() {
    let folder = Folder::new();
    folder.succeed(&["init", "s.yaml", "--gpu", "RTX 4090"]);
    let summary = folder.json(&[&["run", "s.yaml"], &SHORT[..]].concat());
    assert_eq!((&summary["deployment"]["gpu"], &summary["warnings"]), (&json!("rtx-4090"), &json!([])));
    folder.refuse(&["init", "t.yaml", "--gpu", "h1000"], &["h1000", "h100-sxm"]);
    assert!(!folder.path("t.yaml").exists());
}

#[test]
fn a_file_is_replaced_only_by_force() {
    let folder = Folder::with_scenario("mine");
    folder.refuse(&["init", "scenario.yaml"], &["exists", "--force"]);
    folder.refuse(&["init", "scenario.yaml", "--force", "--from-vllm", "ls"], &["no vLLM or SGLang server"]);
    assert_eq!(folder.read("scenario.yaml"), "mine");
    folder.succeed(&["init", "scenario.yaml", "--force"]);
    assert!(folder.read("scenario.yaml").contains("workloads:"));
}

#[test]
fn flags_become_settings() {
    let command = "vllm serve meta-llama/Llama-3.1-8B-Instruct \\\n -tp 2 -dp=3 --max_model_len 2K \\\n \
        --max-num-batched-tokens=4k --max-num-seqs 8 --max-num-seqs 16 --no-async-scheduling --disable-prefix-caching \
        --gpu-memory-util 0.8 --scheduling-policy priority";
    let (deployment, said) = imported(&Folder::new(), command);
    let expected = json!({
        "tensor_parallel_size": 2, "max_model_len": 2048, "max_num_batched_tokens": 4000, "max_num_seqs": 16,
        "async_scheduling": false, "enable_prefix_caching": false, "gpu_memory_utilization": 0.8,
        "scheduling_policy": "priority",
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(deployment["engine"][key], *value, "{key}"));
    assert_eq!((&deployment["model"], &deployment["gpus"]), (&json!("llama-3.1-8b"), &json!(6)));
    assert_eq!(said.lines().count(), 1, "{said}");
}

#[test]
fn what_is_not_modelled_is_listed_and_no_secret_is_copied() {
    let folder = Folder::new();
    let command = "HF_TOKEN=secret VLLM_USE_DEEP_GEMM=1 vllm serve qwen3-8b --port 8000 --api-key secret secret \
        --hf-token -secret '--api-key secret' --enforce-eager -pp 2 -q bitsandbytes --max-num-sqs=secret \
        --kv-transfer-config '{\"password\": \"secret\"}'";
    let (_, said) = imported(&folder, command);
    let unwrapped = folder.read("s.yaml").replace("\n#  ", "");
    for text in [said, unwrapped] {
        let line = |start: &str| text.lines().find(|line| line.contains(start)).unwrap().split_once(": ").unwrap().1;
        assert_eq!(line("NOT MODELLED"), "--enforce-eager, -q bitsandbytes, --kv-transfer-config, VLLM_USE_DEEP_GEMM");
        assert_eq!(line("no effect"), "--port, --api-key, --hf-token, HF_TOKEN");
        assert_eq!(line("Unknown"), "--max-num-sqs (--max-num-seqs?)");
        assert!(!text.contains("secret"), "{text}");
    }
}

#[test]
fn the_command_overrides_its_config_file() {
    let folder = Folder::new();
    folder.write("c.yaml", "model: qwen3-8b\nmax-num-seqs: 8\ntensor_parallel_size: 2\nenable-prefix-caching: false\n");
    let (deployment, _) = imported(&folder, "vllm serve --max-num-seqs 4 --config c.yaml --max-model-len auto");
    let engine = &deployment["engine"];
    assert_eq!(
        json!([deployment["model"], engine["max_num_seqs"], deployment["gpus"], engine["enable_prefix_caching"]]),
        json!(["qwen3-8b", 4, 2, true])
    );
}

#[test]
fn false_in_a_config_file_counts_only_where_vllm_passes_it_on() {
    let folder = Folder::new();
    folder.write(
        "c.yaml",
        "enable-prefix-caching: false\nasync_scheduling: false\nno-scheduler-reserve-full-isl: true\n",
    );
    let switches = |command| {
        let (deployment, said) = imported(&folder, command);
        let keys = ["enable_prefix_caching", "async_scheduling", "scheduler_reserve_full_isl"];
        (keys.map(|key| deployment["engine"][key] == true), said)
    };
    let (served, said) = switches("vllm serve qwen3-8b --config c.yaml");
    assert_eq!(served, [true, true, false]);
    assert!(said.contains("Ignored by vLLM, and left out: `enable-prefix-caching: false`"), "{said}");
    let module = "python -m vllm.entrypoints.openai.api_server --model qwen3-8b --config c.yaml";
    assert_eq!(switches(module).0, [false, true, false]);
    let (joined, said) = switches("vllm serve qwen3-8b --config=c.yaml");
    assert!(joined == [true; 3] && said.contains("--config=FILE"), "{said}");
}

#[test]
fn the_model_may_follow_a_flag_and_the_pool_and_answers_may_be_capped() {
    let folder = Folder::new();
    let command = "vllm serve -q fp8_per_tensor --trust-remote-code qwen3-8b --kv-cache-memory=9G \
        --override-generation-config '{\"temperature\": 0.5, \"max_new_tokens\": 4000}'";
    let (deployment, said) = imported(&folder, command);
    let engine = &deployment["engine"];
    assert_eq!(json!([deployment["model"], engine["num_gpu_blocks"]]), json!(["qwen3-8b", 4096]));
    assert_eq!(engine["override_generation_config"], json!({"max_new_tokens": 4000}));
    assert!(!said.contains("refuse") && !said.contains("NOT MODELLED"), "{said}");
    let (deployment, _) = imported(&folder, &format!("{command} --override-generation-config.max_new_tokens 3K"));
    assert_eq!(deployment["engine"]["override_generation_config"]["max_new_tokens"], 3072);
}

#[test]
fn a_command_that_vllm_would_refuse_is_named_as_such() {
    let folder = Folder::new();
    folder.write("c.txt", "port: 1\n");
    let cases = [
        ("llama-3.1-8b", "--max-model-len auto"),
        ("-q awq qwen3-8b", "16-bit weights"),
        ("MODEL --dtype bf16", "no choice `bf16`"),
        ("MODEL --scheduling-policy shortest_prompt", "no choice"),
        ("MODEL --max-num-seqs 1k", "plain number"),
        ("MODEL --swap-space 4", "`--swap-space` is not a vLLM flag"),
        ("MODEL --trust-remote-code true", "a word that belongs to no flag"),
        ("MODEL --enforce-eager=1", "takes no value"),
        ("MODEL --port", "needs a value"),
        ("MODEL --model MODEL", "another word"),
        ("MODEL --gpu-memory-utilization 90", "between 0 and 1"),
        ("MODEL --override-generation-config short", "JSON object"),
        ("MODEL --enable-auto-tool-choice", "--tool-call-parser"),
        ("MODEL --config c.txt", ".yaml"),
        ("--served-model-name=x MODEL", "straight after"),
        ("qwen3-8b --block-size 8", "multiple of 16"),
        ("qwen3-8b -ep", "needs a model with experts"),
        ("qwen3-8b -tp 3", "attention heads"),
        ("qwen3-8b --max-model-len 1M", "the model's limit"),
        ("qwen3-8b --max-num-seqs 512 --max-num-batched-tokens 256", "512 sequences"),
    ];
    for (arguments, cause) in cases {
        let command = format!("vllm serve {arguments}");
        let done = folder.call(&["init", "s.yaml", "--force", "--gpu", "l4", "--from-vllm", &command]);
        let names_it = |line: &str| line.contains("vLLM") && line.contains("refuse") && line.contains(cause);
        assert!(done.status == Some(0) && done.stderr.lines().any(names_it), "{command}: {}", done.stderr);
    }
    let fitted = "vllm serve llama-3.1-8b --max-model-len auto --hf-token --port=1 -O2 --served-model-name a b $MORE";
    let done = folder.call(&["init", "s.yaml", "--force", "--gpu", "l4", "--from-vllm", fitted]);
    assert!(done.status == Some(0) && !done.stderr.contains("refuse"), "{}", done.stderr);
}

#[test]
fn what_is_not_modelled_stays_in_the_scenario_and_beside_the_deploy_command() {
    let folder = Folder::new();
    imported(&folder, "VLLM_X=1 vllm serve qwen3-30b-a3b -dp 2 --enforce-eager --swap-space 4 --port 1 $MORE");
    let text = folder.read("s.yaml");
    let items: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("  - ")).collect();
    let names = ["--enforce-eager", "a shell variable after --port", "VLLM_X", "--swap-space"];
    assert_eq!(items, names.map(|name| format!("\"{name}\"")));
    let (_, notes) = deploy(&folder, "model: qwen3-8b, gpu: h100, not_modelled: [--enforce-eager, VLLM_X]");
    assert!(notes.contains("Not modelled, and so not in this command: --enforce-eager, VLLM_X."), "{notes}");
}

#[test]
fn a_deploy_command_names_only_weights_that_vllm_can_load() {
    let folder = Folder::new();
    let (command, notes) = deploy(&folder, "model: qwen3-8b, gpu: h100, engine: {quantization: awq}");
    assert!(command.starts_with("vllm serve MODEL ") && !command.contains("--quantization"), "{command}");
    assert!(notes.contains("a checkpoint of qwen3-8b in awq"), "{notes}");
    let (command, _) =
        deploy(&folder, "model: deepseek-v3, gpu: h200, engine: {quantization: fp8, tensor_parallel_size: 8}");
    assert!(command.starts_with("vllm serve deepseek-ai/") && !command.contains("--quantization"), "{command}");
    let config = "{model_type: llama, num_hidden_layers: 2, hidden_size: 512, intermediate_size: 512, \
        num_attention_heads: 4, vocab_size: 1000}";
    folder.write("own.yaml", format!("{{format: 1, models: [{{name: ours, config: {config}}}]}}"));
    let (command, _) = deploy(&folder, "model: ours, gpu: h100, catalog: own.yaml");
    assert!(command.starts_with("vllm serve MODEL "), "{command}");
}

#[test]
fn a_deploy_command_pins_no_length_to_an_estimated_pool() {
    let folder = Folder::new();
    let (command, notes) = deploy(&folder, "model: llama-3.1-8b, gpu: l4");
    assert!(command.contains("--max-model-len auto") && notes.contains("The simulation had"), "{command} {notes}");
    assert!(!deploy(&folder, "model: llama-3.1-8b, gpu: h100").0.contains("--max-model-len"));
    let (command, notes) = deploy(&folder, "model: llama-3.1-8b, gpu: l4, engine: {max_model_len: 28000}");
    assert!(command.contains("--max-model-len 28000") && notes.contains("only just"), "{command} {notes}");
    let whole = "model: qwen3-8b, gpu: h100, engine: {enable_chunked_prefill: false, num_gpu_blocks_override: 100}";
    assert!(deploy(&folder, whole).0.contains("--max-num-batched-tokens 40960"));
}

#[test]
fn a_command_comes_from_standard_input() {
    let folder = Folder::new();
    folder.write("start.sh", "\u{feff}docker run --gpus all \\\r\n vllm/vllm-openai \\\r\n --model qwen3-8b -tp 4\r\n");
    let script = File::open(folder.path("start.sh")).unwrap();
    assert!(folder.command(&["init", "s.yaml", "--from-vllm", "-"]).stdin(script).output().unwrap().status.success());
    assert!(folder.read("s.yaml").contains("tensor_parallel_size: 4\n"));
}

#[test]
fn the_command_that_size_prints_gives_the_same_deployment_back() {
    let folder = Folder::with_scenario(
        "{model: qwen3-8b, gpu: h100-sxm, slo: {ttft_p99: 1h},
          cache: {host_size: 1536MiB, offload_prompt_only: false},
          engine: {tensor_parallel_size: 2, quantization: fp8, kv_cache_dtype: fp8_e4m3, dtype: float16, block_size: 32,
            num_gpu_blocks_override: 9000, gpu_memory_utilization: 0.85, max_model_len: 9000, watermark: 0.01,
            long_prefill_token_threshold: 512, scheduling_policy: priority, async_scheduling: false,
            scheduler_reserve_full_isl: false, enable_chunked_prefill: true, pipeline_parallel_size: 1,
            kv_cache_memory_bytes: 20GiB, override_generation_config: {max_new_tokens: 5000}},
          workloads: {main: {concurrency: 1, requests: 2, input_tokens: 10, output_tokens: 2}}}",
    );
    let sizing = folder.json(&["size", "scenario.yaml"]);
    let command = sizing["deploy"][0]["command"].as_str().unwrap();
    assert!(command.starts_with("vllm serve Qwen/Qwen3-8B "), "{command}");
    let (deployment, said) = imported(&folder, command);
    assert_eq!(deployment, sizing["summary"]["deployment"]);
    assert_eq!(said.lines().count(), 1, "every flag is one of vLLM's: {said}");
    assert!(folder.read("s.yaml").contains("host_size: 1.5GiB # per replica\n  offload_prompt_only: false\n"));
}

#[test]
fn a_model_outside_the_catalog_is_written_as_text_and_pointed_out() {
    let folder = Folder::new();
    let done = folder.call(&["init", "s.yaml", "--from-vllm", "vllm serve 'acme/x: {y} #z'"]);
    assert!(done.stderr.contains("needs a change") && done.stderr.contains("config.json"), "{}", done.stderr);
    folder.refuse(&["run", "s.yaml"], &["`acme/x: {y} #z`"]);
}

#[test]
fn a_command_that_cannot_be_read_writes_nothing() {
    let folder = Folder::new();
    let cases = [
        ("vllm serve --port 1", "names no model"),
        ("vllm serve 'm", "never closed"),
        ("vllm serve m -tp $GPUS", "shell variable"),
        ("vllm serve m --max-model-len 1.5K", "whole number"),
        ("vllm serve m --enable-prefix-caching false", "takes no value"),
        ("vllm serve m --config none.yaml", "none.yaml"),
        ("vllm serve a & vllm serve b", "several"),
    ];
    for (command, cause) in cases {
        folder.refuse(&["init", "s.yaml", "--from-vllm", command], &[cause]);
    }
    assert!(!folder.path("s.yaml").exists());
}

#[test]
fn force_does_not_replace_the_commands_own_config_file() {
    let folder = Folder::new();
    folder.write("server.yaml", "max-num-seqs: 8\n");
    let command = "vllm serve llama-3.1-8b --config server.yaml";
    folder.refuse(&["init", "server.yaml", "--force", "--from-vllm", command], &["replace an input"]);
    assert_eq!(folder.read("server.yaml"), "max-num-seqs: 8\n");
}

const LOG: &str = "timestamp_s,input_tokens,output_tokens\n0,100,5\n1,50,5\n";

#[test]
fn a_trace_is_found_from_the_scenarios_folder_whatever_its_name() {
    let folder = Folder::new();
    let absolute = folder.path("whole.csv").display().to_string();
    let cases = [
        ("s.yaml", "null"),
        ("s.yaml", "1e3"),
        ("new/deep/s.yaml", "logs/a: {b}, #c 'd' \"é\" \\\n\u{7f}\u{85}\u{2028}.csv"),
        ("logs/s.yaml", absolute.as_str()),
    ];
    for (scenario, trace) in cases {
        folder.write(trace, LOG);
        folder.succeed(&["init", scenario, "--force", "--trace", trace, "--from-vllm", "vllm serve Qwen/Qwen3-8B"]);
        let summary = folder.json(&["run", scenario]);
        assert_eq!((&summary["tokens"]["input"], &summary["deployment"]["model"]), (&json!(150), &json!("qwen3-8b")));
    }
    assert!(folder.read("new/deep/s.yaml").contains("trace: \"../../logs/a"));
    assert!(folder.read("logs/s.yaml").contains(&absolute));
    folder.succeed(&["compare", "s.yaml"]);
}

#[test]
fn a_trace_keeps_its_reading_options_and_gets_a_rate_if_it_has_no_times() {
    let folder = Folder::new();
    folder.write("log.csv", "a,b,team\n100,5,7\n30,5,8\n50,5,7\n");
    folder.succeed(&[
        "init",
        "s.yaml",
        "--trace=log.csv",
        "--columns=input_tokens=a,output_tokens=b",
        "--where=team=7",
    ]);
    assert!(folder.read("s.yaml").contains("AN EXAMPLE"));
    assert_eq!(folder.json(&["run", "s.yaml"])["tokens"]["input"], 150);
    folder.refuse(&["init", "t.yaml", "--where=team=7"], &["--trace"]);
}

#[test]
fn a_trace_that_cannot_be_read_writes_nothing() {
    let folder = Folder::new();
    folder.write("bad.csv", format!("{LOG}2,many,5\n"));
    folder.write("failed.csv", "timestamp_s,input_tokens,output_tokens\n0,100,0\n");
    for (trace, words) in [("missing.csv", "missing.csv"), ("bad.csv", "bad.csv:4"), ("failed.csv", "no request")] {
        folder.refuse(&["init", "new/s.yaml", "--trace", trace], &[words]);
        assert!(!folder.path("new").exists());
    }
    folder.write("log.csv", LOG);
    folder.refuse(&["init", "log.csv", "--force", "--trace", "log.csv"], &["replace an input"]);
    assert_eq!(folder.read("log.csv"), LOG);
}
