//! A rate over time, as Grafana exports a panel: a column of times, and one of values for each series.

use std::path::Path;

use servesim_sim::{Error, Result, Span};

use super::header::find_names;
use super::records::{Record, Splitter};
use crate::trace::cells::TraceCell;
use crate::trace::lines::{Lines, MAX_LINE};
use crate::trace::names::Name;
use crate::trace::spelling::Spelling;
use crate::trace::{Columns, listed, quote};

const MOST_POINTS: usize = 1_000_000;
const MOST_CELLS: usize = 1 << 28;
const CLOCKS: [&str; 9] =
    ["time", "timestamp", "date", "datetime", "time_s", "time_ms", "timestamp_s", "timestamp_ms", "t"];
/// Grafana's units of throughput, and the seconds in each.
const UNITS: [(&str, f64); 3] = [
    (" req/s reqps rps ops/s ops c/s cps /s", 1.0),
    ("req/m req/min reqpm rpm ops/m ops/min opm c/m cpm /m /min", 60.0),
    ("/h req/h", 3600.0),
];

/// The sum of the columns named in `series`, or the only column, in rising time from the first row.
pub fn read_rates(path: &Path, series: &[String], spelling: &Columns) -> Result<Vec<(Span, f64)>> {
    read(Lines::open(path)?, series, spelling).map_err(|error| error.file(path))
}

fn read(mut lines: Lines, series: &[String], columns: &Columns) -> Result<Vec<(Span, f64)>> {
    let (separator, names, clock) = header(&mut lines)?;
    let chosen = choose(&names, clock, series).map_err(|error| error.line(lines.number()))?;
    let (mut splitter, mut records, mut bytes) = (Splitter::new(separator), Vec::new(), 0);
    while let mut record = Record::default()
        && splitter.next(&mut lines, &mut record)?
    {
        bytes += record.size();
        if records.len() == MOST_POINTS || bytes > MOST_CELLS {
            let error = Error::new("the file is above the limit of a million rows or 256 MiB").line(record.line);
            return Err(error.remedy("export the panel with a longer step"));
        }
        records.push(record);
    }
    let mut spelling = Spelling::table(columns, separator);
    let unit = columns.time_unit.or(Name::new(&names[clock]).unit());
    let mut point = |record: &Record| {
        record.check_width(names.len())?;
        let cell = |place: usize, unit| TraceCell { name: &names[place], text: record.cell(place), unit };
        let time = spelling.instant(&cell(clock, unit));
        let values =
            chosen.iter().map(|place| cell(*place, None)).filter(|cell| !cell.is_blank() && cell.text != b"undefined");
        let rates = values.map(|cell| rate(&cell, &mut spelling)).collect::<Result<Vec<_>>>()?;
        Ok((time?, record.line, (!rates.is_empty()).then(|| rates.iter().sum::<f64>())))
    };
    // The first pass only learns how numbers and dates are written.
    records.iter().for_each(|record| drop(point(record)));
    let points = records.iter().map(|record| point(record).map_err(|error| own_remedy(error).line(record.line)));
    let mut points = points.collect::<Result<Vec<_>>>()?;
    points.sort_by_key(|(time, line, _)| (*time, *line));
    if let Some(pair) = points.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(Error::new(format!("line {} has this time too", pair[0].1))
            .line(pair[1].1)
            .remedy("export one row for each time, with seconds and in UTC"));
    }
    if points.iter().filter(|(.., rate)| rate.is_some()).count() < 2 {
        return Err(Error::new("fewer than two rows have a rate").remedy("export the panel's data, and not its legend"));
    }
    let held = points.iter().scan(0.0, |latest, (time, _, rate)| {
        *latest = rate.unwrap_or(*latest);
        Some((Span((time - points[0].0) as u64), *latest))
    });
    Ok(held.collect())
}

/// The remedies for a trace's cells mention `columns`, but a rate file has those options under `csv`.
fn own_remedy(error: Error) -> Error {
    let text = error.to_string();
    let key = text.split_once("`columns: {").and_then(|(_, rest)| rest.split_once('}'));
    match key {
        Some((setting, _)) => error.remedy(format!("write the rate as `{{csv: {{file: FILE, {setting}}}}}`")),
        None => error,
    }
}

/// The separator, the columns' names, and the place of the times.
fn header(lines: &mut Lines) -> Result<(u8, Vec<String>, usize)> {
    let clock = |names: &[String]| names.iter().position(|name| CLOCKS.iter().any(|clock| Name::new(name).is(clock)));
    let found = find_names(lines, MAX_LINE, |names| clock(names).is_some())?;
    found.and_then(|(separator, names)| clock(&names).map(|clock| (separator, names, clock))).ok_or_else(|| {
        Error::new("found no header with a column `Time` and a column of rates")
            .remedy("in Grafana, choose Inspect, Data and Download CSV on a panel of requests per second")
    })
}

fn choose(names: &[String], clock: usize, series: &[String]) -> Result<Vec<usize>> {
    let others: Vec<usize> = (0..names.len()).filter(|place| *place != clock && !names[*place].is_empty()).collect();
    let fault = |problem: String| {
        Error::new(format!("{problem}; the series are {}", listed(others.iter().map(|place| &*names[*place]))))
            .remedy("list the series to add up, as in `{csv: {file: FILE, series: [NAME]}}`")
    };
    let is_named = |place: &usize, wanted: &String| names[*place].eq_ignore_ascii_case(wanted);
    if let Some(missing) = series.iter().find(|wanted| !others.iter().any(|place| is_named(place, wanted))) {
        return Err(fault(format!("no series is named {}", quote(missing))));
    }
    match (series, others.len()) {
        ([], 1) => Ok(others),
        ([], _) => Err(fault("the file has several series".into())),
        _ => Ok(others.into_iter().filter(|place| series.iter().any(|wanted| is_named(place, wanted))).collect()),
    }
}

/// A bare number is requests per second. Formatted data has a unit, as in `1.20K req/s`.
fn rate(cell: &TraceCell, spelling: &mut Spelling) -> Result<f64> {
    let end = cell.text.iter().rposition(u8::is_ascii_digit).map_or(0, |last| last + 1);
    let suffix = String::from_utf8_lossy(&cell.text[end..]).trim().to_lowercase();
    let (factor, unit) = suffix.strip_prefix('k').map_or((1.0, &*suffix), |unit| (1e3, unit.trim_start()));
    let seconds = UNITS.iter().find(|(names, _)| names.split(' ').any(|name| name == unit));
    match (spelling.decimal(&TraceCell { text: &cell.text[..end], ..*cell })?, seconds) {
        (Some(number @ 0.0..), Some((_, seconds))) => Ok(number * factor / seconds),
        _ => Err(cell.fault("which is not a request rate").remedy("export the panel with `Formatted data` off")),
    }
}
