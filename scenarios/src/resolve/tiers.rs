//! The shared cache, and the price of cache memory outside the GPUs.

use servesim_actors::engine::SharedTier;
use servesim_sim::plan::KvLayout;
use servesim_sim::{Bytes, Result, Span};

use super::check::{maybe_within, require, unused, within};
use super::{Pool, Scenario};
use crate::spec::{CacheSpec, Spec};

const GIB: f64 = (1u64 << 30) as f64;
const MOST_BLOCKS: u64 = 1 << 31;

/// For a pool that prefills. `layout` is None without a model.
pub fn shared(cache: &CacheSpec, layout: Option<&KvLayout>) -> Result<Option<SharedTier>> {
    let Some((shared, layout)) = cache.shared().zip(layout) else { return Ok(None) };
    let (key, block_bytes) = ("cache.shared.size", layout.host_block_bytes);
    let blocks = shared.size.0 / block_bytes;
    require(blocks > 0, key, "the size is less than one block of KV cache", "raise this value")?;
    require(
        blocks <= MOST_BLOCKS,
        key,
        format!("the size is more than the limit of {MOST_BLOCKS} blocks"),
        "lower this value",
    )?;
    let latency = within("cache.shared.latency", shared.latency, Span::ZERO..=Span::SECOND * 60)?;
    Ok(Some(SharedTier { blocks: blocks as u32, block_bytes, bandwidth: shared.bandwidth, latency }))
}

pub fn check_prices(spec: &Spec) -> Result<()> {
    let shared = spec.cache.shared.as_ref().and_then(|shared| shared.price_per_gib_hour);
    for (name, price) in
        [("host_price_per_gib_hour", spec.cache.host_price_per_gib_hour), ("shared.price_per_gib_hour", shared)]
    {
        maybe_within(&format!("cache.{name}"), price, 0.0..=1e9)?;
        let has_no_effect = price.is_some() && spec.price_per_gpu_hour.is_none();
        unused("cache.", &[(name, has_no_effect)], "without a `price_per_gpu_hour`")?;
    }
    Ok(())
}

fn price_of(Bytes(bytes): Bytes, per_gib: Option<f64>) -> f64 {
    per_gib.map_or(0.0, |price| price * bytes as f64 / GIB)
}

impl Scenario {
    /// The hourly price of one replica's host cache. 0 if no price is given.
    pub fn host_price_per_hour(&self, pool: &Pool) -> f64 {
        let cache = &self.spec.cache;
        if pool.engine.host_blocks > 0 { price_of(cache.host_size, cache.host_price_per_gib_hour) } else { 0.0 }
    }

    pub fn shared_price_per_hour(&self) -> f64 {
        self.spec.cache.shared().map_or(0.0, |shared| price_of(shared.size, shared.price_per_gib_hour))
    }

    /// The price keys that are missing for cache memory outside the GPUs, which therefore counts as free.
    pub fn missing_memory_prices(&self) -> Vec<&'static str> {
        let cache = &self.spec.cache;
        let lacking = [
            ("cache.host_price_per_gib_hour", cache.host_size.0 > 0 && cache.host_price_per_gib_hour.is_none()),
            ("cache.shared.price_per_gib_hour", cache.shared().is_some_and(|own| own.price_per_gib_hour.is_none())),
        ];
        lacking.into_iter().filter_map(|(key, lacks)| lacks.then_some(key)).collect()
    }
}
