//! The file that `calibrate` writes, and how `timing.calibration` applies it to a pool.

use std::path::Path;

use serde::{Deserialize, Serialize};
use servesim_actors::engine::Role;
use servesim_sim::plan::{Calibration, Element, EngineKind, Evidence, Parallelism, Plan, QuantizationFormat};
use servesim_sim::{Error, Result};

use crate::Document;
use crate::spec::Calibrations;

/// Format 1 has no `constants`, `evidence` or `others`.
pub const FORMAT: u32 = 2;
const KEY: &str = "timing.calibration";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CalibrationFile {
    pub format: u32,
    pub fitted_on: FittedOn,
    pub fit: Quality,
    pub multipliers: Calibration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// Further calibrations from the same measurement: for a different prefill pool, or for a table's other layouts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Entry>,
}

/// The calibration of one kind of replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub fitted_on: FittedOn,
    pub multipliers: Calibration,
    pub evidence: Option<Evidence>,
}

/// Stored in the file, so that later runs can warn of a poor fit too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quality {
    Good,
    /// The held-out errors were large, or the scenario did not seem to describe the measured server.
    Doubtful,
}

/// The deployment that was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FittedOn {
    pub model: String,
    pub gpu: String,
    #[serde(default)]
    pub engine: EngineKind,
    pub tensor_parallel_size: u32,
    /// Any other parallelism, and any speculation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<String>,
    pub weights: QuantizationFormat,
    pub kv_cache: Element,
    pub model_fingerprint: String,
    pub gpu_fingerprint: String,
    /// A digest of the timing's constants that the multipliers scale. None where they scale the rooflines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub constants: Option<String>,
}

impl FittedOn {
    pub fn of(plan: &Plan) -> Self {
        let layout = Parallelism { tensor: 1, ..plan.parallelism() };
        let drafts = plan.drafting().map(|own| format!("{} × {}", own.tokens, own.method));
        Self {
            with: (!layout.is_tensor_only()).then(|| layout.to_string()).into_iter().chain(drafts).collect(),
            model: plan.model_name().into(),
            gpu: plan.gpu_name().into(),
            engine: plan.engine_kind(),
            tensor_parallel_size: plan.parallelism().tensor,
            weights: plan.weight_format(),
            kv_cache: plan.kv_cache_element(),
            model_fingerprint: plan.model_fingerprint().to_string(),
            gpu_fingerprint: plan.gpu_fingerprint().to_string(),
            constants: plan.constants(),
        }
    }

    /// The settings in which another deployment of the same model and GPU differs.
    fn changes(&self, now: &Self) -> Vec<&'static str> {
        let changes = [
            ("engine", self.engine != now.engine),
            ("tensor_parallel_size", self.tensor_parallel_size != now.tensor_parallel_size),
            ("layout or speculation", self.with != now.with),
            ("quantization", self.weights != now.weights),
            ("kv_cache_dtype", self.kv_cache != now.kv_cache),
        ];
        let changed: Vec<_> = changes.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect();
        let is_stale = changed.is_empty() && self.constants.is_some() && self.constants != now.constants;
        if is_stale { vec!["set of timing constants"] } else { changed }
    }
}

impl CalibrationFile {
    /// There is at least one entry.
    pub fn new(mut entries: Vec<Entry>, fit: Quality) -> Self {
        let Entry { fitted_on, multipliers, evidence } = entries.remove(0);
        Self { format: FORMAT, fitted_on, fit, multipliers, evidence, others: entries }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let document = Document::load(path)?;
        let remedy = "name a file that `servesim calibrate` wrote, in this version or an earlier one";
        if !(1..=FORMAT).any(|format| document.get("format") == Some(format.into())) {
            let error = Error::new(format!("this is not a calibration of format 1 or {FORMAT}")).key("format");
            return Err(document.locate(error.remedy(remedy)));
        }
        let file: Self = document.read()?;
        for Entry { fitted_on, multipliers, evidence } in file.entries() {
            let fault = |key: &str, problem: String| document.locate(Error::new(problem).key(key).remedy(remedy));
            evidence.iter().try_for_each(Evidence::check).map_err(|problem| fault("evidence", problem))?;
            if fitted_on.constants.is_none() && (multipliers.expert_reading, multipliers.launching) != (1.0, 1.0) {
                let problem = "`expert_reading` and `launching` have no effect without `fitted_on.constants`";
                return Err(fault("multipliers", problem.into()));
            }
        }
        Ok(file)
    }

