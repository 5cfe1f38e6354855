//! One run of a benchmark whose report is a single JSON document, and so is read whole.

use servesim_sim::{Error, Result, Span};

use crate::trace::{Format, Measured, Next, Row, Source};

/// A request of the run. A failed one is the default, with no lengths.
#[derive(Default)]
pub struct Request {
    pub line: u64,
    pub arrival: Option<i64>,
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub cached_tokens: Option<u32>,
    pub session: Option<u64>,
    pub measured: Option<Measured>,
}

pub struct BenchmarkLog {
    pub format: Format,
    pub has_arrivals: bool,
    pub requests: std::vec::IntoIter<Request>,
    pub caveats: Vec<String>,
}

impl Source for BenchmarkLog {
    fn format(&self) -> Format {
        self.format
    }

    fn has_arrivals(&self) -> bool {
        self.has_arrivals
    }

    fn next(&mut self, row: &mut Row) -> Result<Next> {
        let Some(request) = self.requests.next() else { return Ok(Next::End) };
        (row.line, row.arrival, row.session, row.measured) =
            (request.line, request.arrival, request.session, request.measured);
        (row.input_tokens, row.output_tokens) = (request.input_tokens, request.output_tokens);
        row.cached_tokens = request.cached_tokens;
        Ok(Next::Row)
    }

    fn caveats(&self) -> Vec<String> {
        self.caveats.clone()
    }
}

/// The run that the user asked for, or the only one. Separate runs are never joined: they differ in load.
pub fn choose<T>(mut runs: Vec<T>, benchmark: Option<u32>, describe: impl Fn(&T) -> String) -> Result<T> {
    let problem = match (benchmark, runs.len()) {
        (_, 0) => return Err(crate::trace::no_requests()),
        (None, 1) => return Ok(runs.swap_remove(0)),
        (Some(chosen), count) if (chosen as usize) < count => return Ok(runs.swap_remove(chosen as usize)),
        (Some(chosen), count) => format!("there is no benchmark {chosen}: the file contains {count}, numbered from 0"),
        (None, count) => format!("the file contains {count} benchmarks"),
    };
    let listed: String =
        runs.iter().enumerate().take(50).map(|(place, run)| format!("\n    {place}: {}", describe(run))).collect();
    Err(Error::new(problem)
        .remedy(format!("choose one with `benchmark: N` in the workload, or `--benchmark N`:{listed}")))
}

/// What a benchmark tool measured. Without streaming it has no first token, and then writes zero or nothing.
pub fn measured(ttft: Option<Span>, e2e: Option<Span>) -> Option<Measured> {
    let ttft = ttft.filter(|&ttft| ttft > Span::ZERO)?;
    // The tools work the two out separately, so for an answer of one token either may be the larger by a rounding.
    Some(Measured { ttft, e2e: e2e?.max(ttft) })
}
