//! The workload that `init` writes: an example, or what a server's metrics show.

use servesim_scenarios::import::metrics::{Lengths, Metrics};
use servesim_scenarios::spec::Distribution;

/// `longest` is a prompt and its answer together.
pub fn example(rate: f64, longest: u64) -> String {
    let [system, input, most_input, output, most_output] = [16, 10, 2, 40, 4].map(|divisor| (longest / divisor).max(1));
    format!(
        "# Example traffic: replace it with yours. To replay a trace or a benchmark log, write `chat: {{trace: FILE}}`.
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
