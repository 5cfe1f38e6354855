//! A scenario with every setting checked, every default filled in and its plans compiled. Traces are read later.

mod autoscale;
mod check;
mod cluster;
pub(crate) mod events;
mod kv_layout;
mod lasting;
mod planning;
mod pool;
mod routing;
mod sglang;
pub(crate) mod slo;
mod speculation;
mod tiers;
mod vllm;
mod workload;

use std::path::PathBuf;
use std::sync::Arc;

use check::{maybe_within, require, unused, within};
pub use events::{Outage, Target};
pub use pool::Pool;
use pool::{PREFILL, PoolSpec, SERVE};
use serde_json::json;
use servesim_actors::engine::{Engine, Role};
use servesim_actors::fabric::Link;
use servesim_actors::fleet::{Factory, FleetConfig, PoolConfig};
use servesim_actors::policy::routing::Routing;
use servesim_actors::protocol::{Bands, PoolId};
use servesim_actors::speculation::Speculation;
use servesim_sim::plan::{Catalog, EngineKind, Parallelism};
use servesim_sim::{Bandwidth, Error, Fingerprint, Result, SimTime, Span};
pub use workload::Workload;

use crate::Document;
use crate::spec::{EventSpec, FORMAT, RoutingName, Slo, Spec};

/// 400 Gb/s: one InfiniBand NDR adapter for each GPU.
const KV_LINK: Bandwidth = Bandwidth(50e9);

#[derive(Clone)]
pub struct Scenario {
    pub document: Document,
    pub spec: Spec,
    pub seed: u64,
    /// The replicas that decode.
    pub serve: Pool,
    pub prefill: Option<Pool>,
    pub workloads: Vec<Workload>,
    /// The parts of the traffic that are measured apart.
    pub bands: Bands,
    pub(crate) control: cluster::Control,
    /// The name of the caller's own routing policy.
    own_routing: Option<String>,
    /// The model's config.json, where it came from the Hugging Face cache.
    pub cached_model: Option<PathBuf>,
}

impl Scenario {
    /// The most replicas of each pool.
    pub const MOST_REPLICAS: u32 = cluster::MOST_REPLICAS;

    pub(crate) fn resolve(document: &Document) -> Result<Self> {
        let version = document.get("format").and_then(|format| format.as_u64()).unwrap_or(FORMAT.into());
        let problem = format!("the scenario has format {version}, and this servesim reads {FORMAT}");
        require(
            version == u64::from(FORMAT),
            "format",
            problem,
            "use the version of servesim that the scenario was written for",
        )?;
        let (mut spec, folder) = (document.spec()?, document.folder());
        check_across_sections(&spec)?;
        let bands = slo::resolve(&spec)?;
        events::renumber(&mut spec, document.event_fleet())?;

        let workloads =
            spec.workloads.iter().map(|(name, workload)| Workload::resolve(name, workload, spec.warmup, folder));
        let mut workloads = workloads.collect::<Result<Vec<_>>>()?;
        lasting::mark(&mut workloads);
        let own_catalog =
            spec.catalog.as_ref().map(|path| crate::spec::yaml::read_catalog(&folder.join(path))).transpose()?;
        let (serve, prefill) = pools(&spec, own_catalog.as_ref(), document)?;
        let (seed, control) = (spec.seed.unwrap_or(1), cluster::Control::resolve(&spec)?);
        let catalog = || own_catalog.as_ref().unwrap_or_else(|| Catalog::builtin());
        let named = spec.model.as_deref().filter(|name| !folder.join(name).exists());
        let (document, cached_model) = (document.clone(), named.and_then(|name| catalog().cached_config(name)));
        Ok(Self { document, seed, serve, prefill, workloads, bands, control, own_routing: None, cached_model, spec })
    }

    /// The usual parallel layouts that the engine accepts for a document's model and GPU, fewest GPUs first, whether or
    /// not the model fits in memory. Empty with a saved plan, or without a model.
    pub fn usual_layouts(document: &Document) -> Result<Vec<Parallelism>> {
        let (spec, folder) = (document.spec()?, document.folder());
        let own_catalog =
            spec.catalog.as_ref().map(|path| crate::spec::yaml::read_catalog(&folder.join(path))).transpose()?;
        let is_sglang = spec.engine.kind() == EngineKind::Sglang;
        let request = is_sglang.then(|| sglang::Request::of(&spec.engine, &spec)).transpose()?;
        let engine = request.as_ref().map_or(&spec.engine, |request| &request.planned);
        let source = planning::Source::of(&PoolSpec { engine, ..serving(&spec) }, &spec, own_catalog.as_ref(), folder);
        let layouts = source.iter().flat_map(planning::Source::usual_layouts).map(|plan| plan.parallelism());
        Ok(layouts.filter(|layout| !is_sglang || layout.pipeline == 1).collect())
    }

