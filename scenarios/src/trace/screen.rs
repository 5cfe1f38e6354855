//! Decides what a row of a CSV or JSON file is: a request, a failure, or something that was not asked for.
//!
//! A trace lists only requests, so a row without lengths is an error there. A log also contains failures, health checks
//! and spans of other work.

use rustc_hash::FxHashMap;
use servesim_sim::{Result, Span};
use xxhash_rust::xxh3::xxh3_64;

use super::cells::{Cells, TraceCell};
use super::fields::Field;
use super::names::Name;
use super::paths::{Note, Role};
use super::selection::Selection;
use super::spelling::Spelling;
use super::{Columns, Filter, Format, MAX_TOKENS, Measured, Next, Row, number};

/// How many spans are remembered at least, to find another span of the same request.
const REMEMBERED_SPANS: usize = 1 << 16;
/// Spans that sum up the calls beneath them, or generate nothing.
const OTHER_OPERATIONS: &str = "invoke_agent invoke_workflow create_agent execute_tool embeddings retrieval agent \
                                chain tool embedding retriever reranker";

/// The values of a row that are not fields of a `Row`, such as its status code.
#[derive(Default)]
pub struct Notes<'a>(Vec<(Role, TraceCell<'a>)>);

impl<'a> Notes<'a> {
    /// In order of preference.
    pub fn add(&mut self, role: Role, cell: TraceCell<'a>) {
        if !cell.is_blank() {
            self.0.push((role, cell));
        }
    }

    fn of(&self, role: Role) -> Option<&TraceCell<'a>> {
        self.0.iter().find(|(own, _)| *own == role).map(|(_, cell)| cell)
    }

    fn get(&self, note: Note) -> Option<&TraceCell<'a>> {
        self.of(Role::Tells(note))
    }

    fn all(&self, note: Note) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter(move |(role, _)| *role == Role::Tells(note)).map(|(_, cell)| cell.text)
    }

    fn is_among(&self, note: Note, words: &str) -> bool {
        self.all(note).any(|text| is_among(text, words))
    }

    fn has_failed(&self) -> bool {
        let is_error_code = |text| number::scaled(text, 0).is_some_and(|code| (400..600).contains(&code.value));
        self.all(Note::Status).any(is_error_code)
            || self.is_among(Note::Status, "failure failed error status_code_error")
            || self.all(Note::Error).any(|text| !is_among(text, "false 0 0.0 200 {} []"))
    }
}

fn is_among(text: &[u8], words: &str) -> bool {
    words.split(' ').any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}

pub struct Screen {
    /// None for a trace.
    log: Option<Format>,
    /// False if `columns` names the column of cached tokens.
    finds_cached_tokens: bool,
    pub selection: Selection,
    /// The reporter of each request, keyed by trace id and both lengths. The first map has the latest spans, and the
    /// second the spans before those.
    spans: [FxHashMap<(u64, u32, u32), u64>; 2],
    repeated: u64,
    uncounted: u64,
    gateway_hits: u64,
}

impl Screen {
    pub fn new(log: Option<Format>, columns: &Columns, filter: &Filter) -> Self {
        let (finds_cached_tokens, selection) = (columns.cached_tokens.is_none(), Selection::new(filter));
        Self {
            log,
            finds_cached_tokens,
            selection,
            spans: Default::default(),
            repeated: 0,
            uncounted: 0,
            gateway_hits: 0,
        }
    }

    #[inline]
    pub fn takes(&mut self, cells: &Cells, notes: &Notes) -> bool {
        let model = cells.get(Field::Model).map(|cell| cell.text);
        self.selection.takes(model, |key| notes.of(Role::Selects(key)).map(|cell| cell.text))
    }

    /// Fills a cleared row. One that failed is left without lengths.
    pub fn fill(&mut self, cells: &Cells, notes: &Notes, spelling: &mut Spelling, row: &mut Row) -> Result<Next> {
        if !self.takes(cells, notes) {
            // The session's next turn may count its delay from this one.
            let _ = spelling.fill(cells, row);
            return Ok(Next::Unwanted);
        }
        let has_lengths = cells.has_lengths();
        if self.log == Some(Format::OpenTelemetry)
            && (notes.is_among(Note::Operation, OTHER_OPERATIONS) || !has_lengths && cells.get(Field::Model).is_none())
        {
            return Ok(Next::Unwanted);
        }
        if notes.has_failed() && (self.log.is_some() || !has_lengths) {
            return Ok(Next::Row);
        }
        if self.log.is_some() && !has_lengths {
            self.uncounted += 1;
            return Ok(Next::Row);
        }
        if notes.is_among(Note::GatewayHit, "true t 1") {
            self.gateway_hits += 1;
            return Ok(Next::Row);
        }
        spelling.fill(cells, row)?;
        if let Some(read) = notes.get(Note::CacheRead).filter(|_| !row.has_ids()) {
            let hit = add_cache_counts(read, cells, notes, spelling, row)?;
            row.cached_tokens = row.cached_tokens.or(self.finds_cached_tokens.then_some(hit));
        }
        if self.log.is_some() {
            row.measured = measured(cells, notes, spelling, row)?;
        }
        if self.is_repeated(notes, row) {
            return Ok(Next::Unwanted);
        }
        if let Some(model) = cells.get(Field::Model).filter(|_| row.input_tokens > 0 && row.output_tokens > 0) {
            self.selection.count(model.text);
        }
        Ok(Next::Row)
    }

