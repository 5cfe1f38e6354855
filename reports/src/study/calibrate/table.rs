//! A table of benchmarks, each simulated with synthetic requests of its lengths.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use servesim_actors::protocol::Metric;
use servesim_scenarios::trace::{Benchmark, BenchmarkLoad, Benchmarks, Measured};
use servesim_scenarios::{Document, Host, Run, Scenario};
use servesim_sim::plan::{Coverage, EngineKind};
use servesim_sim::{Error, Result, SimTime, Span};

use super::input::{MeasuredFile, with_only};
use super::measured::{self, Latencies, Measurements, Multipliers, Sample};
use crate::summary::{Warning, work_of};
use crate::text::{counted, printable};

/// One of these is held out.
const FEWEST_ROWS: usize = 4;
/// For a row that does not say how many requests it had.
const REQUESTS_PER_CLIENT: u32 = 10;
const REQUESTS_AT_A_RATE: u32 = 1000;
/// A fit runs every row some hundreds of times.
const MOST_REQUESTS: u64 = 1_000_000;

pub(super) struct Table {
    /// One for each sample.
    scenarios: Vec<Scenario>,
    samples: Vec<Sample>,
    unread: Vec<String>,
}

impl Table {
    pub fn open(document: &Document, file: &MeasuredFile, Benchmarks { rows, unread }: Benchmarks) -> Result<Self> {
        let path = &file.path;
        let unused = [
            ("--concurrency", file.concurrency.is_some()),
            ("--trace-block-size", file.trace_block_size.is_some()),
            ("--benchmark", file.benchmark.is_some()),
            ("--where", file.filter.is_some()),
        ];
        if let Some((option, _)) = unused.into_iter().find(|(_, is_given)| *is_given) {
            return Err(Error::new(format!("{option} has no effect on a table of benchmarks"))
                .file(path)
                .remedy("leave it out"));
        }
        if rows.len() < FEWEST_ROWS {
            let problem =
                format!("the table has {}, and a fit needs {FEWEST_ROWS}", counted(rows.len() as u64, "benchmark"));
            return Err(Error::new(problem)
                .file(path)
                .remedy("measure more loads and lengths, or give a detailed log"));
        }
        if rows.iter().map(|row| u64::from(requests(row))).sum::<u64>() > MOST_REQUESTS {
            let error = Error::new("the benchmarks have more than a million requests together").file(path);
            return Err(error.remedy("keep fewer rows, or give smaller numbers in a `requests` column"));
        }
        // The rows are often in order of load, so every fourth is held out and not the last.
        let mut rows: Vec<_> = rows.iter().enumerate().collect();
        rows.sort_by_key(|(place, _)| place % 4 == 3);
        let ratio = file.min_length_ratio.unwrap_or(1.0);
        let scenarios = rows.iter().map(|(_, row)| scenario(document, row, ratio, path)).collect::<Result<_>>()?;
        let sample = |(_, row): &(usize, &Benchmark)| {
            let mean = |longest: u32| (shortest(longest, ratio) + longest).div_ceil(2);
            let (input_tokens, output_tokens) = (mean(row.input_tokens), mean(row.output_tokens));
            let real = mean_request(row.ttft, row.tpot, output_tokens);
            Sample { row: row.line, arrival: SimTime::ZERO, input_tokens, output_tokens, real }
        };
        Ok(Self { scenarios, samples: rows.iter().map(sample).collect(), unread })
    }

    fn runs(&self, host: &Host, multipliers: &Multipliers) -> impl Iterator<Item = Result<Run>> {
        self.scenarios.iter().map(|own| host.run_once(&Arc::new(measured::calibrated(own, multipliers)), Vec::new()))
    }
}

fn requests(row: &Benchmark) -> u32 {
    row.requests.unwrap_or(match row.load {
        BenchmarkLoad::Clients(clients) => clients.saturating_mul(REQUESTS_PER_CLIENT),
        BenchmarkLoad::Rate(_) => REQUESTS_AT_A_RATE,
    })
}