    pub fn entries(&self) -> Vec<Entry> {
        let Self { fitted_on, multipliers, evidence, others, .. } = self.clone();
        [vec![Entry { fitted_on, multipliers, evidence }], others].concat()
    }
}

/// Applies the closest calibration for the plan's model and GPU. Also returns a warning if it may not be valid
/// here.
///
/// A calibration for another model is an error. So is one for another GPU, unless a list of files is given: the
/// pool then stays uncalibrated.
pub(crate) fn apply(files: &Calibrations, plan: Plan, role: Role, folder: &Path) -> Result<(Plan, Option<String>)> {
    let mut entries = Vec::new();
    for path in files.paths() {
        let file = CalibrationFile::load(&folder.join(path))?;
        entries.extend(file.entries().into_iter().map(|entry| (entry, file.fit)));
    }
    let now = FittedOn::of(&plan);
    let of_the_model = || entries.iter().filter(|(own, _)| own.fitted_on.model_fingerprint == now.model_fingerprint);
    let does_the_work = |own: &Evidence| match role {
        Role::Prefill => own.range.prompt_tokens.is_some(),
        _ => own.range.context_tokens.is_some(),
    };
    let nearest = of_the_model().filter(|(own, _)| own.fitted_on.gpu_fingerprint == now.gpu_fingerprint).min_by_key(
        |(own, fit)| {
            (
                own.fitted_on.changes(&now).len(),
                *fit != Quality::Good,
                !own.evidence.as_ref().is_some_and(does_the_work),
            )
        },
    );
    match (nearest, entries.first()) {
        (Some((entry, fit)), _) => entry.apply(plan, &now, *fit),
        (None, _) if matches!(files, Calibrations::Several(_)) && of_the_model().next().is_some() => {
            Ok((plan, Some(format!("None of the calibrations is for {}.", now.gpu))))
        }
        (None, Some((Entry { fitted_on: then, .. }, _))) => {
            let (model, gpu) = (&then.model, &then.gpu);
            Err(Error::new(format!(
                "the calibration was fitted to {model} on {gpu}, not to this {} on {}",
                now.model, now.gpu
            ))
            .key(KEY)
            .remedy("calibrate on this deployment, or remove this setting. For several GPUs, give a list of files"))
        }
        (None, None) => {
            Err(Error::new("the list is empty").key(KEY).remedy("name a calibration file, or remove this setting"))
        }
    }
}

impl Entry {
    fn apply(&self, plan: Plan, now: &FittedOn, fit: Quality) -> Result<(Plan, Option<String>)> {
        let plan = match (&self.fitted_on.constants, &now.constants) {
            (None, _) => plan.on_rooflines(),
            (Some(_), Some(_)) => plan,
            (Some(_), None) => {
                return Err(Error::new(
                    "the calibration is for the fitted kernel timings, but this plan uses the simpler roofline timings",
                )
                .key(KEY)
                .remedy("calibrate again with this scenario, or save the plan again with this version of servesim"));
            }
        };
        let changed = self.fitted_on.changes(now);
        let extrapolated = (!changed.is_empty()).then(|| {
            format!(
                "The calibration was measured with another {}, so it is an extrapolation here.",
                changed.join(" and ")
            )
        });
        let doubtful = (fit == Quality::Doubtful)
            .then(|| "The calibration did not fit its measured run well; its file says why.".to_owned());
        let caveat = doubtful.into_iter().chain(extrapolated).reduce(|first, second| format!("{first} {second}"));
        // A saved plan does not store the warning, so it must not claim to be accurate in any range.
        let evidence = self.evidence.clone().filter(|_| caveat.is_none());
        Ok((plan.calibrated(self.multipliers).backed_by(evidence), caveat))
    }
}
