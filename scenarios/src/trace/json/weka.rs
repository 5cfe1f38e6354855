//! Weka's agent traces: one object a conversation, with its requests and its sub-agents' in seconds from its start.
//!
//! Every request arrives at its recorded time. An agent and each of its sub-agents are sessions of their own.

use serde::Deserialize;
use serde_json::value::RawValue;
use servesim_actors::protocol::content::chain;
use servesim_sim::{Error, Result};

use super::records::Records;
use super::{cell, malformed, unquoted};
use crate::trace::cells::Cells;
use crate::trace::fields::Field;
use crate::trace::names::Name;
use crate::trace::selection::Selection;
use crate::trace::spelling::Spelling;
use crate::trace::{Filter, Format, Next, Row, Source, TimeUnit, quote};

const BLOCK_SIZE: u32 = 64;
/// The most hash ids that are made up for one request.
const MOST_MISSING_IDS: usize = 1 << 20;

#[derive(Deserialize)]
struct Conversation<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    block_size: Option<&'a RawValue>,
    hash_id_scope: Option<&'a str>,
    requests: Vec<Entry<'a>>,
}

/// A request, or a sub-agent with `requests` of its own.
#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    t: &'a RawValue,
    #[serde(rename = "type")]
    kind: Option<&'a RawValue>,
    model: Option<&'a RawValue>,
    #[serde(rename = "in")]
    input: Option<&'a RawValue>,
    out: Option<&'a RawValue>,
    hash_ids: Option<&'a RawValue>,
    requests: Option<Vec<Entry<'a>>>,
}

pub struct Weka {
    records: Records,
    block_size: u32,
    requests: Requests,
    rows: std::vec::IntoIter<Row>,
}

/// What is kept from one conversation to the next.
struct Requests {
    spelling: Spelling,
    selection: Selection,
    conversations: u64,
    sessions: u64,
}

impl Weka {
    pub fn open(records: Records, filter: &Filter) -> Result<Self> {
        let stated = parse(records.text()).and_then(|first| first.block_size());
        let block_size = stated.map_err(|error| records.blame(error))?.unwrap_or(BLOCK_SIZE);
        let requests =
            Requests { spelling: Spelling::json(), selection: Selection::new(filter), conversations: 0, sessions: 0 };
        Ok(Self { records, block_size, requests, rows: Vec::new().into_iter() })
    }

    fn read_conversation(&mut self) -> Result<Vec<Row>> {
        let conversation = parse(self.records.text())?;
        if let Some(size) = conversation.block_size()?.filter(|size| *size != self.block_size) {
            return Err(Error::new(format!("`block_size` is {size} here, and {} at the start", self.block_size))
                .remedy("give each block size a file of its own"));
        }
        self.requests.conversations += 1;
        let scope = match conversation.hash_id_scope.map(|scope| scope.trim().to_lowercase()).as_deref() {
            None | Some("local") => Some(self.requests.conversations),
            Some("global") => None,
            Some(other) => {
                return Err(Error::new(format!("the `hash_id_scope` {} is not modelled", quote(other)))
                    .remedy("write `local` or `global`"));
            }
        };
        let mut rows = Vec::new();
        self.requests.add(&conversation.requests, 0, conversation.id, &mut rows)?;
        if let Some(scope) = scope {
            rows.iter_mut().flat_map(|row| &mut row.hash_ids).for_each(|id| *id = chain(scope, *id));
        }
        Ok(rows)
    }

    /// Weka counts a prompt's tokens and hashes its blocks separately, so the two may disagree. Blocks without an id
    /// count as new text.
    fn fit_hash_ids(&self, row: &mut Row) {
        let blocks = (row.input_tokens / self.block_size) as usize;
        row.hash_ids.truncate(row.input_tokens.div_ceil(self.block_size) as usize);
        if (1..blocks).contains(&row.hash_ids.len()) && blocks <= MOST_MISSING_IDS {
            row.hash_ids.resize(blocks, chain(!row.session.unwrap_or(0), self.rows.len() as u64));
        }
    }
}

