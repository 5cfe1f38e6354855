//! The workload that `init` writes: an example, a trace, or what a server's metrics show.

use std::path::Path;

use serde_json::json;
use servesim_scenarios::import::metrics::{Lengths, Metrics};
use servesim_scenarios::spec::Distribution;
use servesim_scenarios::trace::{Options, Reader, Row};
use servesim_sim::{Error, Result, files};

use super::quoted;
use crate::study::relocate;

/// A trace that was read to its end without an error.
pub struct Trace {
    /// The workload's lines that name the file and say how to read it.
    settings: String,
    pub(super) requests: u64,
    pub(super) has_arrivals: bool,
}

impl Trace {
    /// `scenario` is the file that will name the trace.
    pub fn read(path: &Path, options: &Options, scenario: &Path) -> Result<Self> {
        if files::is_stream(path) {
            return Err(Error::new("a scenario cannot read this trace again").file(path).remedy("save it to a file"));
        }
        let (mut reader, mut row, mut requests) = (Reader::open(path, options)?, Row::default(), 0);
        while reader.read(&mut row)? {
            requests += 1;
        }
        if requests == 0 {
            let error = Error::new("the trace has no request with both a prompt and an answer").file(path);
            return Err(error.remedy("check the file's lengths, and any --where"));
        }
        let named = match path.is_absolute() {
            true => relocate::as_text(path)?,
            false => relocate::path_from(scenario.parent().unwrap_or(Path::new("")), path)?,
        };
        let filter = Some(&options.filter).filter(|filter| !filter.0.is_empty());
        let mut settings =
            json!({"trace": named, "columns": options.columns, "benchmark": options.benchmark, "where": filter});
        relocate::drop_nulls(&mut settings);
        let lines = settings.as_object().into_iter().flatten();
        let settings = lines.map(|(key, value)| format!("    {key}: {}\n", quoted(value))).collect();
        Ok(Self { settings, requests, has_arrivals: reader.has_arrivals() })
    }

    pub(super) fn workload(&self, rate: f64) -> String {
        let rate = match self.has_arrivals {
            true => String::new(),
            false => format!(
                "    rate: {rate} # AN EXAMPLE, since the trace has no times: put your requests per second here\n"
            ),
        };
        format!(
            "# Your trace. A relative path starts from this file's folder.\nworkloads:\n  chat:\n{}{rate}",
            self.settings
        )
    }
}

/// `longest` is a prompt and its answer together.
pub fn example(rate: f64, longest: u64) -> String {
    let [system, input, most_input, output, most_output] = [16, 10, 2, 40, 4].map(|divisor| (longest / divisor).max(1));
    format!(
        "# Example traffic: replace it with yours. To start from a log instead, use `servesim init --trace FILE`.
workloads:
  chat:
    rate: {rate} # requests per second, with Poisson arrivals
    requests: 2000
    system_prompts: {{count: 4, tokens: {system}}} # shared between requests, so the prefix cache saves them
    input_tokens: {{lognormal: {{mean: {input}, std: {input}, max: {most_input}}}}}
    output_tokens: {{lognormal: {{mean: {output}, std: {output}, max: {most_output}}}}}
"
    )
}

pub fn scraped(metrics: &Metrics, rate: f64, max_model_len: u64) -> String {
    let meaning = match metrics.rate {
        Some(_) => "requests per second between the scrapes; put your peak here",
        None => "AN EXAMPLE, since one scrape has no rate: put your requests per second here",
    };
    let hits = metrics.hit_ratio.filter(|ratio| *ratio >= 0.0005).map_or(String::new(), |ratio| {
        format!("    hit_ratio: {ratio:.3} # as measured; fixed for any router or cache size\n")
    });
    // Each side leaves room for the other.
    let room =
        |other: &Lengths| u32::try_from(max_model_len).unwrap_or(u32::MAX).saturating_sub(other.mean.ceil() as u32);
    let input = lengths(metrics.prompts.distribution(room(&metrics.answers)));
    let output = lengths(metrics.answers.distribution(room(&metrics.prompts)));
    format!(
        "# The server's traffic, from its metrics. Prompt and answer lengths are drawn independently.
workloads:
  chat:
    rate: {rate} # {meaning}
    requests: 5000
{hits}    input_tokens:{input}
    output_tokens:{output}
"
    )
}

fn lengths(distribution: Distribution) -> String {
    match distribution {
        Distribution::Histogram(histogram) => {
            let buckets = histogram.buckets.iter();
            let rows: String = buckets
                .map(|bucket| format!("\n          - {{up_to: {}, count: {}}}", bucket.up_to, bucket.count))
                .collect();
            format!("\n      histogram:\n        mean: {}\n        buckets:{rows}", histogram.mean)
        }
        Distribution::Lognormal(moments) => {
            let max = moments.max.map_or(String::new(), |max| format!(", max: {max}"));
            format!(" {{lognormal: {{mean: {}, std: {}{max}}}}}", moments.mean, moments.std)
        }
        _ => unreachable!("metrics give no other distribution"),
    }
}