    /// What each run builds its actors and policies from.
    pub fn fleet(&self) -> FleetConfig {
        let cluster::Control { queue_limits, rate_limits, router_sheds, autoscalers, events } = self.control.clone();
        let pools = self.pools().map(|pool| PoolConfig {
            engine: Arc::clone(&pool.engine),
            replicas: pool.replicas,
            routing: Arc::clone(&pool.make_routing),
        });
        FleetConfig {
            pools: pools.collect(),
            max_model_len: self.tightest_pool().settings.max_model_len,
            view_delay: Some(self.spec.cluster.view_delay).filter(|delay| *delay > Span::ZERO),
            queue_limits,
            rate_limits,
            router_sheds,
            autoscalers,
            events,
            kv_link: self.kv_link(),
        }
    }

    /// Routes with a policy of the caller's own, in place of `cluster.routing`. `name` stands for it in the summary.
    pub fn with_routing<R: Routing + 'static>(
        mut self,
        name: &str,
        make: impl Fn() -> R + Send + Sync + 'static,
    ) -> Self {
        let make: Factory<dyn Routing> = Arc::new(move |_| Box::new(make()));
        for pool in std::iter::once(&mut self.serve).chain(&mut self.prefill) {
            pool.make_routing = Arc::clone(&make);
        }
        (self.own_routing, self.control.router_sheds) = (Some(name.to_owned()), true);
        self
    }

    /// The same scenario with every step `factor` times as long.
    pub fn with_slower_steps(mut self, factor: f64) -> Self {
        let step_scale = Some(self.spec.timing.step_scale.unwrap_or(1.0) * factor);
        self.spec.timing.step_scale = step_scale;
        for pool in std::iter::once(&mut self.serve).chain(&mut self.prefill) {
            pool.engine = Arc::new(Engine { step_scale, ..Engine::clone(&pool.engine) });
        }
        self
    }

    /// In the order of their ids.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        std::iter::once(&self.serve).chain(&self.prefill)
    }

    pub fn pool(&self, id: PoolId) -> &Pool {
        self.pools().nth(id.index()).expect("the id is of this scenario")
    }

    /// The GPUs at the start of the run.
    pub fn gpus(&self) -> u32 {
        self.pools().map(Pool::gpus).sum()
    }

    /// Whether any replica has several data-parallel ranks.
    pub fn has_ranks(&self) -> bool {
        self.pools().any(|pool| pool.engine.data_parallel.ranks > 1)
    }

    /// The pool with the shortest `max_model_len`, which is the fleet's.
    pub fn tightest_pool(&self) -> &Pool {
        self.pools().min_by_key(|pool| pool.settings.max_model_len).expect("there is a serving pool")
    }

    /// The link between prefill and decode replicas.
    pub fn kv_link(&self) -> Link {
        let link = self.spec.cluster.kv_link.unwrap_or_default();
        let prefill = self.prefill.as_ref().unwrap_or(&self.serve);
        Link::between(&prefill.engine, &self.serve.engine, link.latency, link.bandwidth.unwrap_or(KV_LINK))
    }

    /// The SLO that a workload's goodput is judged by.
    pub fn slo_of<'a>(&'a self, workload: &'a Workload) -> Option<&'a Slo> {
        workload.spec.slo.as_ref().or(self.spec.slo.as_ref())
    }

    /// The most log probabilities per token that any workload asks for, the sampled one included.
    pub fn logprobs(&self) -> u32 {
        self.workloads.iter().map(|workload| workload.client.logprobs).max().unwrap_or(0)
    }

    /// Whether another seed would give another result.
    pub fn is_random(&self) -> bool {
        let draws = |pool: &Pool| {
            pool.routing.name().is_random()
                || pool.engine.speculation.as_ref().is_some_and(Speculation::is_random)
                || pool.engine.data_parallel.api_servers > 1
        };
        self.workloads.iter().any(Workload::is_random) || self.pools().any(draws)
    }

    /// None for the caller's own policy.
    pub fn routing_of(&self, pool: &Pool) -> Option<RoutingName> {
        self.own_routing.is_none().then(|| pool.routing.name())
    }

    pub fn routing_name(&self, pool: &Pool) -> String {
        self.own_routing.clone().unwrap_or_else(|| pool.routing.name().key())
    }

    /// Whether the pool ever has replicas to choose between.
    pub fn has_choice(&self, pool: &Pool) -> bool {
        let resize = |event: &EventSpec| if pool.id == SERVE { event.resize } else { event.resize_prefill };
        let scaled = self.autoscaler(pool.id).map(|(own, _)| own.max_replicas);
        self.spec.events.iter().filter_map(resize).chain(scaled).fold(pool.replicas, u32::max) > 1
    }

    /// Whether a router may turn requests away.
    pub fn router_sheds(&self) -> bool {
        self.control.router_sheds
    }

    /// Whether any cache or router looks at the content of prompts.
    pub(crate) fn reads_prompts(&self) -> bool {
        let follows = |pool| self.routing_of(pool).is_none_or(RoutingName::follows_prefixes);
        self.pools().any(|pool| pool.settings.enable_prefix_caching || follows(pool))
    }

    /// A digest of the settings that decide the result. It leaves out the traces' content, all paths, and the sections
    /// that only `compare`, `size` or `sweep` read.
    pub fn fingerprint(&self) -> Fingerprint {
        let spec = &self.spec;
        let pools: Vec<_> = self
            .pools()
            .map(|pool| {
                let plan = pool.plan.as_ref().map(|plan| plan.fingerprint().to_string());
                json!([
                    pool.replicas,
                    pool.routing,
                    self.routing_name(pool),
                    plan,
                    pool.settings,
                    pool.price_per_gpu_hour
                ])
            })
            .collect();
        let rest = json!([spec.cluster, spec.cache, spec.timing, spec.slo, spec.warmup, spec.window, spec.events]);
        let mut parts = vec![json!(self.seed), json!(pools), json!(spec.workloads), rest];
        parts.extend(spec.cluster.prefill_autoscale().map(|own| json!(own)));
        parts.extend((!spec.not_modelled.is_empty()).then(|| json!(spec.not_modelled)));
        parts.extend(self.workloads.iter().filter(|own| own.rate_file.is_some()).map(|own| json!(own.spec.rate)));
        Fingerprint::of(json!(parts).to_string())
    }

    /// Every file that the scenario names, and that a run of it elsewhere would need.
    pub fn files(&self) -> Vec<PathBuf> {
        let (spec, folder) = (&self.spec, self.document.folder());
        let prefill_plan = spec.cluster.prefill.as_ref().and_then(|prefill| prefill.plan.as_ref());
        let named = [spec.catalog.as_ref(), spec.plan.as_ref(), prefill_plan];
        let calibrations = spec.timing.calibration.iter().flat_map(|own| own.paths());
        let drafters = self.pools().filter_map(|pool| pool.settings.speculative_config.as_ref()?.model.clone());
        let models = spec.model.clone().into_iter().chain(drafters.collect::<Vec<_>>()).map(|name| folder.join(name));
        let model = models.flat_map(|path| [path.join("config.json"), path]).chain(self.cached_model.clone());
        let named = named.into_iter().flatten().chain(calibrations).map(|path| folder.join(path));
        let model = model.filter(|path| path.is_file());
        let quantization = model.clone().map(|config| config.with_file_name("hf_quant_config.json"));
        named
            .chain(model)
            .chain(quantization.filter(|path| path.is_file()))
            .chain(self.workloads.iter().flat_map(Workload::files))
            .collect()
    }
}

