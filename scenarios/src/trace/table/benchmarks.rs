//! A table of benchmarks: each row is a load, its lengths, and the mean TTFT and TPOT that a server gave.

use std::path::Path;

use serde_json::Value;
use servesim_sim::{Error, Result, Span};

use super::header::{MAX_HEADER_BYTES, find_names};
use super::records::{Record, Splitter};
use crate::spec::engine_schema;
use crate::trace::cells::TraceCell;
use crate::trace::fields::Field;
use crate::trace::lines::Lines;
use crate::trace::names::{Meaning, Name, time_unit};
use crate::trace::spelling::Spelling;
use crate::trace::{Columns, TimeUnit, json, listed, quote};

const MOST_ROWS: usize = 1000;
const MEANS: [&str; 3] = ["mean", "avg", "average"];
const INPUTS: [&str; 4] = ["input_tokens", "isl", "input_len", "random_input_len"];
const OUTPUTS: [&str; 4] = ["output_tokens", "osl", "output_len", "random_output_len"];
const CLIENTS: [&str; 5] = ["concurrency", "max_concurrency", "conc", "clients", "users"];
const RATES: [&str; 4] = ["rate", "request_rate", "qps", "rps"];
const REQUESTS: [&str; 3] = ["requests", "num_prompts", "num_requests"];
/// Short names of an engine's settings.
const ALIASES: [(&str, &str); 3] =
    [("tp", "tensor_parallel_size"), ("dp", "data_parallel_size"), ("pp", "pipeline_parallel_size")];
/// Rows that differ in one of these are of different servers.
const SERVERS: [&str; 9] = ["gpu", "hw", "hardware", "system", "model", "precision", "framework", "backend", "ep"];

