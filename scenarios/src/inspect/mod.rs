//! What a trace contains, and how much a cache could save. The file is read once. The order of its rows matters only
//! among rows with the same arrival time.

mod lengths;
mod load;
mod reuse;
mod ticks;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rustc_hash::FxHashMap;
use serde::Serialize;
use servesim_sim::{Error, Result, Warning};

use crate::trace::{Options, Reader, Row};
pub use lengths::Lengths;
use lengths::Tally;
use load::Timeline;
pub use load::{Burstiness, Load, LoadWindow};
pub use reuse::CachePoint;
use reuse::Prefixes;
use ticks::Ticks;

/// The version of `Inspection` as JSON.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub options: Options,
    /// The tokens that one hash id covers; unset, the format's own.
    pub block_size: Option<u32>,
    /// The cache sizes to try; if there are none, a range that suits the trace.
    pub cache_tokens: Vec<u64>,
    /// Rises as the file is read, for a progress bar.
    pub bytes_read: Arc<AtomicU64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Inspection {
    pub format: u32,
    pub trace_format: &'static str,
    pub requests: u64,
    pub skipped: u64,
    /// Conversations of two turns or more.
    pub sessions: u64,
    /// Requests that carry measured latencies.
    pub measured: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub input_lengths: Lengths,
    pub output_lengths: Lengths,
    /// From the first arrival to the last. None in a file of lengths only.
    pub span_s: Option<f64>,
    /// None unless some time passes between arrivals.
    pub load: Option<Load>,
    /// The size of the blocks that the hit ratios count. None where no row has ids.
    pub block_size: Option<u32>,
    /// The smallest cache that never evicts.
    pub distinct_tokens: u64,
    pub ideal_hit_ratio: f64,
    pub lru: Vec<CachePoint>,
    /// The share of prompt tokens that the rows' `cached_tokens` make. None where no row has them.
    pub logged_hit_ratio: Option<f64>,
    pub warnings: Vec<Warning>,
}

pub fn inspect(path: &Path, settings: &Settings) -> Result<Inspection> {
    let mut reader = Reader::open_counting(path, &settings.options, Arc::clone(&settings.bytes_read))?;
    let mut survey = Survey::new(settings.block_size.unwrap_or(reader.block_size()));
    let mut row = Row::default();
    while reader.read(&mut row)? {
        survey.add(&row).map_err(|error| error.file(path).line(row.line))?;
    }
    survey.finish(&reader, settings).map_err(|error| error.file(path))
}

struct Survey {
    inputs: Tally,
    outputs: Tally,
    timeline: Timeline,
    ticks: Ticks,
    prefixes: Prefixes,
    sessions: FxHashMap<u64, Session>,
    cached_tokens: Option<u64>,
    measured: u64,
    untimed: u64,
}

struct Session {
    has_several_turns: bool,
    last_turn: i64,
}

impl Survey {
    fn new(block_size: u32) -> Self {
        Self {
            inputs: Tally::default(),
            outputs: Tally::default(),
            timeline: Timeline::default(),
            ticks: Ticks::default(),
            prefixes: Prefixes::new(block_size),
            sessions: FxHashMap::default(),
            cached_tokens: None,
            measured: 0,
            untimed: 0,
        }
    }

    fn add(&mut self, row: &Row) -> Result<()> {
        row.check_cached_tokens()?;
        if let Some(cached) = row.cached_tokens {
            *self.cached_tokens.get_or_insert(0) += u64::from(cached);
        }
        self.inputs.add(row.input_tokens);
        self.outputs.add(row.output_tokens);
        self.measured += u64::from(row.measured.is_some());
        match row.arrival {
            Some(arrival) => {
                self.timeline.add(arrival, row);
                self.ticks.add(arrival);
            }
            None => self.untimed += 1,
        }
        let mut time = row.arrival.unwrap_or(0);
        if let Some(id) = row.session {
            let previous = self.sessions.get(&id).map(|session| session.last_turn);
            if let (None, Some(previous)) = (row.arrival, previous) {
                // Nothing is simulated here, so the previous answer is taken to need no time.
                time = previous.saturating_add_unsigned(row.delay.unwrap_or_default().0);
            }
            self.sessions.insert(id, Session { has_several_turns: previous.is_some(), last_turn: time });
        }
        self.prefixes.add(time, row)
    }

    fn finish(self, reader: &Reader, settings: &Settings) -> Result<Inspection> {
        let skipped = reader.skipped();
        if self.inputs.count() == 0 {
            return Err(Error::new("no request has both a prompt and an output")
                .remedy("check the token counts in the file, and that its requests succeeded"));
        }
        if settings.block_size.is_some() && !self.prefixes.uses_hash_ids() {
            return Err(Error::new("`trace_block_size` has no effect, because no prompt is given by `hash_ids`")
                .remedy("remove this option"));
        }
        let mut warnings = Vec::new();
        let mut warn = |code, message| warnings.push(Warning::new(code, message));
        if skipped > 0 {
            warn("skipped", format!("rows skipped because they failed, or have no prompt or no output: {skipped}"));
        }
        if reader.has_arrivals() && self.untimed > 0 {
            warn(
                "untimed",
                format!(
                    "turns that have no timestamp and wait for the previous answer are left out of the load and \
                     the span: {}",
                    self.untimed
                ),
            );
        }
        if let Some((tick, each)) = self.ticks.find() {
            let message = format!(
                "the timestamps come in ticks of {tick}, so about {each:.1} requests arrive at once, which makes \
                 tail latencies look worse than they were; set `jitter: {tick}` on the workload"
            );
            warn("coarse_timestamps", message);
        }
        reader.caveats().into_iter().for_each(|caveat| warn("trace", caveat));

        let block_size = self.prefixes.block_size();
        let reuse = self.prefixes.replay(&settings.cache_tokens, self.inputs.total());
        Ok(Inspection {
            format: FORMAT,
            trace_format: reader.format().name(),
            requests: self.inputs.count(),
            skipped,
            sessions: self.sessions.values().filter(|session| session.has_several_turns).count() as u64,
            measured: self.measured,
            input_tokens: self.inputs.total(),
            output_tokens: self.outputs.total(),
            input_lengths: self.inputs.lengths(),
            output_lengths: self.outputs.lengths(),
            span_s: self.timeline.span().map(|span| span.seconds()),
            load: self.timeline.load(),
            block_size,
            distinct_tokens: reuse.distinct_tokens,
            ideal_hit_ratio: reuse.ideal_hit_ratio,
            lru: reuse.lru,
            logged_hit_ratio: self.cached_tokens.map(|cached| cached as f64 / self.inputs.total() as f64),
            warnings,
        })
    }
}
