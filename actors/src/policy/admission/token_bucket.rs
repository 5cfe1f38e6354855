//! Limits one workload's rate. The bucket starts full, and a request that finds too little in it is rejected.

use servesim_sim::SimTime;

use super::interface::Admission;
use crate::protocol::RequestView;

/// What a request takes from a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    OnePerRequest,
    /// Its prompt and its declared `max_tokens`.
    Tokens,
}

#[derive(Clone)]
pub struct TokenBucket {
    workload: u8,
    charge: Charge,
    per_second: f64,
    burst: f64,
    level: f64,
    filled: SimTime,
}

impl TokenBucket {
    pub fn new(workload: u8, charge: Charge, per_second: f64, burst: f64) -> Self {
        Self { workload, charge, per_second, burst, level: burst, filled: SimTime::ZERO }
    }
}

impl Admission for TokenBucket {
    fn admits(&mut self, now: SimTime, request: &RequestView, _: u64) -> bool {
        if request.workload != self.workload {
            return true;
        }
        self.level = self.burst.min(self.level + (now - self.filled).seconds() * self.per_second);
        self.filled = now;
        let price = match self.charge {
            Charge::OnePerRequest => 1.0,
            Charge::Tokens => f64::from(request.prompt_tokens) + f64::from(request.max_tokens),
        };
        // Arrival times are rounded to nanoseconds, which must not reject a client that keeps exactly to the rate.
        let admitted = self.level + self.per_second * 1e-9 >= price;
        if admitted {
            self.level -= price;
        }
        admitted
    }
}
