//! Logs written while a run goes on. Each appears whole when the run ends, or not at all.

mod kv_events;
mod perfetto;
mod requests;
mod steps;

use std::io::{self, Write};
use std::path::Path;

pub use kv_events::KvEventLog;
pub use perfetto::PerfettoLog;
pub use requests::RequestLog;
use serde::Serialize;
use servesim_actors::message::Outcome;
use servesim_sim::Result;
use servesim_sim::files::{self, AtomicFile};
pub use steps::StepLog;

/// The actors cannot stop for a failed write, so it is kept until the run next asks.
struct Sink {
    file: AtomicFile,
    failure: Option<io::Error>,
}

impl Sink {
    fn create(path: &Path) -> Result<Self> {
        Ok(Self { file: AtomicFile::create(path)?, failure: None })
    }

    fn attempt(&mut self, write: impl FnOnce(&mut AtomicFile) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = write(&mut self.file).err();
        }
    }

    fn text(&mut self, text: &str) {
        self.attempt(|file| file.write_all(text.as_bytes()));
    }

    fn json(&mut self, value: &impl Serialize) {
        self.attempt(|file| Ok(serde_json::to_writer(file, value)?));
    }

    fn line(&mut self, value: &impl Serialize) {
        self.json(value);
        self.text("\n");
    }

    fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |cause| Err(files::write_error(self.file.path(), cause)))
    }

    fn finish(mut self) -> Result<()> {
        self.check()?;
        self.file.commit()
    }
}

fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Completed => "completed",
        Outcome::Rejected(_) => "rejected",
        Outcome::Aborted => "aborted",
    }
}
