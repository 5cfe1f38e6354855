//! The kernel of servesim (time, queue, actor traits, random streams, units) and the deployment plan.

mod batch;
mod error;
pub mod files;
mod fingerprint;
pub mod plan;
mod time;
mod units;

pub use batch::{BatchShape, StepLine};
pub use error::{Error, Result, nearest};
pub use fingerprint::Fingerprint;
pub use time::{SimTime, Span};
pub use units::{Bandwidth, Bytes};
