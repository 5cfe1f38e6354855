//! The fleet's replicas: their pools, start-up, failure and billing, and the autoscalers that size them.

mod autoscaler;
mod config;
mod history;
mod kubernetes;
mod members;
mod observation;
mod tracking;

pub use autoscaler::Autoscaler;
pub use config::{
    AutoscaleConfig, Controller, Factory, FleetConfig, Gauge, Keda, KubernetesConfig, PoolConfig, Target,
};
pub use history::{Heading, History, Resize, Swing};
pub use members::Fleet;
pub use observation::Observation;