/// The checks that involve several sections of the scenario.
fn check_across_sections(spec: &Spec) -> Result<()> {
    let example =
        "add one, as in `workloads: {main: {rate: 5, requests: 1000, input_tokens: 1024, output_tokens: 256}}`";
    require(!spec.workloads.is_empty(), "workloads", "there is no workload", example)?;
    require(
        spec.workloads.len() <= usize::from(u8::MAX),
        "workloads",
        "there are more than the limit of 255 workloads",
        "merge some workloads",
    )?;
    within("cluster.replicas", spec.cluster.replicas, 1..=cluster::MOST_REPLICAS)?;
    maybe_within("cluster.prefill_replicas", spec.cluster.prefill_replicas, 0..=cluster::MOST_REPLICAS)?;
    maybe_within("window", spec.window, Span::MILLISECOND..=Span(SimTime::HORIZON.0))?;
    tiers::check_prices(spec)?;
    if spec.plan.is_some() {
        let compiled =
            [("model", spec.model.is_some()), ("gpu", spec.gpu.is_some()), ("catalog", spec.catalog.is_some())];
        unused("", &compiled, "beside a saved `plan`")?;
    }
    if spec.cluster.prefill_replicas.is_none() {
        let apart = [("prefill", spec.cluster.prefill.is_some()), ("kv_link", spec.cluster.kv_link.is_some())];
        unused("cluster.", &apart, "without `prefill_replicas`")?;
    }
    let mut engines = spec.cluster.prefill.iter().map(|prefill| &prefill.engine).chain([&spec.engine]);
    let heeds_priority = engines.any(|engine| engine.scheduling_policy.is_some())
        || !spec.cluster.admission.shed.is_empty()
        || cluster::router_sheds(spec);
    if let Some((name, _)) = spec.workloads.iter().find(|(_, workload)| workload.priority.is_some() && !heeds_priority)
    {
        let (problem, remedy) = match spec.engine.kind() {
            EngineKind::Vllm => (
                "`priority` has no effect under vLLM's default scheduling",
                "set `engine.scheduling_policy` to priority, or to fcfs for a baseline that ignores priorities",
            ),
            EngineKind::Sglang => ("scheduling by priority is not modelled for SGLang", "remove this setting"),
        };
        return Err(Error::new(problem).key(format!("workloads.{name}.priority")).remedy(remedy));
    }
    for (name, workload) in spec.workloads.iter().filter(|_| spec.engine.reserve_max_tokens == Some(true)) {
        require(
            workload.max_tokens.is_some(),
            &format!("workloads.{name}.max_tokens"),
            "`engine.reserve_max_tokens` needs `max_tokens`, or the server would know each output length in advance",
            "give the limit that your clients send, as in `max_tokens: 1024`",
        )?;
    }
    if spec.timing.linear.is_some() {
        unused("timing.", &[("calibration", spec.timing.calibration.is_some())], "with linear timing")?;
    }
    Ok(())
}