impl Conversation<'_> {
    fn block_size(&self) -> Result<Option<u32>> {
        let Some(size) = self.block_size.map(|size| cell("block_size", size, None)) else { return Ok(None) };
        match Spelling::json().tokens(&size)? {
            0 => Err(size.fault("and a block cannot be empty").remedy("give the tokens that one hash id covers")),
            tokens => Ok(Some(tokens)),
        }
    }
}

fn parse(object: &[u8]) -> Result<Conversation<'_>> {
    serde_json::from_slice(object).map_err(|cause| malformed(&cause))
}

impl Requests {
    /// Adds the requests of an agent that started at `start`.
    fn add(&mut self, entries: &[Entry], start: i64, id: Option<&RawValue>, rows: &mut Vec<Row>) -> Result<()> {
        self.sessions += 1;
        let session = Some(self.sessions);
        let time = |entry: &Entry| self.spelling.instant(&cell("t", entry.t, Some(TimeUnit::Seconds)));
        let times = entries.iter().map(time).collect::<Result<Vec<_>>>()?;
        // Some files count a sub-agent's times from its own start. Times are rounded apart by up to a millisecond.
        let origin = if times.iter().any(|time| *time < start - 1_000_000) { start } else { 0 };
        for (entry, time) in entries.iter().zip(times) {
            let arrival = origin.saturating_add(time);
            if let Some(inner) = &entry.requests {
                self.add(inner, arrival, id, rows)?;
                continue;
            }
            let (Some(input), Some(output)) = (entry.input, entry.out) else {
                return Err(Error::new(format!("the request at {} s lacks `in` or `out`", quote(entry.t.get())))
                    .remedy("give the request both lengths"));
            };
            let text = |value| unquoted(value).as_bytes();
            let named = |(_, key): (usize, &str)| match Name::new(key).letters() {
                "id" => id.map(text),
                "type" => entry.kind.map(text),
                _ => None,
            };
            let values: Vec<_> = self.selection.keys().map(named).collect();
            if !self.selection.takes(entry.model.map(text), |key| values[key]) {
                continue;
            }
            entry.model.into_iter().for_each(|model| self.selection.count(text(model)));
            let (mut cells, mut row) = (Cells::default(), Row { arrival: Some(arrival), session, ..Row::default() });
            cells.set(Field::InputTokens, cell("in", input, None));
            cells.set(Field::OutputTokens, cell("out", output, None));
            entry.hash_ids.into_iter().for_each(|ids| cells.set(Field::HashIds, cell("hash_ids", ids, None)));
            self.spelling.fill(&cells, &mut row)?;
            rows.push(row);
        }
        Ok(())
    }
}

impl Source for Weka {
    fn format(&self) -> Format {
        Format::Weka
    }

    fn block_size(&self) -> u32 {
        self.block_size
    }

    fn has_arrivals(&self) -> bool {
        true
    }

    fn next(&mut self, row: &mut Row) -> Result<Next> {
        loop {
            if let Some(next) = self.rows.next() {
                *row = Row { line: self.records.line(), ..next };
                self.fit_hash_ids(row);
                return Ok(Next::Row);
            }
            if !self.records.advance()? {
                return self.requests.selection.check().map(|()| Next::End);
            }
            self.rows = self.read_conversation().map_err(|error| self.records.blame(error))?.into_iter();
        }
    }

    fn caveats(&self) -> Vec<String> {
        let conversations = self.requests.conversations;
        let together = (conversations > 1).then(|| {
            format!(
                "the file's {conversations} conversations have no common clock. Replayed at their own times, they \
                 all start at once. Replayed at a `rate` or a `concurrency`, their turns have no pauses"
            )
        });
        together.into_iter().chain(self.requests.selection.caveat()).collect()
    }
}
