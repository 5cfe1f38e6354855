//! Drives the built binary, as a user would. One module for each command.

mod calibrate;
mod check;
mod compare;
mod examples;
mod init;
mod inspect;
mod report;
mod size;
mod support;
mod sweep;
