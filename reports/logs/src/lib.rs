//! Logs written while a run goes on. Each appears whole when the run ends, or not at all.
//!
//! They are a crate apart from the reports because they run for each step, and so are worth optimising.

mod kv_events;
mod perfetto;
mod requests;
mod steps;

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

pub use kv_events::KvEventLog;
pub use perfetto::PerfettoLog;
pub use requests::RequestLog;
use serde::Serialize;
use servesim_actors::protocol::Outcome;
use servesim_sim::Result;
use servesim_sim::files::{self, AtomicFile};
pub use steps::StepLog;

/// The files of a run's logs. They come back here when the run ends, to be committed together with its report.
#[derive(Default)]
pub struct LogFiles(Arc<Mutex<Vec<AtomicFile>>>);

impl LogFiles {
    pub fn create(&self, path: &Path) -> Result<Sink> {
        Ok(Sink { file: AtomicFile::create(path)?, failure: None, record: Vec::new(), finished: Arc::clone(&self.0) })
    }

    pub fn finished(self) -> Vec<AtomicFile> {
        std::mem::take(&mut self.0.lock().expect("a push cannot panic"))
    }
}

/// Where one log writes. The actors cannot stop for a failed write, so it is kept until the run next asks.
pub struct Sink {
    file: AtomicFile,
    failure: Option<io::Error>,
    record: Vec<u8>,
    finished: Arc<Mutex<Vec<AtomicFile>>>,
}

impl Sink {
    fn text(&mut self, text: &str) {
        if self.failure.is_none() {
            self.failure = self.file.write_all(text.as_bytes()).err();
        }
    }

    fn json(&mut self, value: &impl Serialize) {
        self.record(value, "");
    }

    fn line(&mut self, value: &impl Serialize) {
        self.record(value, "\n");
    }

    /// In one write, so that two logs on standard output don't cut into each other's lines.
    fn record(&mut self, value: &impl Serialize, end: &str) {
        if self.failure.is_none() {
            self.record.clear();
            serde_json::to_writer(&mut self.record, value).expect("a record is plain data");
            self.record.extend(end.as_bytes());
            self.failure = self.file.write_all(&self.record).err();
        }
    }

    fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |cause| Err(files::write_error(self.file.path(), cause)))
    }

    fn finish(mut self) -> Result<()> {
        self.check()?;
        self.finished.lock().expect("a push cannot panic").push(self.file);
        Ok(())
    }
}

fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Completed => "completed",
        Outcome::Rejected(_) => "rejected",
        Outcome::Aborted => "aborted",
    }
}
