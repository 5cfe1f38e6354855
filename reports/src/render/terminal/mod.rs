//! Each command's result, as it is printed for a person.

pub mod calibrate;
pub mod compare;
mod deploy;
pub mod inspect;
pub mod layout;
pub mod plan;
pub mod run;
pub mod size;
pub mod snapshot;
pub mod sweep;
