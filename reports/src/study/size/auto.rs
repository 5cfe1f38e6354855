//! `search: auto`: chooses the combinations to try, a round at a time, each round based on the earlier ones.
//!
//! It tries layouts and token budgets, then prefill replicas, then routing. It changes nothing that alters the answers
//! or depends on facts that only the user knows, such as the GPU, quantization or speculation.

use serde_json::{Value, json};
use servesim_scenarios::spec::{Spec, layout_flags};
use servesim_scenarios::{Axis, Document, Scenario};
use servesim_sim::Result;
use servesim_sim::plan::Parallelism;

use super::fleets::FleetSearch;
use super::space::{Candidate, Candidates};
use super::tester::Tester;
use super::trial::{REPLICAS, Trial};
use crate::study::grid::{self, Settings};

const LAYOUT: [&str; 10] = [
    "engine.tensor_parallel_size",
    "engine.data_parallel_size",
    "engine.pipeline_parallel_size",
    "engine.enable_expert_parallel",
    "engine.tp_size",
    "engine.dp_size",
    "engine.enable_dp_attention",
    "engine.attn_dp_size",
    "engine.pp_size",
    "engine.ep_size",
];
const PREFILL: &str = "cluster.prefill_replicas";
const ROUTING: &str = "cluster.routing";

/// The token budgets to try, in addition to the scenario's own.
const BUDGETS: [u32; 3] = [512, 2048, 8192];
const ROUTINGS: [&str; 4] = ["round_robin", "least_loaded", "vllm_cache_aware", "dynamo_kv"];
/// Layouts are tried up to twice the GPUs of the smallest one that fits, or up to this many GPUs if that is more.
const USUAL_NODE: u32 = 8;
/// For each of the user's combinations, this many of the smallest layouts are tried with prefill replicas.
const DISAGGREGATED_LAYOUTS: usize = 3;
/// The most prefill replicas to try if no fleet without them meets the SLO.
const MOST_PREFILL_REPLICAS: u32 = 64;
/// The most numbers of prefill replicas to try on each side of a good one.
const NEIGHBOURS: u32 = 4;

pub struct Auto {
    maker: Candidates,
    /// The keys that the user lists in `search`. The automatic search does not set them.
    listed: Vec<String>,
}

impl Auto {
    pub fn new(maker: Candidates, axes: &[Axis]) -> Self {
        Self { maker, listed: axes.iter().map(|axis| axis.key.trim().to_lowercase().replace('-', "_")).collect() }
    }

    /// The first round's candidates for one of the user's combinations. If none can run, returns that combination's own
    /// error.
    pub fn first(&self, own: &Settings) -> Result<Vec<Candidate>> {
        let document = grid::apply(own, &self.maker.base)?;
        let spec = document.spec()?;
        let is_disaggregated = spec.cluster.prefill_replicas.is_some_and(|count| count > 0) && self.may_set(PREFILL);
        let together = if is_disaggregated { with(own, PREFILL, 0) } else { own.clone() };
        // A KV pool of a given size is valid for only one layout.
        let is_pinned = spec.engine.num_gpu_blocks_override.is_some()
            || spec.engine.kv_cache_memory_bytes.is_some()
            || spec.engine.max_total_tokens.is_some();
        let is_free = !is_pinned && LAYOUT.iter().all(|key| self.may_set(key));
        let layouts = if is_free { Scenario::usual_layouts(&document)? } else { Vec::new() };

        let mut found: Vec<Candidate> = Vec::new();
        for layout in layouts {
            if found.first().is_some_and(|first| layout.gpus() > USUAL_NODE.max(2 * first.scenario.serve.engine.gpus)) {
                break;
            }
            found.extend(self.guess(&laid_out(&together, layout, &spec)));
        }
        match self.maker.of(own) {
            Ok(written) if is_disaggregated || found.iter().all(|other| layout_of(other) != layout_of(&written)) => {
                found.extend(self.maker.of(&together).ok().filter(|_| is_disaggregated && found.is_empty()));
                found.push(written);
            }
            Err(error) if found.is_empty() => return Err(error),
            _ => {}
        }
        let budgets = |candidate: &Candidate| {
            let (key, own) = budget_of(candidate);
            let others = BUDGETS.into_iter().filter(|budget| *budget != own && self.may_set(&key));
            others.map(|budget| with(&candidate.settings, &key, budget)).collect::<Vec<_>>()
        };
        let others = self.runnable(found.iter().flat_map(budgets));
        Ok(found.into_iter().chain(others).collect())
    }

    /// Runs the later rounds, once `fleets` has ended the first.
    pub fn run_later_rounds(&self, fleets: &mut FleetSearch, tester: &Tester) -> Result<()> {
        let rounds = [Self::disaggregated, Self::nearby, Self::routed];
        for round in rounds {
            let mut new: Vec<Settings> = Vec::new();
            for settings in round(self, fleets) {
                if !new.contains(&settings) && fleets.candidates().all(|known| known.settings != settings) {
                    new.push(settings);
                }
            }
            fleets.add(self.runnable(new.into_iter()));
            tester.drive(fleets)?;
        }
        Ok(())
    }

