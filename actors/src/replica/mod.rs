//! The replicas. Each is one or more *ranks*: a scheduler and its KV pool.
//!
//! An *engine loop* plans, launches and delivers the batches of the ranks that step together, on its own device. So a
//! replica has one loop, unless its ranks are independent: then each has its own.

mod actor;
mod balancer;
mod engine_loop;
mod in_flight;
mod rank;
mod reported_cache;
mod reporter;
mod stepper;
mod stretch;
mod wave;

pub use actor::{Replicas, Totals};
pub use balancer::{Balancer, Counts};
pub use rank::Subscribers;
pub use reported_cache::ReportedCache;