    /// A client, a gateway and a server may each write a span for one request.
    fn is_repeated(&mut self, notes: &Notes, row: &Row) -> bool {
        let Some(trace) = notes.get(Note::TraceId) else { return false };
        let hash = |note| notes.get(note).map_or(0, |cell| xxh3_64(cell.text));
        let reporter = hash(Note::SpanName) ^ hash(Note::Service).rotate_left(1);
        let key = (xxh3_64(trace.text), row.input_tokens, row.output_tokens);
        if self.spans[0].len() == REMEMBERED_SPANS {
            self.spans.swap(0, 1);
            self.spans[0].clear();
        }
        let earlier = self.spans[1].get(&key).copied().unwrap_or(reporter);
        let is_repeated = *self.spans[0].entry(key).or_insert(earlier) != reporter;
        self.repeated += u64::from(is_repeated);
        is_repeated
    }

    pub fn caveats(&self) -> impl Iterator<Item = String> {
        let counts = [
            (
                self.uncounted,
                "rows were skipped because they lack token counts, although they show no failure. If they are \
                 requests, the simulated load is too low",
            ),
            (self.gateway_hits, "skipped rows were answered from the gateway's own cache"),
            (self.repeated, "spans were skipped because another span of the same trace reports the same request"),
        ];
        let counted = counts.into_iter().filter(|(rows, _)| *rows > 0).map(|(rows, what)| format!("{rows} {what}"));
        counted.chain(self.selection.caveat())
    }
}

/// Anthropic's `input_tokens` are those that were neither read from the cache nor written to it. A gateway that
/// translates them to `prompt_tokens` has added all three. Returns the tokens read.
fn add_cache_counts(
    read: &TraceCell,
    cells: &Cells,
    notes: &Notes,
    spelling: &mut Spelling,
    row: &mut Row,
) -> Result<u32> {
    let hit = spelling.tokens(read)?;
    let holder = Name::new(read.name).letters().replace("cacheread", "");
    if cells.get(Field::InputTokens).is_some_and(|prompt| Name::new(prompt.name).letters() == holder) {
        let written = notes.get(Note::CacheWrite).map_or(Ok(0), |cell| spelling.tokens(cell))?;
        row.input_tokens += hit + written;
        if row.input_tokens > MAX_TOKENS {
            return Err(read
                .fault("and the prompt is above the limit of 100 million tokens")
                .remedy("correct the row, or remove it"));
        }
    }
    Ok(hit)
}

/// A log's latencies, stated or between its times. Zero or less stands for none.
fn measured(cells: &Cells, notes: &Notes, spelling: &mut Spelling, row: &Row) -> Result<Option<Measured>> {
    let is_set = |cell: &&TraceCell| number::scaled(cell.text, 9).is_none_or(|number| number.value > 0);
    let mut latency = |field, note| -> Result<Option<Span>> {
        let stated = cells.get(field).filter(|cell| cell.unit.is_some());
        match (stated.filter(is_set), notes.get(note).filter(is_set), row.arrival) {
            (Some(cell), ..) => spelling.span(cell).map(Some),
            (None, Some(cell), Some(arrival)) => Ok((spelling.instant(cell)? - arrival).try_into().ok().map(Span)),
            _ => Ok(None),
        }
    };
    let Some(ttft) = latency(Field::Ttft, Note::FirstTokenAt)?.filter(|ttft| *ttft > Span::ZERO) else {
        return Ok(None);
    };
    // An answer that was not streamed has its first token at its end.
    let e2e = latency(Field::E2e, Note::EndAt)?.filter(|e2e| ttft < *e2e || row.output_tokens == 1);
    Ok(e2e.map(|e2e| Measured { ttft, e2e: e2e.max(ttft) }))
}
