//! Integrals over time. Each is a count times nanoseconds, summed since the run began, so a difference gives a mean.

use std::ops::AddAssign;

use super::ids::PoolId;

/// The gauges of one replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    pub used_blocks: u128,
    pub running: u128,
    pub waiting: u128,
    /// The total time of the steps launched so far that contained a prefill.
    pub prefilling: u128,
}

impl AddAssign for Gauges {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.used_blocks += other.used_blocks;
        self.running += other.running;
        self.waiting += other.waiting;
        self.prefilling += other.prefilling;
    }
}

/// The gauges of the number of replicas in one pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolGauges {
    pub billed: u128,
    pub up: u128,
    /// The replicas that are up or draining.
    pub serving: u128,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FleetGauges {
    /// Empty at the start.
    pub pools: Vec<PoolGauges>,
    /// Requests in the gateway.
    pub gateway: u128,
}

impl FleetGauges {
    pub fn pool(&self, pool: PoolId) -> PoolGauges {
        self.pools.get(pool.index()).copied().unwrap_or_default()
    }
}
