//! How many of a GPU's experts a batch reaches, and how many rows they get. Rooflines take routing to be even.

use crate::plan::fitted::Overheads;

/// The busiest of `n` GPUs lies about this many times √(2 ln n) standard deviations above their mean. This constant and
/// the next apply only to roofline timing.
const BUSIEST_DEVIATIONS: f64 = 0.87;
/// The experts' popularity varies with a variance of its mean squared, divided by this.
const POPULARITY_SHAPE: f64 = 1.5;

/// The load of the busiest GPU, which the others wait for.
#[derive(Clone, Copy, Debug)]
pub struct ExpertLoad {
    /// The share of its experts that it reads.
    pub read: f64,
    /// Its rows, against an even share.
    pub rows: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Routing {
    /// The chance that a token is not routed to a given expert. Zero without experts.
    miss: f64,
    /// None where every GPU has a slice of every expert.
    spread: Option<Spread>,
}

/// Whole experts on each of several GPUs.
#[derive(Clone, Copy, Debug)]
struct Spread {
    gpus: f64,
    experts: f64,
    active: f64,
    shape: f64,
    deviations: f64,
}

impl Routing {
    /// `gpus` is 1 without expert parallelism.
    pub fn new(experts: u32, active: u32, gpus: u32) -> Self {
        let [experts, active, gpus] = [experts, active, gpus].map(f64::from);
        let spread = Spread::new([experts, active, gpus], POPULARITY_SHAPE, BUSIEST_DEVIATIONS);
        Self { miss: 1.0 - active / experts, spread: (gpus > 1.0).then_some(spread) }
    }

    #[inline]
    pub fn load(&self, tokens: u32) -> ExpertLoad {
        let read = self.reached(tokens);
        match &self.spread {
            Some(spread) if tokens > 0 => spread.busiest(read, tokens.into()),
            _ => ExpertLoad { read, rows: 1.0 },
        }
    }

    /// The share of the experts that at least one of `tokens` is routed to, if routing is uniform.
    #[inline]
    fn reached(&self, tokens: u32) -> f64 {
        // By squaring, since `powi` may round differently from one platform to the next. A factor too small to
        // change the result ends the loop before it can reach the slow subnormal numbers.
        let (mut missed, mut factor, mut rest) = (1.0, self.miss, tokens);
        while rest > 0 {
            if factor < f64::EPSILON {
                return 1.0;
            }
            missed *= if rest & 1 == 1 { factor } else { 1.0 };
            factor *= factor;
            rest >>= 1;
        }
        1.0 - missed
    }
}

/// Some experts are more popular than others, so further tokens reach ever fewer new ones.
pub struct UnevenRouting(Spread);

impl UnevenRouting {
    pub fn new(experts: u32, active: u32, gpus: u32, own: &Overheads) -> Self {
        Self(Spread::new([experts, active, gpus].map(f64::from), own.popularity_shape, own.busiest_deviations))
    }

    /// The expert rows of all GPUs together.
    pub fn rows(&self, tokens: f64) -> f64 {
        tokens * self.0.active
    }

    /// The experts that the busiest GPU reads, and the rows that it gets.
    pub fn busiest(&self, tokens: f64) -> (f64, f64) {
        let Spread { gpus, experts, active, shape, .. } = self.0;
        let share = active / experts;
        let as_if_even = 1.0 + shape / share * libm::log1p((tokens - 1.0) * share / shape);
        let load = self.0.busiest(1.0 - libm::pow(1.0 - share, as_if_even), tokens);
        (load.read * experts / gpus, load.rows * self.rows(tokens) / gpus)
    }
}

impl Spread {
    fn new([experts, active, gpus]: [f64; 3], shape: f64, busiest_deviations: f64) -> Self {
        Self { gpus, experts, active, shape, deviations: busiest_deviations * (2.0 * libm::log(gpus)).sqrt() }
    }

    #[inline]
    fn busiest(&self, reached: f64, tokens: f64) -> ExpertLoad {
        let (held, rows) = (self.experts / self.gpus, tokens * self.active / self.gpus);
        let mean = reached * held;
        let most = (mean + self.deviations * (mean * (1.0 - reached)).sqrt()).max(1.0).min(reached * self.experts);
        let excess = self.deviations * (1.0 / rows + 1.0 / (self.shape * held)).sqrt();
        ExpertLoad { read: (most / held).min(1.0), rows: (1.0 + excess).min(self.gpus) }
    }
}
