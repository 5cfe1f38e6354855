//! `servesim check`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> servesim_sim::Result<std::process::ExitCode> {
    Err(servesim_sim::Error::new("check is not built yet"))
}
