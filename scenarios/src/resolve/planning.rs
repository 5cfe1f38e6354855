//! Finds a pool's plan: saved in a file, compiled from a model and a GPU, or none with only linear timing.

use std::path::Path;

use servesim_sim::Result;
use servesim_sim::plan::{Catalog, Deployment, Parallelism, Plan};

use super::check::{require, unused};
use super::pool::PoolSpec;
use crate::spec::{EngineSpec, Spec, SpeculativeConfig};

/// What a pool's plan is compiled from.
pub struct Source<'a> {
    catalog: &'a Catalog,
    deployment: Deployment<'a>,
}

impl<'a> Source<'a> {
    /// None for a saved plan, and without a model or a GPU.
    pub fn of(own: &PoolSpec<'a>, spec: &'a Spec, catalog: Option<&'a Catalog>, folder: &'a Path) -> Option<Self> {
        let engine = own.engine;
        let deployment = Deployment {
            model: spec.model.as_ref().filter(|_| own.plan.is_none())?,
            base: folder,
            gpu: own.gpu?,
            parallelism: engine.parallelism(Parallelism::default()),
            dtype: engine.dtype.unwrap_or_default(),
            quantization: engine.quantization,
            kv_cache_dtype: engine.kv_cache_dtype.unwrap_or_default(),
            max_model_len: engine.max_model_len,
            speculation: engine.speculative_config.as_ref().map(SpeculativeConfig::speculation),
            language_model_only: engine.language_model_only.unwrap_or_default(),
            engine: engine.kind(),
            mamba_ssm_dtype: engine.mamba_ssm_dtype.unwrap_or_default(),
        };
        Some(Self { catalog: catalog.unwrap_or_else(|| Catalog::builtin()), deployment })
    }

    /// The fewest GPUs first.
    pub fn usual_layouts(&self) -> impl Iterator<Item = Plan> {
        Plan::in_usual_layouts(self.catalog, &self.deployment).into_iter().flatten()
    }
}

/// The pool's plan, and a warning if its calibration may not be valid here.
pub fn calibrated_plan(
    own: &PoolSpec,
    spec: &Spec,
    source: Option<&Source>,
    folder: &Path,
) -> Result<(Option<Plan>, Option<String>)> {
    match (plan(own, spec, source, folder)?, &spec.timing.calibration) {
        (Some(plan), Some(files)) => {
            crate::calibration_file::apply(files, plan, own.role, folder).map(|(plan, caveat)| (Some(plan), caveat))
        }
        (plan, _) => Ok((plan, None)),
    }
}

fn plan(own: &PoolSpec, spec: &Spec, source: Option<&Source>, folder: &Path) -> Result<Option<Plan>> {
    match (own.plan, source) {
        (Some(path), _) => saved(&folder.join(path), own.engine).map(Some),
        (None, Some(source)) => Plan::compile(source.catalog, &source.deployment).map(Some),
        (None, None) => check_without_a_model(own, spec).map(|()| None),
    }
}

fn saved(path: &Path, engine: &EngineSpec) -> Result<Plan> {
    let plan = Plan::open(path)?;
    let remedy = "save the plan again from a scenario with this engine";
    require(
        plan.engine_kind() == engine.kind(),
        "plan",
        "the saved plan was compiled for another `engine.kind`",
        remedy,
    )?;
    let (then, now) = (plan.parallelism(), engine.parallelism(plan.parallelism()));
    let drafting = plan.drafting().map(|own| (own.method, own.tokens));
    let asked = engine.speculative_config.as_ref().map(|own| (own.method, own.num_speculative_tokens));
    if let Some((method, tokens)) = drafting {
        let remedy = format!("give `method: {method}`, `num_speculative_tokens: {tokens}` and the acceptance");
        require(
            asked == drafting,
            "engine.speculative_config",
            "the saved plan was compiled for speculative decoding, so the scenario needs the same settings",
            remedy,
        )?;
    }
    let changed = [
        ("tensor_parallel_size", now.tensor != then.tensor),
        ("pipeline_parallel_size", now.pipeline != then.pipeline),
        ("data_parallel_size", now.data != then.data),
        ("enable_expert_parallel", now.expert != then.expert),
        ("speculative_config", asked != drafting),
        ("language_model_only", engine.language_model_only.is_some_and(|on| on != plan.is_language_model_only())),
        (
            "mamba_ssm_dtype",
            engine.mamba_ssm_dtype.zip(plan.for_sglang()).is_some_and(|(now, then)| now != then.state_dtype),
        ),
        ("dtype", engine.dtype.is_some_and(|dtype| dtype != plan.dtype())),
        ("quantization", engine.quantization.is_some() && engine.quantization != plan.quantization()),
        ("kv_cache_dtype", engine.kv_cache_dtype.is_some_and(|dtype| dtype != plan.kv_cache_dtype())),
    ];
    unused("engine.", &changed, "on a saved plan, which was compiled with another value").map(|()| plan)
}

fn check_without_a_model(own: &PoolSpec, spec: &Spec) -> Result<()> {
    let engine = own.engine;
    let (key, example) = if spec.model.is_none() { ("model", "llama-3.1-8b") } else { ("gpu", "h100-sxm") };
    let stands_alone = spec.model.is_none() && own.gpu.is_none() && spec.timing.linear.is_some();
    require(stands_alone, key, "this setting is missing", format!("add it, as in `{key}: {example}`"))?;
    let of_a_model = [
        ("engine.enable_expert_parallel", engine.enable_expert_parallel == Some(true)),
        ("engine.language_model_only", engine.language_model_only == Some(true)),
        ("engine.speculative_config.model", engine.speculative_config.as_ref().is_some_and(|own| own.model.is_some())),
        ("engine.dtype", engine.dtype.is_some()),
        ("engine.quantization", engine.quantization.is_some()),
        ("engine.kv_cache_dtype", engine.kv_cache_dtype.is_some()),
        ("engine.gpu_memory_utilization", engine.gpu_memory_utilization.is_some()),
        ("engine.kv_cache_memory_bytes", engine.kv_cache_memory_bytes.is_some()),
        ("cache.host_size", spec.cache.host_size.0 > 0),
        ("cache.shared", spec.cache.shared().is_some()),
        ("cluster.kv_link.bandwidth", spec.cluster.kv_link.is_some_and(|link| link.bandwidth.is_some())),
        ("catalog", spec.catalog.is_some()),
    ];
    unused("", &of_a_model, "without a model and a GPU")
}
