//! What an attempt at a prefill may still take from the window pool, in tokens.

use crate::kv_pool::RadixPool;

pub struct WindowBudget {
    pub window: i64,
    pub page: i64,
    pub capacity: i64,
    pub claimed: i64,
}

impl WindowBudget {
    pub fn left(&self, pool: &RadixPool) -> i64 {
        i64::from(pool.free_windows().unwrap_or_default()) * self.page - self.claimed
    }

    /// The tokens needed for a prefill of `tokens`, in chunks of at most `limit`, and for the answer after it.
    pub fn need(&self, tokens: i64, answer: u32, limit: i64) -> i64 {
        (tokens.min(limit) - self.window).max(0) + (tokens + i64::from(answer)).min(self.window) + self.page
    }

    /// The chunk limit with which the request is admitted, or None if it is refused. The limit is lowered only for a
    /// request that would not fit in the empty pool.
    pub fn admit(&self, tokens: i64, answer: u32, limit: i64, pool: &RadixPool) -> Option<i64> {
        let (need, left) = (self.need(tokens, answer, limit), self.left(pool));
        if need < left {
            return Some(limit);
        }
        let most = (left - self.need(0, answer, limit)) / self.page * self.page;
        (need >= self.capacity && most > 0 && limit < i64::MAX).then(|| limit.min(most))
    }
}
