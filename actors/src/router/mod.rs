//! The router actor: the gateway in front of the replicas. It admits, routes, and keeps the fleet at its size.
//!
//! It knows a replica's load by counting what it sent there and what was reported done. Requests wait here only while
//! no replica of the pool that they need is up; otherwise they queue at their replica, as they do with vLLM.

mod actor;
mod gateway;
mod observed;
mod shortlist;
mod view;

pub use actor::{Router, RouterPeers};
