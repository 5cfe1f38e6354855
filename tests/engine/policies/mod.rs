//! Each policy on a case small enough to work out by hand. Unless a test says otherwise, a step takes 10 ms.

mod admission;
mod disaggregation;
mod fleet;
mod host_tier;
mod routing;
mod within_a_replica;
