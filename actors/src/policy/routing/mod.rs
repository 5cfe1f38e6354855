//! Which replica serves a request.

mod cache_aware;
mod draw;
mod dynamo;
mod interface;
mod least_kv;
mod least_loaded;
mod llm_d;
mod power_of_two;
mod prefix_aware;
mod prompt;
mod random;
mod round_robin;
mod session_affinity;

pub use cache_aware::{CacheAware, CacheAwareConfig, OnHit};
pub use dynamo::{DynamoConfig, DynamoKv};
pub use interface::{Announced, FleetView, Polled, Reads, Routing, Subscription, Weights, cheapest};
pub use least_kv::LeastKv;
pub use least_loaded::LeastLoaded;
pub use llm_d::{LlmD, LlmDConfig};
pub use power_of_two::PowerOfTwo;
pub use prefix_aware::{PrefixAware, PrefixAwareConfig};
pub use prompt::Prompt;
pub use random::Random;
pub use round_robin::RoundRobin;
pub use session_affinity::SessionAffinity;

pub use crate::protocol::{Load, ReplicaId, RequestView};
