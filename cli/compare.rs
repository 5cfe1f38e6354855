//! `servesim compare`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> servesim_sim::Result<std::process::ExitCode> {
    Err(servesim_sim::Error::new("compare is not built yet"))
}
