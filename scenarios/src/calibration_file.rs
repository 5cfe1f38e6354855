//! The file that `calibrate` writes and `timing.calibration` applies.

use std::path::Path;

use serde::{Deserialize, Serialize};
use servesim_sim::plan::{Calibration, Dtype, KvCacheDtype, Plan, Quantization};
use servesim_sim::{Error, Result};

use crate::Document;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CalibrationFile {
    pub format: u32,
    pub fitted_on: FittedOn,
    pub multipliers: Calibration,
}

/// The deployment that was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FittedOn {
    pub model: String,
    pub gpu: String,
    pub tensor_parallel_size: u32,
    pub dtype: Dtype,
    pub quantization: Option<Quantization>,
    pub kv_cache_dtype: KvCacheDtype,
    pub model_fingerprint: String,
    pub gpu_fingerprint: String,
}

impl FittedOn {
    pub fn of(plan: &Plan) -> Self {
        Self {
            model: plan.model_name().into(),
            gpu: plan.gpu_name().into(),
            tensor_parallel_size: plan.tensor_parallel_size(),
            dtype: plan.dtype(),
            quantization: plan.quantization(),
            kv_cache_dtype: plan.kv_cache_dtype(),
            model_fingerprint: plan.model_fingerprint().to_string(),
            gpu_fingerprint: plan.gpu_fingerprint().to_string(),
        }
    }
}

impl CalibrationFile {
    pub fn new(plan: &Plan, multipliers: Calibration) -> Self {
        Self { format: FORMAT, fitted_on: FittedOn::of(plan), multipliers }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let document = Document::load(path)?;
        if document.get("format") != Some(FORMAT.into()) {
            let error = Error::new(format!("this is not a calibration of format {FORMAT}")).key("format");
            return Err(document.locate(error.remedy("name a file that this version's `servesim calibrate` wrote")));
        }
        document.read()
    }

    /// Refuses another model or GPU. Other settings of the same two are allowed, and answered with a caveat.
    pub(crate) fn check(&self, plan: &Plan) -> Result<Option<String>> {
        let (then, now) = (&self.fitted_on, FittedOn::of(plan));
        if (&then.model_fingerprint, &then.gpu_fingerprint) != (&now.model_fingerprint, &now.gpu_fingerprint) {
            let problem =
                format!("it was fitted to {} on {}, not to this {} on {}", then.model, then.gpu, now.model, now.gpu);
            return Err(Error::new(problem)
                .key("timing.calibration")
                .remedy("calibrate on this deployment, or leave it out"));
        }
        let changes = [
            ("tensor_parallel_size", then.tensor_parallel_size != now.tensor_parallel_size),
            ("dtype", then.dtype != now.dtype),
            ("quantization", then.quantization != now.quantization),
            ("kv_cache_dtype", then.kv_cache_dtype != now.kv_cache_dtype),
        ];
        let changed: Vec<_> = changes.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect();
        Ok((!changed.is_empty()).then(|| {
            format!(
                "The calibration was measured with another {}, so it is an extrapolation here.",
                changed.join(" and ")
            )
        }))
    }
}