fn serving(spec: &Spec) -> PoolSpec<'_> {
    PoolSpec {
        id: SERVE,
        role: Role::Serve,
        replicas: spec.cluster.replicas,
        routing: &spec.cluster.routing,
        gpu: spec.gpu.as_ref(),
        plan: spec.plan.as_deref(),
        engine: &spec.engine,
        prefills: spec.cluster.prefill_replicas.unwrap_or(0) == 0,
    }
}

fn pools(spec: &Spec, own_catalog: Option<&Catalog>, document: &Document) -> Result<(Pool, Option<Pool>)> {
    let resolve = |own: &PoolSpec| Pool::resolve(own, spec, own_catalog, document.folder());
    let prefill_replicas = spec.cluster.prefill_replicas.unwrap_or(0);
    let serving = serving(spec);
    let serve = resolve(&serving)?;
    if prefill_replicas == 0 {
        return Ok((serve, None));
    }

    let own = spec.cluster.prefill.clone().unwrap_or_default();
    let is_alike = own.engine.kind.is_none_or(|kind| kind == spec.engine.kind());
    require(
        is_alike,
        "cluster.prefill.engine.kind",
        "KV cache cannot be transferred between different engines",
        "remove this setting",
    )?;
    let saved = own.plan.is_some() || spec.plan.is_some();
    unused("cluster.prefill.", &[("gpu", own.gpu.is_some() && saved)], "beside a saved `plan`")?;
    let prefilling = PoolSpec {
        id: PREFILL,
        role: Role::Prefill,
        replicas: prefill_replicas,
        routing: own.routing.as_ref().unwrap_or(serving.routing),
        gpu: own.gpu.as_ref().or(serving.gpu),
        plan: own.plan.as_deref().or(serving.plan),
        engine: &own.engine.over(&spec.engine),
        prefills: true,
    };
    // The shared settings were valid for the decode pool, so an error here comes from the prefill pool's own settings.
    let blame = |error: Error| match error.blamed_key().filter(|key| key.starts_with("engine.") || *key == "gpu") {
        Some(key) => error.clone().key(format!("cluster.prefill.{key}")),
        None => error,
    };
    let prefill = resolve(&prefilling).map_err(blame)?;
    let layout = |pool: &Pool| {
        (
            pool.engine.kv.groups.iter().map(|group| (group.layers, group.block_size)).collect::<Vec<_>>(),
            pool.plan.as_ref().map(|plan| (plan.model_fingerprint(), plan.dtype(), plan.kv_cache_dtype())),
        )
    };
    let remedy =
        "give both pools the same model, `block_size`, `dtype`, `kv_cache_dtype`, KV cache manager and drafter";
    require(
        layout(&serve) == layout(&prefill),
        "cluster.prefill",
        "KV cache cannot be transferred, because the prefill and decode pools lay it out differently",
        remedy,
    )?;
    Ok((serve, Some(prefill)))
}
