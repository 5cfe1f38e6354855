//! Traces read row by row, or whole and once for all the runs that share them.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use servesim_sim::{Error, Fingerprint, Result};
use sha2::{Digest, Sha256};

use super::history::{Histories, Step};
use crate::spec::{PrefixReuse, WorkloadSpec};
use crate::trace::{Measured, Options, Reader, Row};

/// A file, and all that decides how its rows are read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TraceSource {
    pub path: PathBuf,
    options: Options,
    /// None where the hash ids are not used.
    block_size: Option<Option<u32>>,
    pub(super) reuse: PrefixReuse,
}

impl TraceSource {
    /// The trace that a workload replays.
    pub fn of(spec: &WorkloadSpec) -> Option<Self> {
        let reuse = if spec.increments { PrefixReuse::None } else { spec.prefix_reuse.unwrap_or_default() };
        Some(Self { block_size: Some(spec.trace_block_size), reuse, ..Self::for_lengths(spec.trace.as_ref()?, spec) })
    }

    pub(super) fn for_lengths(path: &Path, spec: &WorkloadSpec) -> Self {
        let filter = spec.filter.clone().unwrap_or_default();
        let options = Options { columns: spec.columns.clone(), benchmark: spec.benchmark, filter };
        Self { path: path.to_owned(), options, block_size: None, reuse: PrefixReuse::None }
    }
}

/// What is known of a trace once all of it is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceFacts {
    /// A digest of the requests, which does not depend on the file's format.
    pub fingerprint: Fingerprint,
    pub skipped: u64,
    pub caveats: Vec<String>,
    pub prefixes: Prefixes,
}

/// Where a trace's cache hits come from. If its rows differ, the last variant that applies to any row is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prefixes {
    Unknown,
    Sessions,
    Ids,
    Logged,
}

/// Reads rows, checks their hash ids, and digests them.
pub(super) struct Scan {
    pub source: TraceSource,
    pub row: Row,
    pub block_size: u32,
    reader: Reader,
    prefixes: Prefixes,
    first_arrival: Option<i64>,
    digest: Sha256,
    undigested: Vec<u8>,
}

impl Scan {
    pub fn open(source: TraceSource) -> Result<Self> {
        let reader = Reader::open(&source.path, &source.options)?;
        let block_size = source.block_size.flatten().unwrap_or(reader.block_size());
        let digest = Sha256::new_with_prefix(block_size.to_le_bytes());
        Ok(Self {
            source,
            row: Row::default(),
            block_size,
            reader,
            prefixes: Prefixes::Unknown,
            first_arrival: None,
            digest,
            undigested: Vec::new(),
        })
    }

    pub fn has_arrivals(&self) -> bool {
        self.reader.has_arrivals()
    }