#[derive(Clone, Debug, PartialEq)]
pub struct Benchmarks {
    pub rows: Vec<Benchmark>,
    /// The columns that were not read.
    pub unread: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Benchmark {
    pub line: u64,
    pub load: BenchmarkLoad,
    pub requests: Option<u32>,
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub ttft: Span,
    pub tpot: Span,
    /// By their keys under `engine`.
    pub settings: Vec<(String, Value)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BenchmarkLoad {
    Clients(u32),
    /// Requests per second.
    Rate(f64),
}

/// None if the file is no such table.
pub fn read_benchmarks(path: &Path, spelling: &Columns) -> Result<Option<Benchmarks>> {
    read(Lines::open(path)?, spelling).map_err(|error| error.file(path))
}

fn read(mut lines: Lines, columns: &Columns) -> Result<Option<Benchmarks>> {
    let Some((separator, names)) = header(&mut lines)? else { return Ok(None) };
    let layout = Layout::of(names, columns).map_err(|error| error.line(lines.number()))?;
    let (mut splitter, mut records) = (Splitter::new(separator), Vec::new());
    while let mut record = Record::default()
        && splitter.next(&mut lines, &mut record)?
    {
        if records.len() == MOST_ROWS || record.size() > MAX_HEADER_BYTES {
            let error = Error::new("a table of benchmarks may have at most 1,000 rows, of at most 64 KiB each")
                .line(record.line);
            return Err(error.remedy("keep the rows that are most like your traffic"));
        }
        records.push(record);
    }
    layout.check_one_server(&records)?;
    let mut spelling = Spelling::table(columns, separator);
    // The first pass only learns the decimal mark.
    for (record, place) in records.iter().flat_map(|record| [(record, layout.ttft), (record, layout.tpot)]) {
        drop(spelling.span(&layout.cell(record, place)));
    }
    let rows = records.iter().map(|record| layout.row(record, &mut spelling).map_err(|error| error.line(record.line)));
    let rows = rows.collect::<Result<_>>()?;
    Ok(Some(Benchmarks { rows, unread: layout.unread().map(|place| layout.names[place].clone()).collect() }))
}

/// Whether the name is of this latency, and if so whether it says that it is a mean.
fn latency(name: &str, metric: &str) -> Option<bool> {
    let name = Name::new(name);
    let is =
        |stem: &str| name.letters().strip_prefix(stem).is_some_and(|unit| unit.is_empty() || time_unit(unit).is_some());
    let is_mean = MEANS.iter().any(|mean| is(&format!("{mean}{metric}")) || is(&format!("{metric}{mean}")));
    (is_mean || is(metric)).then_some(is_mean)
}

fn is_among(name: &str, known: &[&str]) -> bool {
    let name = Name::new(name);
    known.iter().any(|own| name.is(own))
}

/// The separator and the names. A log of single requests may have the same latencies, but no means and an E2E.
fn header(lines: &mut Lines) -> Result<Option<(u8, Vec<String>)>> {
    if json::starts(lines.peek()?) {
        return Ok(None);
    }
    find_names(lines, MAX_HEADER_BYTES, |names| {
        let has = |suits: &dyn Fn(&str) -> bool| names.iter().any(|name| suits(name));
        let has_load = has(&|name| is_among(name, &CLIENTS) || is_among(name, &RATES));
        let is_log = has(&|name| Name::new(name).meaning() == Meaning::Is(Field::E2e));
        has(&|name| latency(name, "ttft").is_some_and(|is_mean| is_mean || has_load && !is_log))
    })
}

/// The places of the columns.
struct Layout {
    names: Vec<String>,
    duration_unit: Option<TimeUnit>,
    input: usize,
    output: usize,
    ttft: usize,
    tpot: usize,
    clients: Option<usize>,
    rate: Option<usize>,
    requests: Option<usize>,
    /// With each one's key, and whether it is a switch.
    settings: Vec<(usize, String, bool)>,
}

impl Layout {
    fn of(names: Vec<String>, columns: &Columns) -> Result<Self> {
        let find = |suits: &dyn Fn(&str) -> bool| match (0..names.len())
            .filter(|at| suits(&names[*at]))
            .collect::<Vec<_>>()[..]
        {
            [first, second, ..] => {
                let problem =
                    format!("{} and {} seem to be the same column", quote(&names[first]), quote(&names[second]));
                Err(Error::new(problem).remedy("remove or rename one of them"))
            }
            ref places => Ok(places.first().copied()),
        };
        let missing = |example: &str| {
            let there = listed(names.iter().map(String::as_str));
            Error::new(format!("this table of benchmarks has no column `{example}`; the columns are {there}"))
                .remedy("add the column, or rename the one that has these values")
        };
        let length = |known: &[&str], field| {
            find(&|name| is_among(name, known) || Name::new(name).meaning() == Meaning::Is(field))?
                .ok_or_else(|| missing(known[0]))
        };
        let mean = |metric: &str| {
            find(&|name| latency(name, metric).is_some())?.ok_or_else(|| missing(&format!("mean_{metric}_ms")))
        };
        let among = |known: &[&str]| find(&|name| is_among(name, known));
        let (clients, rate) = (among(&CLIENTS)?, among(&RATES)?);
        clients.or(rate).ok_or_else(|| missing("concurrency` or `rate"))?;

        let (schema, mut settings) = (engine_schema(), Vec::new());
        for (key, about) in schema["properties"].as_object().into_iter().flatten() {
            let aliases = ALIASES.iter().filter(|(_, long)| long == key).map(|(short, _)| *short);
            let place = among(&aliases.chain([key.as_str()]).collect::<Vec<_>>())?;
            settings.extend(place.map(|place| (place, key.clone(), about["type"].to_string().contains("boolean"))));
        }
        Ok(Self {
            duration_unit: columns.duration_unit,
            input: length(&INPUTS, Field::InputTokens)?,
            output: length(&OUTPUTS, Field::OutputTokens)?,
            ttft: mean("ttft")?,
            tpot: mean("tpot")?,
            requests: among(&REQUESTS)?,
            clients,
            rate,
            settings,
            names,
        })
    }

    fn unread(&self) -> impl Iterator<Item = usize> {
        let mut read = vec![self.input, self.output, self.ttft, self.tpot];
        read.extend([self.clients, self.rate, self.requests].into_iter().flatten());
        read.extend(self.settings.iter().map(|(place, ..)| place));
        (0..self.names.len()).filter(move |place| !read.contains(place) && !self.names[*place].is_empty())
    }

    fn check_one_server(&self, records: &[Record]) -> Result<()> {
        for place in self.unread().filter(|place| is_among(&self.names[*place], &SERVERS)) {
            if let Some(other) =
                records.iter().find(|own| !own.cell(place).eq_ignore_ascii_case(records[0].cell(place)))
            {
                let error = self.cell(other, place).fault("which differs from the first row").line(other.line);
                return Err(
                    error.remedy("keep only the rows of one server, and calibrate each other server separately")
                );
            }
        }
        Ok(())
    }

    fn cell<'a>(&'a self, record: &'a Record, place: usize) -> TraceCell<'a> {
        let name = &self.names[place];
        TraceCell { name, text: record.cell(place), unit: Name::new(name).unit().or(self.duration_unit) }
    }

    fn row(&self, record: &Record, spelling: &mut Spelling) -> Result<Benchmark> {
        record.check_width(self.names.len())?;
        let cell = |place: usize| self.cell(record, place);
        // A benchmark's rate is infinite where its clients set the pace.
        let filled = |place: Option<usize>| {
            place.map(cell).filter(|own| !own.is_blank() && !own.text.eq_ignore_ascii_case(b"inf"))
        };
        let mut whole = |cell: TraceCell, least: u32| match spelling.tokens(&cell)? {
            number if number >= least => Ok(number),
            _ => Err(cell.fault(&format!("and must be at least {least}")).remedy("correct the row, or remove it")),
        };
        let (input_tokens, output_tokens) = (whole(cell(self.input), 1)?, whole(cell(self.output), 2)?);
        let clients = filled(self.clients).map(|own| whole(own, 1)).transpose()?;
        let requests = filled(self.requests).map(|own| whole(own, 1)).transpose()?;
        let load = match (clients, filled(self.rate)) {
            (Some(clients), None) => BenchmarkLoad::Clients(clients),
            (None, Some(rate)) => match spelling.decimal(&rate)? {
                Some(number) if number > 0.0 => BenchmarkLoad::Rate(number),
                _ => return Err(rate.fault("which is not a request rate").remedy("give requests per second")),
            },
            _ => {
                let remedy = "fill in the number of clients or the request rate, and leave the other cell blank";
                return Err(Error::new("a benchmark needs either a concurrency or a rate").remedy(remedy));
            }
        };
        let mut latency = |place: usize| match spelling.span(&cell(place))? {
            Span::ZERO => {
                Err(cell(place).fault("but a latency cannot be zero").remedy("if the benchmark failed, remove its row"))
            }
            span => Ok(span),
        };
        let (ttft, tpot) = (latency(self.ttft)?, latency(self.tpot)?);
        let mut settings = Vec::new();
        for (place, key, is_switch) in self.settings.iter().filter(|(place, ..)| !cell(*place).is_blank()) {
            let text = String::from_utf8_lossy(record.cell(*place)).to_lowercase();
            let value = match (&*text, spelling.decimal(&cell(*place))) {
                ("1" | "true" | "yes", _) if *is_switch => true.into(),
                ("0" | "false" | "no", _) if *is_switch => false.into(),
                (_, Ok(Some(number))) if number.fract() == 0.0 => (number as i64).into(),
                (_, Ok(Some(number))) => number.into(),
                _ => text.into(),
            };
            settings.push((key.clone(), value));
        }
        Ok(Benchmark { line: record.line, load, requests, input_tokens, output_tokens, ttft, tpot, settings })
    }
}