    /// 1, 2, 3, 4, 6, 8, 12 and so on prefill replicas, while they alone have fewer GPUs than the best fleet.
    fn disaggregated(&self, fleets: &FleetSearch) -> Vec<Settings> {
        let users = |candidate: &Candidate| -> Vec<_> {
            candidate
                .settings
                .iter()
                .filter(|(key, _)| !LAYOUT.contains(&key.as_str()))
                .map(|(_, own)| own.clone())
                .collect()
        };
        let is_plain = |candidate: &&Candidate| {
            let (key, _) = budget_of(candidate);
            let has_own_budget = self.may_set(&key) && candidate.settings.contains_key(&key);
            self.may_set(PREFILL) && candidate.scenario.prefill.is_none() && !has_own_budget
        };
        let plain: Vec<&Candidate> = fleets.candidates().filter(is_plain).collect();
        let is_small = |at: &usize| {
            plain[..*at].iter().filter(|own| users(own) == users(plain[*at])).count() < DISAGGREGATED_LAYOUTS
        };
        let counts = |candidate: &Candidate| {
            let most = fleets.best().map_or(MOST_PREFILL_REPLICAS, |best| candidate.affordable(best.cost()) as u32);
            let coarse =
                (1..most.min(self.maker.max_replicas + 1)).filter(|count| count >> count.trailing_zeros() <= 3);
            coarse.map(|count| with(&candidate.settings, PREFILL, count)).collect::<Vec<_>>()
        };
        (0..plain.len()).filter(is_small).flat_map(|at| counts(plain[at])).collect()
    }

    /// The numbers of prefill replicas that the coarse round skipped, around the two best disaggregated fleets.
    fn nearby(&self, fleets: &FleetSearch) -> Vec<Settings> {
        let count =
            |trial: &Trial| trial.choice.get(PREFILL)?.as_u64().map(|count| count as u32).filter(|own| *own > 0);
        let best = fleets.ranking().into_iter().filter_map(|trial| Some((combination(trial), count(trial)?)));
        let around = |(settings, count): (Settings, u32)| {
            let (reach, most) = (count.div_ceil(3), self.maker.max_replicas);
            let near = (count - reach..=most.min(count + reach)).step_by(reach.div_ceil(NEIGHBOURS) as usize);
            near.filter(|near| *near > 0).map(move |near| with(&settings, PREFILL, near))
        };
        best.filter(|_| self.may_set(PREFILL)).take(2).flat_map(around).collect()
    }

    /// The other routing policies on the best fleet, or on the smallest layout if no fleet meets the SLO.
    fn routed(&self, fleets: &FleetSearch) -> Vec<Settings> {
        let first = || fleets.candidates().next().map(|first| first.settings.clone());
        let Some(settings) = fleets.best().map(combination).or_else(first) else { return Vec::new() };
        let own = own_value(&self.maker.base, ROUTING).expect("the routing has a default");
        let others = ROUTINGS.into_iter().filter(|name| own != *name && self.may_set(ROUTING));
        others.map(|name| with(&settings, ROUTING, name)).collect()
    }

    /// Whether the user lists neither this key, nor a section around it, nor a key within it.
    fn may_set(&self, key: &str) -> bool {
        let within = |inner: &str, outer: &str| format!("{inner}.").starts_with(&format!("{outer}."));
        !self.listed.iter().any(|listed| within(key, listed) || within(listed, key))
    }

    /// Drops the settings that cannot run. The user did not ask for them, so they are not reported as skipped.
    fn runnable(&self, all: impl Iterator<Item = Settings>) -> Vec<Candidate> {
        all.filter_map(|settings| self.guess(&settings)).collect()
    }

    fn guess(&self, settings: &Settings) -> Option<Candidate> {
        Some(Candidate { is_a_guess: true, ..self.maker.of(settings).ok()? })
    }
}

fn with(settings: &Settings, key: &str, value: impl Into<Value>) -> Settings {
    settings.clone().into_iter().chain([(key.to_owned(), value.into())]).collect()
}

fn combination(trial: &Trial) -> Settings {
    trial.choice.clone().into_iter().filter(|(key, _)| key != REPLICAS).collect()
}

fn budget_of(candidate: &Candidate) -> (String, u32) {
    let (flag, budget) = candidate.scenario.serve.settings.budget_flag();
    (format!("engine.{flag}"), budget)
}

fn layout_of(candidate: &Candidate) -> Parallelism {
    candidate.scenario.serve.settings.parallelism()
}

/// Adds a layout to `settings`: the tensor-parallel size, and each other key whose value differs from the scenario's.
fn laid_out(settings: &Settings, layout: Parallelism, spec: &Spec) -> Settings {
    let (flags, written) = (layout_flags(layout, spec.engine.kind()), json!(spec.engine));
    let unset = layout_flags(Parallelism::default(), spec.engine.kind());
    let is_given = |key: &str| !written[key].is_null();
    // SGLang has several keys for a layout. The others are cleared, so that they cannot contradict this one.
    let others = LAYOUT
        .map(|key| &key["engine.".len()..])
        .into_iter()
        .filter(|key| is_given(key) && flags.iter().all(|(own, _)| own != key));
    let cleared: Vec<_> = others.map(|key| (key, Value::Null)).collect();
    let changed = flags.into_iter().zip(unset).enumerate().filter(|(place, ((key, value), (_, usual)))| {
        *place == 0 || value != if is_given(key) { &written[*key] } else { usual }
    });
    let all = changed.map(|(_, (flag, _))| flag).chain(cleared);
    all.fold(settings.clone(), |settings, (key, value)| with(&settings, &format!("engine.{key}"), value))
}

/// What the scenario states for a key. A scenario that names no router has the default one.
pub(super) fn own_value(base: &Document, key: &str) -> Option<serde_json::Value> {
    base.get(key).or_else(|| (key == ROUTING).then(|| json!(ROUTINGS[0])))
}