    /// Refills `row`. False at the end.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if !self.reader.read(&mut self.row)? {
            return Ok(false);
        }
        if self.source.block_size.is_some() {
            self.row.check_hash_ids(self.block_size).map_err(|error| error.file(&self.source.path))?;
        }
        let row = &mut self.row;
        row.cached_tokens = row.cached_tokens.filter(|_| self.source.reuse == PrefixReuse::Logged);
        row.check_cached_tokens().map_err(|error| error.file(&self.source.path))?;
        if row.cached_tokens > Some(0) {
            self.prefixes = Prefixes::Logged;
        } else if row.has_ids() {
            self.prefixes = self.prefixes.max(Prefixes::Ids);
        }
        self.digest_row();
        Ok(true)
    }

    pub fn finish(self) -> TraceFacts {
        let digest = self.digest.chain_update(self.undigested).chain_update(self.reader.skipped().to_le_bytes());
        TraceFacts {
            fingerprint: Fingerprint(digest.finalize().into()),
            skipped: self.reader.skipped(),
            caveats: self.reader.caveats(),
            prefixes: self.prefixes,
        }
    }

    /// Most rows have few of the optional fields, so a mask says which follow.
    #[inline]
    fn digest_row(&mut self) {
        let (row, bytes) = (&self.row, &mut self.undigested);
        let arrival = row.arrival.map(|arrival| (arrival - *self.first_arrival.get_or_insert(arrival)) as u64);
        let tokens = (row.input_ids.len() as u64) << 32 | row.output_ids.len() as u64;
        let optional = [
            arrival,
            row.session,
            row.delay.map(|delay| delay.0),
            (row.priority != 0).then_some(row.priority as u64),
            (tokens != 0).then_some(tokens),
        ];
        let mask = optional.iter().fold(0, |mask, field| mask << 1 | u32::from(field.is_some()));
        // No length reaches the top bit, which says that `cached_tokens` follow.
        let output = row.output_tokens | u32::from(row.cached_tokens.is_some()) << 31;
        let lengths = [row.input_tokens, output, (row.hash_ids.len() as u32) << optional.len() | mask];
        bytes.extend_from_slice(lengths.map(u32::to_le_bytes).as_flattened());
        row.cached_tokens.iter().for_each(|cached| bytes.extend_from_slice(&cached.to_le_bytes()));
        optional.iter().flatten().for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()));
        bytes.extend(row.hash_ids.iter().flat_map(|id| id.to_le_bytes()));
        row.input_ids.iter().chain(&row.output_ids).for_each(|token| bytes.extend_from_slice(&token.to_le_bytes()));
        if !row.accepted.is_empty() {
            bytes.extend_from_slice(format!("accepted {:?}", row.accepted).as_bytes());
        }
        if row.max_tokens.is_some() || row.ignore_eos.is_some() {
            bytes.extend_from_slice(format!("declares {:?} {:?}", row.max_tokens, row.ignore_eos).as_bytes());
        }
        if bytes.len() >= 1 << 14 {
            self.digest.update(&bytes);
            bytes.clear();
        }
    }
}

/// A row in as little memory as it needs: the longest traces mostly have only a time and two lengths.
enum Stored {
    Plain { index: u32, input_tokens: u32, output_tokens: u32, arrival: i64 },
    Full(Box<Row>),
}

/// For each row of a session, the positions of the turns before and after it.
type Links = FxHashMap<u32, (Option<u32>, Option<u32>)>;

struct SessionRow {
    session: u64,
    position: u32,
    /// The row's arrival time. None if it waits for the turn before.
    time: Option<i64>,
    step: Step,
}

/// A session's turns are ordered by time if each has its own time, and otherwise as in the file.
fn link_turns(mut rows: Vec<SessionRow>, reuse: PrefixReuse) -> (Links, Histories) {
    rows.sort_by_key(|row| row.session);
    let (mut links, mut histories) = (Links::default(), Histories::default());
    for turns in rows.chunk_by_mut(|a, b| a.session == b.session).filter(|turns| turns.len() > 1) {
        if turns.iter().all(|turn| turn.time.is_some()) {
            turns.sort_by_key(|turn| turn.time);
        }
        if reuse != PrefixReuse::None {
            histories.add(&turns.iter().map(|turn| turn.step).collect::<Vec<_>>());
        }
        let at = |place: Option<usize>| Some(turns.get(place?)?.position);
        links
            .extend(turns.iter().enumerate().map(|(n, turn)| (turn.position, (at(n.checked_sub(1)), at(Some(n + 1))))));
    }
    (links, histories)
}

/// A whole trace.
pub struct Recording {
    pub(super) path: PathBuf,
    pub(super) block_size: u32,
    pub(super) has_arrivals: bool,
    rows: Vec<Stored>,
    turns: Links,
    pub(super) histories: Histories,
    /// The positions of all rows, by arrival. Those without one come first, in the file's order.
    pub(super) by_arrival: Vec<u32>,
    facts: TraceFacts,
}

