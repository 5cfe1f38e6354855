//! The constants that `sim/fit` finds in measurements: each kernel's, each GPU generation's and each engine's.
//!
//! docs/accuracy.md gives the forms that they enter. A plan without them is timed by its providers' rooflines.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::accuracy::{ErrorBars, MeasuredClass};
use super::bounded::{self, Name};
use super::graph::Operation;
use super::{Calibration, Plan, named};

/// No kernel is taken to get more of a datasheet's rate than this, whatever its pace.
const MOST_EFFICIENT: f64 = 0.97;
/// The bounds of a share or a factor, and the largest time or count.
const LEAST_SHARE: f64 = 0.001;
const MOST_FACTOR: f64 = 100.0;
const MOST_AMOUNT: f64 = 1e7;

/// Declares a struct of numbers, each with the test that it must pass.
macro_rules! constants {
    ($($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $test:ident,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* pub $field: f64,)*
        }

        impl $name {
            pub fn check(&self) -> Result<(), String> {
                $($test(self.$field)
                    .map_err(|range| format!("`{}` must be {range}, not {}", stringify!($field), self.$field))?;)*
                Ok(())
            }
        }
    )*};
}

fn within(value: f64, least: f64, most: f64) -> Result<(), String> {
    if (least..=most).contains(&value) { Ok(()) } else { Err(format!("from {least} to {most}")) }
}

fn share(value: f64) -> Result<(), String> {
    within(value, LEAST_SHARE, 1.0)
}

fn factor(value: f64) -> Result<(), String> {
    within(value, LEAST_SHARE, MOST_FACTOR)
}

fn amount(value: f64) -> Result<(), String> {
    within(value, 0.0, MOST_AMOUNT)
}

// `memory`, `compute` and `link` are shares of the datasheet's rates. `passes` count how often a kernel reads or writes
// its activations besides.
constants! {
    Product { fixed_us: amount, memory: share, compute: share, passes: amount, }
    Experts {
        fixed_us: amount,
        memory: share,
        compute: share,
        /// The rows that fill up each expert's last tile.
        padding: amount,
        passes: amount,
        /// Over the rows of all GPUs' experts.
        routed_passes: amount,
    }
    Decode {
        fixed_us: amount,
        memory: share,
        compute: share,
        /// The least queries that the arithmetic on one KV head is done for.
        tile: amount,
        /// The tokens that each sequence costs beside its own.
        padding: amount,
        /// 1 if each draft that is verified reads the cache again, and 0 if a sequence's queries share one reading.
        #[serde(default)]
        rereads: amount,
    }
    Prefill {
        fixed_us: amount,
        compute: share,
        /// The keys that each query costs beside those that it sees.
        padding: amount,
    }
    StateDecode { fixed_us: amount, memory: share, }
    StatePrefill { fixed_us: amount, compute: share, }
    Transfer { fixed_us: amount, link: share, }
    Elementwise { passes: amount, }
    Sampler { sequence_us: amount, passes: amount, }

    /// How a generation's kernels perform within a whole step, as factors on the same kernels timed alone.
    Pace {
        bandwidth: factor,
        /// In a long run, the power limit lowers the arithmetic rate.
        arithmetic: factor,
        /// A further factor on both rates of attention.
        attention: factor,
        /// The share of each kernel's fixed time that remains in a CUDA graph.
        fixed: factor,
        link: factor,
        /// On the times of the layers in `Overheads`.
        small_kernels: factor,
    }

    /// What an engine adds to the large kernels.
    Overheads {
        step_us: amount,
        /// The scheduler's work, where it does not overlap the GPU's.
        serial_step_us: amount,
        serial_sequence_us: amount,
        /// The small kernels of each layer, and those that some kinds of layer have besides.
        layer_us: amount,
        expert_layer_us: amount,
        latent_layer_us: amount,
        state_layer_us: amount,
        /// Rotary embeddings, activation functions and the like, over the output of each product.
        output_passes: amount,
        /// What remains of a shared expert's time while it runs beside the routed ones.
        shared_expert_share: share,
        /// For each draft.
        draft_step_us: amount,
        draft_sequence_us: amount,
        /// The host's time to launch each layer of a step with a prefill, and what it takes besides without CUDA graphs.
        launch_layer_us: amount,
        eager_layer_us: amount,
        eager_expert_layer_us: amount,
        eager_latent_layer_us: amount,
        eager_state_layer_us: amount,
        /// The delay before the scheduler.
        request_us: amount,
        prompt_token_us: amount,
        /// The experts' popularity varies with a variance of its mean squared, divided by this.
        popularity_shape: factor,
        /// The busiest of `n` GPUs lies this many times √(2 ln n) standard deviations above their mean.
        busiest_deviations: amount,
    }
}

