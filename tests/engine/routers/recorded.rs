//! The recordings in tests/gateways.

use std::path::Path;

use serde_json::{Value, json};
use servesim::routing::{Announced, DynamoConfig, DynamoKv, FleetView, Load, Prompt, ReplicaId, RequestView, Routing};
use servesim_actors::protocol::content::{Content, ContentBuilder};
use servesim_scenarios::spec::DynamoSpec;
use servesim_sim::{SimTime, Stream};

use super::plain::overlap;
use super::{fleet, ids, number, picks, sent};
use crate::support::assert_same;

/// The `cluster` and the rows of each recording whose name starts with `router`.
fn recordings(router: &str) -> Vec<(String, Value, Vec<Value>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gateways/cases");
    let names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let read = |name: String| {
        let text = |file| std::fs::read_to_string(folder.join(&name).join(file)).unwrap();
        let case: Value = serde_json::from_str(&text("case.json")).unwrap();
        let rows = text("requests.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        (name, case["cluster"].clone(), rows)
    };
    names.filter(|name| name.starts_with(router)).map(read).collect()
}

#[test]
fn cache_aware_picks_as_sglangs_gateway_and_vllm_router_do() {
    let mut decisions = 0;
    for (name, cluster, log) in ["sglang", "vllm"].into_iter().flat_map(recordings) {
        let request = |row: &Value| {
            let [at, prompt, output] = ["timestamp", "input_length", "output_length"].map(|key| number(row, key));
            sent(at as u64, prompt as u32, output as u32, ids(row))
        };
        let (rows, replicas) = (log.iter().map(request).collect::<Vec<_>>(), number(&cluster, "replicas") as u32);
        let roomy = json!({"engine.num_gpu_blocks_override": 200_000});
        let real: Vec<_> = log.iter().map(|row| number(row, "replica") as usize).collect();
        assert_same(&name, &picks(&fleet(cluster["routing"].clone(), replicas, roomy, &rows)), &real);
        decisions += real.len();
    }
    assert_eq!(decisions, 950);
}

/// What Dynamo's router knew at one decision of a recording. Its mock engines evict nothing.
struct Replayed<'a> {
    replicas: Vec<ReplicaId>,
    /// The recording, up to and including this request.
    log: &'a [Value],
    content: Content,
}

impl Replayed<'_> {
    fn row(&self) -> &Value {
        self.log.last().unwrap()
    }

    fn earlier(&self, replica: ReplicaId) -> Vec<&Value> {
        self.log[..self.log.len() - 1].iter().filter(|row| row["replica"] == replica.0).collect()
    }
}

impl FleetView for Replayed<'_> {
    fn replicas(&self) -> &[ReplicaId] {
        &self.replicas
    }

    fn request(&self) -> u64 {
        self.log.len() as u64 - 1
    }

    fn prompt(&self) -> Prompt<'_> {
        Prompt::new(&self.content, number(self.row(), "input_length") as u32)
    }

    fn unfinished(&self, replica: ReplicaId) -> u32 {
        let now = number(self.row(), "timestamp");
        self.earlier(replica).iter().filter(|row| number(row, "finish_ms") > now).count() as u32
    }

    fn announced(&mut self, replica: ReplicaId) -> Announced {
        Announced { gpu: 16 * overlap(self.row(), &self.earlier(replica)) as u32, host: 0 }
    }

    fn load(&self, _: ReplicaId) -> Load {
        unreachable!("Dynamo reads nothing else")
    }

    fn least_loaded(&self) -> ReplicaId {
        unreachable!()
    }

    fn kv_use(&mut self, _: ReplicaId) -> f64 {
        unreachable!()
    }

    fn cached_tokens(&mut self, _: ReplicaId) -> u32 {
        unreachable!()
    }
}

/// Ties are drawn, so the policy is made to follow the recording: it picks freely, is told that this ended, and is then
/// offered only the real router's replica.
#[test]
fn dynamo_finds_the_real_routers_cost_and_no_lower_one() {
    let mut decisions = 0;
    for (name, cluster, log) in recordings("dynamo") {
        let spec: DynamoSpec = serde_json::from_value(cluster["routing"]["dynamo_kv"].clone()).unwrap();
        let config = DynamoConfig {
            block_size: 16,
            prefills: true,
            decodes: true,
            overlap_score_credit: spec.overlap_score_credit,
            host_cache_hit_weight: spec.host_cache_hit_weight,
            prefill_load_scale: spec.prefill_load_scale,
            decode_active_request_weight: spec.decode_active_request_weight,
            temperature: spec.router_temperature,
        };
        let (mut router, mut before) = (DynamoKv::new(config, Stream::new(1, "ties")), 0.0);
        let replica_of = |row: &Value| ReplicaId(number(row, "replica") as u16);
        for (position, row) in log.iter().enumerate() {
            let now = number(row, "timestamp");
            for (request, earlier) in (0..).zip(&log[..position]) {
                let has_come = |key| before < number(earlier, key) && number(earlier, key) <= now;
                if has_come("first_token_ms") {
                    router.on_first_token(SimTime::ZERO, request, replica_of(earlier));
                }
                if has_come("finish_ms") {
                    router.on_end(SimTime::ZERO, request, replica_of(earlier));
                }
            }
            let mut content = ContentBuilder::new(16);
            ids(row).into_iter().for_each(|id| content.push(id, 16));
            let replicas = (0..number(&cluster, "replicas") as u16).map(ReplicaId).collect();
            let mut view = Replayed { replicas, log: &log[..=position], content: content.finish(0, 0) };
            let request = RequestView { prompt_tokens: number(row, "input_length") as u32, ..RequestView::default() };

            let own = router.pick(&request, &mut view);
            let costs = [own, replica_of(row)].map(|replica| router.costs()[replica.index()]);
            assert_eq!(costs, [number(row, "cost"); 2], "{name}, request {position}");
            router.on_end(SimTime::ZERO, position as u64, own);
            view.replicas = vec![replica_of(row)];
            router.pick(&request, &mut view);
            (before, decisions) = (now, decisions + 1);
        }
    }
    assert_eq!(decisions, 300);
}
