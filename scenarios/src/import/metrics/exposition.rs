//! Prometheus's text format: the samples of vLLM and SGLang in one scrape.
//!
//! The parser is here because the crate `prometheus-parse` passes over every name with a colon.

use std::collections::BTreeMap;
use std::path::Path;

use servesim_sim::{Error, Result, files};

const LIMIT_BYTES: u64 = 1 << 26;
/// Prometheus adds these to tell servers apart.
const SERVER_LABELS: [&str; 3] = ["instance", "pod", "namespace"];

pub type Labels = BTreeMap<String, String>;

pub struct Scrape {
    /// By name, with an underscore for the colon, and then by labels.
    series: BTreeMap<String, BTreeMap<Labels, f64>>,
    /// The time that the samples state, in seconds.
    pub seconds: Option<f64>,
}

impl Scrape {
    pub fn load(path: &Path) -> Result<Self> {
        let mut scrape = Self { series: BTreeMap::new(), seconds: None };
        let text = files::read_text(path, LIMIT_BYTES)?.replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r']).map(str::trim)) {
            if ["vllm:", "vllm_", "sglang:", "sglang_"].iter().any(|engine| line.starts_with(engine)) {
                scrape.add(line).map_err(|error| error.file(path).line(number))?;
            }
        }
        if scrape.series.is_empty() {
            return Err(Error::new("the file has no metric of vLLM or SGLang")
                .file(path)
                .remedy("save the output of the server's /metrics endpoint; SGLang needs `--enable-metrics`"));
        }
        Ok(scrape)
    }

    fn add(&mut self, line: &str) -> Result<()> {
        let (name, labels, value, time) = sample(line).ok_or_else(|| {
            Error::new("this is not a sample in Prometheus's text format").remedy("save the scrape again, unchanged")
        })?;
        // The older format has milliseconds, and OpenMetrics has seconds.
        self.seconds = time.map(|time| if time > 1e11 { time / 1e3 } else { time }).or(self.seconds);
        if self.series.entry(name.replace(':', "_")).or_default().insert(labels, value).is_some() {
            return Err(Error::new("this series is in the file twice").remedy("give each scrape a file of its own"));
        }
        Ok(())
    }

    pub fn series(&self, name: &str) -> impl Iterator<Item = (&Labels, f64)> + use<'_> {
        self.series.get(name).into_iter().flatten().map(|(labels, value)| (labels, *value))
    }

    pub fn sum(&self, name: &str) -> Option<f64> {
        self.series.get(name).map(|series| series.values().sum())
    }

    pub fn has_engine(&self, engine: &str) -> bool {
        self.series.keys().any(|name| name.starts_with(engine))
    }

    /// Replaces every counter with its increase since `earlier`. False if a token count fell, as it does after a
    /// restart.
    pub fn subtract(&mut self, earlier: &Self) -> bool {
        let is_counter = |name: &str| ["_total", "_bucket", "_sum", "_count"].iter().any(|end| name.ends_with(end));
        let mut has_risen = true;
        for (name, series) in earlier.series.iter().filter(|(name, _)| is_counter(name)) {
            for (labels, before) in series {
                let now = self.series.get_mut(name).and_then(|series| series.get_mut(labels));
                let gain = now.map(|now| {
                    *now -= before;
                    *now
                });
                has_risen &= gain.is_some_and(|gain| gain >= 0.0) || !name.contains("prompt_tokens");
            }
        }
        has_risen
    }
}

/// The labels that identify the server of a series.
pub fn server(labels: &Labels) -> [Option<&String>; 3] {
    SERVER_LABELS.map(|label| labels.get(label))
}

/// The name, the labels, the value and the time.
fn sample(line: &str) -> Option<(&str, Labels, f64, Option<f64>)> {
    let (name, mut rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let mut labels = Labels::new();
    if let Some(mut inside) = rest.trim_start().strip_prefix('{') {
        rest = loop {
            inside = inside.trim_start_matches([',', ' ']);
            if let Some(after) = inside.strip_prefix('}') {
                break after;
            }
            let (label, after) = inside.split_once('=')?;
            let (value, after) = quoted(after.trim_start())?;
            labels.insert(label.trim().to_owned(), value);
            inside = after;
        };
    }
    // An exemplar may follow a `#`.
    let mut numbers = rest.split('#').next()?.split_whitespace().map(str::parse::<f64>);
    Some((name, labels, numbers.next()?.ok()?, numbers.next().transpose().ok()?))
}

/// A label's value, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut letters, mut value) = (text.strip_prefix('"')?.chars(), String::new());
    loop {
        value.push(match letters.next()? {
            '"' => return Some((value, letters.as_str())),
            '\\' => letters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
            letter => letter,
        });
    }
}
