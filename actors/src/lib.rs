//! The simulated actors, their policies, and the window device.

pub mod trace_event;
pub mod window_device;
