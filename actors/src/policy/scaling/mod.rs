//! How many replicas the load needs. The fleet's autoscaler reads the metrics, runs the timers and resizes the pool.

pub mod hpa;
mod interface;
mod kv_use;
mod queue_depth;

pub use interface::{Demand, Scaling};
pub use kv_use::KvUse;
pub use queue_depth::QueueDepth;
