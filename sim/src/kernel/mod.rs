//! Time, the event queue, actors, random streams, units and errors. It knows nothing of replicas.

mod actor;
mod error;
mod fingerprint;
mod min_queue;
mod min_tree;
mod prefetch;
mod queue;
mod random;
mod slab;
mod time;
mod units;

pub use actor::{Actor, Ask};
pub use error::{Error, ErrorKind, Result, Warning, nearest};
pub use fingerprint::Fingerprint;
pub use min_queue::MinQueue;
pub use min_tree::{MinTree, Winner};
pub use prefetch::prefetch;
pub use queue::{Alarm, Phase, Queue, Turn};
pub use random::{Draws, Stream};
pub use slab::{Key, Slab};
pub use time::{SimTime, Span};
pub use units::{Bandwidth, Bytes};
