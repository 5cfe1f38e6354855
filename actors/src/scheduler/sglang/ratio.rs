//! The share of their declared answers that running requests are expected to need. It falls with each decode that fits.

const START: f64 = 0.7;
const FLOOR_FACTOR: f64 = 0.14;
const STEPS_TO_FLOOR: f64 = 600.0;

pub struct Ratio {
    top: f64,
    value: f64,
    /// The decays that are not yet applied to `value`. Most are never needed.
    decays: u32,
}

impl Ratio {
    pub fn new(conservativeness: f64) -> Self {
        let top = (START * conservativeness).min(1.0);
        Self { top, value: top, decays: 0 }
    }

    #[inline]
    pub fn decay(&mut self, times: u32) {
        self.decays = self.decays.saturating_add(times);
    }

    pub fn set(&mut self, value: f64) {
        (self.value, self.decays) = (value, 0);
    }

    #[inline]
    pub fn reset(&mut self) {
        self.set(self.top);
    }

    /// Each decay is rounded on its own, as in SGLang.
    pub fn get(&mut self) -> f64 {
        let floor = self.top * FLOOR_FACTOR;
        for _ in 0..std::mem::take(&mut self.decays) {
            self.value = (self.value - (self.top - floor) / STEPS_TO_FLOOR).max(floor);
            if self.value == floor {
                break;
            }
        }
        self.value
    }
}