/// How a kernel's time follows from its sizes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Form {
    Product(Product),
    Experts(Experts),
    Attention { decode: Decode, prefill: Prefill },
    Recurrence { decode: StateDecode, prefill: StatePrefill },
    AllReduce { direct: Transfer, ring: Transfer },
    Exchange(Transfer),
    Elementwise(Elementwise),
    Sampler(Sampler),
}

impl Form {
    /// The plain operation that it can time.
    pub fn contract(&self) -> &'static str {
        match self {
            Self::Product(_) => "linear",
            Self::Experts(_) => "experts",
            Self::Attention { .. } => "attention",
            Self::Recurrence { .. } => "recurrence",
            Self::AllReduce { .. } => "all_reduce",
            Self::Exchange(_) => "exchange",
            Self::Elementwise(_) => "norm",
            Self::Sampler(_) => "sample",
        }
    }

    pub fn check(&self) -> Result<(), String> {
        match self {
            Self::Product(own) => own.check(),
            Self::Experts(own) => own.check(),
            Self::Attention { decode, prefill } => decode.check().and(prefill.check()),
            Self::Recurrence { decode, prefill } => decode.check().and(prefill.check()),
            Self::AllReduce { direct, ring } => direct.check().and(ring.check()),
            Self::Exchange(own) => own.check(),
            Self::Elementwise(own) => own.check(),
            Self::Sampler(own) => own.check(),
        }
    }
}

/// One node's form, with the peak rates that its shares are of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FittedKernel {
    /// The provider whose measurements it has.
    pub name: Name,
    pub form: Form,
    /// The peak bytes per second of the memory or of the link.
    pub bytes: f64,
    pub flops: f64,
}

impl FittedKernel {
    pub fn suits(&self, operation: Operation) -> bool {
        self.form.contract() == operation.contract() && self.form.check().is_ok() && self.bytes.min(self.flops) >= 1.0
    }

    /// The seconds for each byte and each flop, at a share of the peak and a factor on that.
    pub fn byte_seconds(&self, share: f64, pace: f64) -> f64 {
        1.0 / ((share * pace).min(MOST_EFFICIENT) * self.bytes)
    }

    pub fn flop_seconds(&self, share: f64, pace: f64) -> f64 {
        1.0 / ((share * pace).min(MOST_EFFICIENT) * self.flops)
    }
}

/// The constants that apply to all of a plan's nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fitted {
    pub generation: Name,
    pub pace: Pace,
    pub overheads: Overheads,
    #[serde(deserialize_with = "bounded::list")]
    pub measured: Vec<MeasuredClass>,
    pub unmeasured: ErrorBars,
}

impl Fitted {
    pub fn is_sound(&self) -> bool {
        let errors = self.measured.iter().map(|class| &class.errors).chain([&self.unmeasured]);
        let mut checks = errors.map(ErrorBars::check).chain([self.pace.check(), self.overheads.check()]);
        checks.all(|checked| checked.is_ok())
    }
}

impl Plan {
    /// A digest that identifies the fitted constants. None if the plan is timed by rooflines.
    pub fn constants(&self) -> Option<String> {
        let Fitted { pace, overheads, .. } = self.0.fitted.as_ref()?;
        let forms = self.0.kernels.iter().filter_map(|kernel| kernel.fitted.as_ref());
        let forms: BTreeMap<&Name, Form> = forms.map(|own| (&own.name, own.form)).collect();
        Some(named::fingerprint(&(pace, overheads, forms)).to_string()[..12].to_owned())
    }

    /// Whether each of `Calibration::NAMES` scales any of its times.
    pub fn uses_multipliers(&self) -> [bool; Calibration::NAMES.len()] {
        Calibration::NAMES.map(|name| match name {
            "communication" => self.communicates(),
            "expert_reading" => self.0.fitted.is_some() && self.has_experts(),
            "launching" => self.0.fitted.is_some(),
            _ => true,
        })
    }

    /// The same plan, timed by its providers' rooflines as all plans of format 1 are.
    pub fn on_rooflines(mut self) -> Self {
        self.0.fitted = None;
        self.0.kernels.iter_mut().for_each(|kernel| kernel.fitted = None);
        self
    }
}
