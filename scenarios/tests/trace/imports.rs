//! Manifests, scrapes and files of rates.

use serde_json::json;
use servesim_scenarios::import::manifest::Fleet;
use servesim_scenarios::import::metrics::Metrics;
use servesim_scenarios::trace::{Columns, read_rates};
use servesim_sim::Span;

use super::*;

pub const STATEFUL_SET: &str = r#"kind: Service
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: chat}
spec:
  replicas: 3
  template:
    spec:
      containers:
        - {name: proxy, image: nginx, args: [--model, other]}
        - name: server
          image: vllm/vllm-openai:v0.33.0
          args: [--model, $(MODEL), --tensor-parallel-size, 2, --port=$(PORT)]
          env: [{name: MODEL, value: acme/m}, {name: PORT, valueFrom: {}}]
"#;

pub const LEADER_WORKER_SET: &str = r#"apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
spec:
  replicas: 3
  leaderWorkerTemplate:
    size: 2
    workerTemplate: {spec: {containers: [{command: [vllm, serve, acme/m, --headless]}]}}
    leaderTemplate:
      spec:
        containers:
          - command: [/bin/bash, -exc]
            env: [{name: DRAFT, value: '{"method": "ngram", "num_speculative_tokens": 2}'}]
            args:
              - |
                # Don't start before Ray has.
                export NAME=acme/m
                echo starting vllm serve
                exec vllm serve "$NAME" \
                  --speculative-config "$DRAFT" -tp $(LWS_GROUP_SIZE)
                sleep 5
"#;

pub const COMPOSE: &str = r#"x-server: &server
  image: vllm/vllm-openai
  command: >
    --model ${MODEL:-acme/m}
    --tensor-parallel-size 2
services:
  first: {<<: *server, deploy: {replicas: 2}}
  second: *server
  router: {image: vllm/vllm-router, command: --policy random}
"#;

