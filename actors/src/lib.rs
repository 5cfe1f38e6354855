//! The simulated actors, their policies, and the window device.
//!
//! The [`protocol`] defines their messages, and the [`world`] delivers them. In the order that a request meets them:
//!
//! | Actor | Owns |
//! |---|---|
//! | [`request::Request`] | One request's life: arrival, first token, timeout, the next turn |
//! | [`router::Router`] | The gateway queue; admission and routing; the [`fleet`] |
//! | [`replica::Replicas`] | Each replica's ranks, their loop and its batches in flight; each rank's scheduler, KV pool and device |
//! | [`scheduler::Scheduler`] | One rank's sequences, and the rules that batch them |
//! | [`kv_pool::KvPool`] | One rank's blocks, prefix index and host tier |
//! | [`readback::DeviceReadback`] | One loop's GPU timeline and its links to the host |
//! | [`fabric::Fabric`] | The links that carry KV from prefill to decode replicas |
//! | [`trace_window::TraceWindow`] | The totals, and the gauges at each window's edge |
//! | [`window_device::WindowDevice`] | The grid and the histograms; the only one here on the wall clock |

pub mod engine;
pub mod fabric;
pub mod fleet;
pub mod kv_pool;
pub mod policy;
pub mod protocol;
pub mod readback;
pub mod replica;
pub mod request;
pub mod router;
pub mod scheduler;
pub mod sglang;
pub mod speculation;
pub mod timing;
pub mod trace_window;
pub mod window_device;
pub mod world;

/// A digest of this crate's sources, by which a sweep tells builds apart.
pub const SOURCES: &str = env!("SERVESIM_SOURCES");
