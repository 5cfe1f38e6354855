//! The passes whose batches the device has been given, and whose tokens are not yet delivered.

use servesim_sim::SimTime;

use crate::scheduler::Ring;

/// When each pass's step ends. None for a pass that launched nothing.
pub type InFlight = Ring<Option<SimTime>>;