impl Recording {
    fn load(source: &TraceSource, interrupted: &AtomicBool) -> Result<Self> {
        let mut scan = Scan::open(source.clone())?;
        let (mut rows, mut in_sessions) = (Vec::new(), Vec::new());
        while scan.advance()? {
            let (row, position) = (&scan.row, rows.len() as u32);
            if interrupted.load(Ordering::Relaxed) {
                return Err(Error::interrupted());
            }
            if row.index >= super::MOST_REQUESTS {
                let error = Error::new(format!("the trace has more than the limit of {} rows", super::MOST_REQUESTS));
                return Err(error.file(&source.path).line(row.line).remedy("use a shorter part of the trace"));
            }
            if let Some(session) = row.session {
                let time = row.arrival.filter(|_| row.delay.is_none());
                in_sessions.push(SessionRow { session, position, time, step: Step::of(position, row) });
            }
            let &Row { index, line, arrival, input_tokens, output_tokens, .. } = row;
            let plain = *row == Row { index, line, arrival, input_tokens, output_tokens, ..Row::default() };
            rows.push(match plain {
                true => {
                    Stored::Plain { index: index as u32, input_tokens, output_tokens, arrival: arrival.unwrap_or(-1) }
                }
                false => Stored::Full(Box::new(row.clone())),
            });
        }
        let mut by_arrival: Vec<u32> = (0..rows.len() as u32).collect();
        by_arrival.sort_by_key(|position| match &rows[*position as usize] {
            Stored::Plain { arrival, .. } => *arrival,
            Stored::Full(row) => row.arrival.unwrap_or(-1),
        });
        let (path, block_size, has_arrivals) = (source.path.clone(), scan.block_size, scan.has_arrivals());
        let ((turns, histories), mut facts) = (link_turns(in_sessions, source.reuse), scan.finish());
        facts.caveats.extend(histories.caveat());
        if !histories.is_empty() {
            facts.prefixes = facts.prefixes.max(Prefixes::Sessions);
        }
        Ok(Self { path, block_size, has_arrivals, rows, turns, histories, by_arrival, facts })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The rows of the file up to the last that is kept, skipped ones included.
    pub(super) fn numbered_rows(&self) -> u64 {
        (self.len() as u32).checked_sub(1).map_or(0, |last| self.with_row(last, |row| row.index + 1))
    }

    pub fn facts(&self) -> &TraceFacts {
        &self.facts
    }

    /// The rows that have measured latencies: each one's number, and its latencies.
    pub fn measured(&self) -> impl Iterator<Item = (u64, Measured)> {
        (0..self.len() as u32).filter_map(|position| self.with_row(position, |row| Some((row.index, row.measured?))))
    }

    #[inline]
    pub(super) fn with_row<T>(&self, position: u32, read: impl FnOnce(&Row) -> T) -> T {
        match self.rows[position as usize] {
            Stored::Full(ref row) => read(row),
            Stored::Plain { index, input_tokens, output_tokens, arrival } => {
                let arrival = (arrival >= 0).then_some(arrival);
                read(&Row { index: index.into(), arrival, input_tokens, output_tokens, ..Row::default() })
            }
        }
    }

    pub(super) fn lengths(&self, position: usize) -> [u32; 2] {
        self.with_row(position as u32, |row| [row.input_tokens, row.output_tokens])
    }

    pub(super) fn turn_before(&self, position: u32) -> Option<u32> {
        self.turns.get(&position)?.0
    }

    pub(super) fn turn_after(&self, position: u32) -> Option<u32> {
        self.turns.get(&position)?.1
    }
}

/// The traces that have been read whole.
#[derive(Default)]
pub struct Recordings {
    loaded: Mutex<FxHashMap<TraceSource, Result<Arc<Recording>>>>,
    interrupted: Arc<AtomicBool>,
}

impl Recordings {
    pub(crate) fn new(interrupted: Arc<AtomicBool>) -> Self {
        Self { loaded: Mutex::default(), interrupted }
    }

    /// The lock is held while a file is read, so that runners which want it together wait for one reading.
    pub fn get(&self, source: &TraceSource) -> Result<Arc<Recording>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        loaded.entry(source.clone()).or_insert_with(|| Recording::load(source, &self.interrupted).map(Arc::new)).clone()
    }

    /// A trace is not streamed if it is already loaded, or if it is a pipe, which cannot be read twice.
    pub(super) fn may_stream(&self, source: &TraceSource) -> bool {
        source.path.is_file() && self.loaded.lock().is_ok_and(|loaded| !loaded.contains_key(source))
    }
}