fn shortest(longest: u32, ratio: f64) -> u32 {
    ((f64::from(longest) * ratio) as u32).max(2).min(longest)
}

fn mean_request(ttft: Span, tpot: Span, output_tokens: u32) -> Measured {
    Measured { ttft, e2e: ttft + tpot * u64::from(output_tokens - 1) }
}

fn scenario(document: &Document, row: &Benchmark, ratio: f64, path: &Path) -> Result<Scenario> {
    let lengths = |longest: u32| json!({"uniform": {"min": shortest(longest, ratio), "max": longest}});
    let (input, output) = (lengths(row.input_tokens), lengths(row.output_tokens));
    let mut workload = json!({"requests": requests(row), "input_tokens": input, "output_tokens": output});
    match row.load {
        BenchmarkLoad::Clients(clients) => workload["concurrency"] = clients.into(),
        BenchmarkLoad::Rate(rate) => workload["rate"] = rate.into(),
    }
    let plain = with_only(document, workload)?;
    // A column `tp` means the same under either engine.
    let is_sglang = plain.spec()?.engine.kind() == EngineKind::Sglang;
    let mut settings = row.settings.clone();
    settings
        .iter_mut()
        .filter(|(key, _)| is_sglang && key == "tensor_parallel_size")
        .for_each(|own| own.0 = "tp_size".into());
    let set =
        |document: Document, (key, value): &(String, Value)| document.with(&format!("engine.{key}"), value.clone());
    let of_the_row = |problem: &str| Error::new(problem).file(path).line(row.line);
    let scenario = settings.iter().try_fold(plain, set).and_then(|own| own.resolve()).map_err(|error| {
        let is_own = |key: &str| {
            key.starts_with("workloads.") || settings.iter().any(|(own, _)| key.strip_prefix("engine.") == Some(own))
        };
        match error.blamed_key().filter(|key| is_own(key)) {
            Some(key) => of_the_row(&format!("{key}: {}", error.problem())).remedy("correct the row, or remove it"),
            None => error,
        }
    })?;
    let longest = scenario.tightest_pool().settings.max_model_len;
    let cap = scenario.serve.engine.max_new_tokens.unwrap_or(u32::MAX);
    if u64::from(row.input_tokens) + u64::from(row.output_tokens) > longest.into() || row.output_tokens > cap {
        return Err(of_the_row(&format!(
            "this row's requests are longer than the scenario serves: {longest} tokens with the answer"
        ))
        .remedy("describe the server that was measured: its model, its GPUs and its length limits"));
    }
    Ok(scenario)
}

impl Measurements for Table {
    fn scenarios(&self) -> &[Scenario] {
        &self.scenarios
    }

    fn samples(&self) -> &[Sample] {
        &self.samples
    }

    fn is_table(&self) -> bool {
        true
    }

    fn latencies(&self, host: &Host, multipliers: &Multipliers) -> Result<Latencies> {
        let of = |(run, sample): (Result<Run>, &Sample)| {
            let windows = run?.windows;
            let mean = |metric| Span::from_seconds(windows.latency(metric, None).mean_ms() / 1e3);
            Ok(mean_request(mean(Metric::Ttft), mean(Metric::Tpot), sample.output_tokens))
        };
        self.runs(host, multipliers).zip(&self.samples).map(of).collect()
    }

    fn ranges(&self, host: &Host, multipliers: &Multipliers) -> Result<Vec<Vec<Coverage>>> {
        let of = |run: Run| run.scenario.pools().map(|pool| work_of(&run, pool)).collect();
        self.runs(host, multipliers).map(|run| run.map(of)).collect()
    }

    fn warnings(&self) -> Vec<Warning> {
        let unread = (!self.unread.is_empty()).then(|| printable(&self.unread.join(", ")));
        Vec::from_iter(unread.map(|names| Warning::new("trace", format!("These columns were not read: {names}."))))
    }
}
