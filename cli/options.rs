//! The options that several commands share.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use servesim_actors::window_device::Device;
use servesim_scenarios::{Document, Runners};
use servesim_sim::Result;

#[derive(clap::Args)]
pub struct Settings {
    /// Change a setting, as in --set cluster.replicas=8. The value is YAML; null takes a setting away
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
}

impl Settings {
    /// `-` is standard input, and then the scenario's paths start from the working directory.
    pub fn load(&self, scenario: &Path) -> Result<Document> {
        let mut document = if scenario == Path::new("-") { Document::from_stdin() } else { Document::load(scenario) }?;
        self.settings.iter().try_for_each(|setting| document.set(setting))?;
        Ok(document)
    }
}

#[derive(clap::Args)]
pub struct Machine {
    /// How many simulations may run at once; it changes no result [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Where latencies are folded into windows and histograms: auto, cpu or cuda. It changes no result
    #[arg(long, default_value_t)]
    device: Device,
}

impl Machine {
    /// Starts the runners. Ctrl-C stops their runs, so that files half written are removed; a second one exits at once.
    pub fn start(&self) -> Result<Runners> {
        let runners = Runners::new(self.threads.and_then(|threads| NonZeroUsize::new(threads.into())), self.device)?;
        let host = Arc::clone(runners.host());
        runners.runtime().spawn(async move {
            if tokio::signal::ctrl_c().await.is_ok() {
                host.interrupt();
                tokio::signal::ctrl_c().await.ok();
                std::process::exit(crate::INTERRUPTED.into());
            }
        });
        Ok(runners)
    }
}