/// Two engines of one server, each after `requests` requests.
pub fn scrape(requests: u32) -> String {
    let engine = |number| {
        let (labels, half) = (format!(r#"engine="{number}",model_name="a \"b\", {{c}}""#), requests / 2);
        let lengths = |name: &str, mean: u32| {
            format!(
                "# TYPE vllm:request_{name}_tokens histogram\n\
                 vllm:request_{name}_tokens_bucket{{le=\"100.0\",{labels}}} {half}\n\
                 vllm:request_{name}_tokens_bucket{{le=\"+Inf\",{labels}}} {requests}\n\
                 vllm:request_{name}_tokens_count{{{labels}}} {requests}\n\
                 vllm:request_{name}_tokens_sum{{{labels}}} {}e+00\n",
                mean * requests
            )
        };
        format!(
            "{}{}vllm:prefix_cache_queries_total{{{labels}}} {requests}\nvllm:prefix_cache_hits_total{{{labels}}} 100\n\
             vllm:cache_config_info{{block_size=\"32\",cache_dtype=\"fp8\",engine=\"{number}\",num_gpu_blocks=\"900\"}} 1.0\n",
            lengths("prompt", 400),
            lengths("generation", 90),
        )
    };
    engine(0) + &engine(1)
}

pub const SGLANG: &str = r#"sglang:prompt_tokens_total{model_name="m"} 9000 1790000000000
sglang:generation_tokens_total{model_name="m"} 600
sglang:num_requests_total{model_name="m"} 30
sglang:cached_tokens_total{cache_source="device",model_name="m"} 2000
sglang:cached_tokens_total{cache_source="host",model_name="m"} 250
sglang:max_total_num_tokens{model_name="m",tp_rank="0"} 1600
sglang:max_total_num_tokens{model_name="m",tp_rank="1"} 1600
"#;

pub const RATES: &str = "\"Time\",\"chat\"\n2026-05-14 10:00:00,2.5\n2026-05-14 10:00:30,\n2026-05-14 10:01:00,1200\n";

pub fn metrics(scrapes: &[&[u8]], interval: Option<Span>) -> Result<Metrics> {
    let files: Vec<_> = scrapes.iter().map(|text| file(text)).collect();
    Metrics::load(&files.iter().map(|file| file.path().to_owned()).collect::<Vec<_>>(), interval)
}

pub fn rates(text: &[u8], series: &[&str]) -> Result<Vec<(Span, f64)>> {
    read_rates(file(text).path(), &series.iter().map(|name| name.to_string()).collect::<Vec<_>>(), &Columns::default())
}

#[track_caller]
fn says<T: std::fmt::Debug>(result: Result<T>, part: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(part) && message.contains("help: "), "{message}");
}

#[test]
fn every_kind_of_manifest_gives_the_command_and_its_replicas() {
    let list =
        json!({"kind": "List", "items": serde_saphyr::from_multiple::<serde_json::Value>(STATEFUL_SET).unwrap()});
    let (windows, pasted) = (COMPOSE.replace('\n', "\r\n"), STATEFUL_SET.replace(' ', "\u{a0}"));
    for text in [STATEFUL_SET, LEADER_WORKER_SET, COMPOSE, &list.to_string(), &windows, &pasted] {
        let Fleet { import, servers, .. } = Fleet::parse(text).unwrap();
        assert_eq!(
            (&*import.model, &import.engine["tensor_parallel_size"], servers),
            ("acme/m", &json!(2), Some(3)),
            "{text}"
        );
        assert!(!import.remarks().concat().contains("refuse"), "{:?}", import.remarks());
    }
    assert_eq!(Fleet::parse(LEADER_WORKER_SET).unwrap().import.nodes, Some(2));
    assert_eq!(Fleet::parse(&STATEFUL_SET.replace("--port=$(PORT)", "--nnodes, 3")).unwrap().servers, Some(1));
    let scaled = Fleet::parse(&STATEFUL_SET.replace("Service", "ScaledObject").replace("replicas: 3", "")).unwrap();
    assert_eq!((scaled.servers, scaled.not_modelled, scaled.remarks.len()), (Some(1), vec!["ScaledObject".into()], 2));
}

#[test]
fn a_manifest_may_start_sglang() {
    let command = LEADER_WORKER_SET
        .replace("exec vllm serve", "python3 -m sglang.launch_server --model")
        .replace(" -tp", " --tp");
    let (vllm, sglang) = (Fleet::parse(LEADER_WORKER_SET).unwrap(), Fleet::parse(&command).unwrap());
    assert_eq!(
        json!(sglang.import.engine),
        json!({"kind": "sglang", "tp_size": vllm.import.engine["tensor_parallel_size"]})
    );
    assert_eq!((sglang.servers, sglang.import.model), (vllm.servers, vllm.import.model));
}

#[test]
fn a_manifest_that_gives_no_one_server_is_refused() {
    says(Fleet::parse(&COMPOSE.replace("second: *server", "second: {<<: *server, command: other}")), "`first`");
    says(Fleet::parse(&STATEFUL_SET.replace("vllm/vllm-openai", "redis")), "no container");
    says(Fleet::parse(&STATEFUL_SET.replace("replicas: 3", "replicas: many")), "`replicas`");
    says(Fleet::parse("kind: Deployment\n{{- if .Values.on }}\nspec: ["), "helm template");
}

#[test]
fn a_scrape_gives_each_engines_pool_and_two_give_the_rate() {
    let (earlier, later) = (scrape(200), scrape(800));
    let one = metrics(&[earlier.as_bytes()], None).unwrap();
    assert_eq!(
        (one.model.as_deref(), one.replicas, one.hit_ratio, one.rate),
        (Some("a \"b\", {c}"), 2, Some(0.5), None)
    );
    assert_eq!(json!(one.engine), json!({"block_size": 32, "num_gpu_blocks_override": 450, "kv_cache_dtype": "fp8"}));
    assert_eq!((one.prompts.mean, one.answers.mean), (400.0, 90.0));

    let minute = Some(Span::from_seconds(60.0));
    let two = metrics(&[earlier.as_bytes(), later.as_bytes()], minute).unwrap();
    assert_eq!((two.rate, two.hit_ratio, two.engine), (Some(20.0), Some(0.0), one.engine));
    says(metrics(&[later.as_bytes(), earlier.as_bytes()], minute), "earlier scrape first");
    says(metrics(&[earlier.as_bytes(), later.as_bytes()], None), "--interval");
    says(metrics(&[earlier.as_bytes(), earlier.as_bytes()], minute), "no finished requests");
    says(metrics(&[earlier.repeat(2).as_bytes()], None), "twice");
    says(
        metrics(&[earlier.replace("engine=\"1\",model_name=\"a", "model_name=\"z").as_bytes()], None),
        "several models",
    );
    says(metrics(&[b"up 1"], None), "no metric");
}

#[test]
fn an_sglang_scrape_gives_its_traffic() {
    let later = SGLANG.replace(" 9000 1790000000000", " 18000 1790000010000").replace(" 30\n", " 60\n");
    let one = metrics(&[SGLANG.as_bytes()], None).unwrap();
    assert_eq!((one.prompts.mean, one.answers.mean, one.hit_ratio, one.replicas), (300.0, 20.0, Some(0.25), 1));
    assert_eq!(json!(one.engine), json!({"kind": "sglang", "max_total_tokens": 1600}));
    assert_eq!(metrics(&[SGLANG.as_bytes(), later.as_bytes()], None).unwrap().rate, Some(3.0));
}

#[test]
fn the_way_a_panel_is_exported_changes_no_rate() {
    let wanted = [(0.0, 2.5), (30.0, 2.5), (60.0, 1200.0)].map(|(seconds, rate)| (Span::from_seconds(seconds), rate));
    for text in [
        RATES.to_owned(),
        format!("\u{feff}sep=,\r\n{}", RATES.replace("2.5", "2.50 req/s").replace("1200", "1.20K req/s")),
        RATES.replace(',', ";").replace("2.5", "2,5"),
        "Traffic\n\nrate\tTIME\n72000 req/min\t1790000060000\n150 req/min\t1790000000000\n\t1790000030000\n".into(),
    ] {
        assert_eq!(rates(text.as_bytes(), &[]).unwrap(), wanted, "{text}");
    }
    let pods = b"Time,a,b,total\n1790000000,2,0.5,2.5\n1790000030,2.5,,2.5\n1790000060,,1200,1200\n";
    assert_eq!(rates(pods, &["a", "b"]).unwrap(), wanted);
    says(rates(pods, &[]), "several series");
    says(rates(pods, &["c"]), "`c`");
    says(rates(RATES.replace("2.5", "2.5 ms").as_bytes(), &[]), ":2:");
    says(rates(RATES.replace("01:00", "00:00").as_bytes(), &[]), "this time too");
    says(rates(b"Time,a\n0,1\n60,1", &[]), "file: FILE, time_unit");
}
