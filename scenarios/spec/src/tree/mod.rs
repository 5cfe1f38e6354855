//! A file's settings as they are written, before they have types.

mod node;
mod reading;

pub use node::{Node, Origin, Value};
pub use reading::ReadError;
pub use servesim_sim::files::wording::same_name;
