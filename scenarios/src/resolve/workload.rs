//! Checks that a workload has one source of requests, one source of arrival times and an end, and no setting without
//! effect.

use std::path::{Path, PathBuf};

use servesim_actors::request::Client;
use servesim_sim::{Result, SimTime, Span};

use super::check::{maybe_within, require, unused, within};
use crate::spec::{
    Bursty, Compaction, Count, Distribution, Histogram, Pause, RateFile, RatePoint, ScalarOr, Schedule, WorkloadSpec,
};
use crate::trace::{Columns, MAX_TOKENS, read_rates};
use crate::traffic::{MOST_REQUESTS, MOST_TURNS, possible_means};

const FASTEST_RATE: f64 = 1e9;

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    /// The settings after resolving: paths include the scenario's folder, a rate file has become steps, and `scale` is
    /// applied to the rate, the concurrency and the number of requests.
    pub spec: WorkloadSpec,
    pub rate_file: Option<PathBuf>,
    pub client: Client,
    /// Whether it stands for a load that goes on after the scenario's end.
    pub lasts: bool,
}

impl Workload {
    pub(super) fn resolve(name: &str, spec: &WorkloadSpec, warmup: Span, folder: &Path) -> Result<Self> {
        let prefix = format!("workloads.{name}.");
        let mut resolved = spec.clone();
        let rate_file = follow_rate_file(&prefix, &mut resolved, folder)?;
        check_requests(&prefix, &resolved)?;
        check_arrivals(&prefix, &resolved)?;
        if let Some(scale) = maybe_within(&format!("{prefix}scale"), spec.scale, 1e-6..=1e6)? {
            multiply_users(&mut resolved, scale);
            check_arrivals(&prefix, &resolved)?;
        }
        maybe_within(&format!("{prefix}max_tokens"), spec.max_tokens, 1..=MAX_TOKENS)?;
        require(
            spec.timeout != Some(Span::ZERO),
            &format!("{prefix}timeout"),
            "with a timeout of 0, no request could start",
            "raise this value",
        )?;
        let client = Client {
            timeout: spec.timeout,
            retry_delay: spec.retry_delay.unwrap_or(Span::SECOND),
            logprobs: maybe_within(&format!("{prefix}logprobs"), spec.logprobs, 0..=1 << 20)?.map_or(0, |top| top + 1),
            closed_loop: spec.concurrency.is_some(),
            measured_from: SimTime::ZERO + warmup,
        };
        paths(&mut resolved).for_each(|path| *path = folder.join(&path));
        Ok(Self { name: name.to_owned(), spec: resolved, rate_file, client, lasts: false })
    }

    /// Every file that it reads.
    pub fn files(&self) -> Vec<PathBuf> {
        paths(&mut self.spec.clone()).map(|path| path.clone()).chain(self.rate_file.clone()).collect()
    }

    /// Whether another seed would give other traffic.
    pub fn is_random(&self) -> bool {
        let spec = &self.spec;
        let drawn = [&spec.input_tokens, &spec.output_tokens, &spec.turns].into_iter().flatten();
        (spec.rate.is_some() && spec.arrivals != Some(ScalarOr::Scalar(crate::spec::Spacing::Constant)))
            || drawn
                .chain(spec.system_prompts.as_ref().map(|shared| &shared.tokens))
                .any(|count| matches!(count, ScalarOr::Mapping(_)))
            || spec.system_prompts.as_ref().is_some_and(|shared| shared.count > Some(1))
            || matches!(spec.think_time, Some(ScalarOr::Mapping(_)))
            || spec.jitter.is_some()
    }
}

/// Replaces a rate file with its rates as steps, and returns its path. The last rate applies for as long as the one
/// before it.
fn follow_rate_file(prefix: &str, spec: &mut WorkloadSpec, folder: &Path) -> Result<Option<PathBuf>> {
    let Some(ScalarOr::Mapping(Schedule::Csv(source))) = spec.rate.clone() else { return Ok(None) };
    let RateFile { file, series, time_unit, date_order, decimal_mark } = match source {
        ScalarOr::Scalar(file) => RateFile { file, ..RateFile::default() },
        ScalarOr::Mapping(source) => source,
    };
    let (path, spelling) = (folder.join(file), Columns { time_unit, date_order, decimal_mark, ..Columns::default() });
    let rates = read_rates(&path, &series, &spelling)?;
    let peak = rates.iter().map(|(_, rate)| *rate).fold(0.0, f64::max);
    let problem = format!("the highest rate in the file is {peak}");
    let remedy = "export a panel of requests per second, for a time with traffic";
    require((1e-6..=FASTEST_RATE).contains(&peak), &format!("{prefix}rate.csv"), problem, remedy)?;
    let [before, last] = [2, 1].map(|back| rates[rates.len() - back].0);
    let end = last + (last - before);
    let points = rates.into_iter().chain([(end, 0.0)]).map(|(at, rate)| RatePoint { at, rate });
    spec.rate = Some(ScalarOr::Mapping(Schedule::Steps(points.collect())));
    spec.duration.get_or_insert(end);
    Ok(Some(path))
}

fn multiply_users(spec: &mut WorkloadSpec, scale: f64) {
    let times = |count: f64| if count > 0.0 { (count * scale).round().max(1.0) } else { count };
    spec.concurrency = spec.concurrency.map(|clients| times(clients.into()) as u32);
    spec.requests = spec.requests.map(|requests| times(requests as f64) as u64);
    match &mut spec.rate {
        Some(ScalarOr::Scalar(rate)) => *rate *= scale,
        Some(ScalarOr::Mapping(Schedule::Steps(points) | Schedule::Ramp(points))) => {
            points.iter_mut().for_each(|point| point.rate *= scale);
        }
        Some(ScalarOr::Mapping(Schedule::Daily { min, max, .. })) => (*min, *max) = (*min * scale, *max * scale),
        Some(ScalarOr::Mapping(Schedule::Csv(_))) | None => {}
    }
}

fn paths(spec: &mut WorkloadSpec) -> impl Iterator<Item = &mut PathBuf> {
    let drawn = [&mut spec.input_tokens, &mut spec.output_tokens].into_iter().filter_map(|count| match count {
        Some(ScalarOr::Mapping(Distribution::Trace(path))) => Some(path),
        _ => None,
    });
    spec.trace.as_mut().into_iter().chain(drawn)
}

fn check_requests(prefix: &str, spec: &WorkloadSpec) -> Result<()> {
    let key = |name: &str| format!("{prefix}{name}");
    let selects_nothing = spec.filter.as_ref().is_some_and(|filter| filter.0.is_empty());
    require(
        !selects_nothing,
        &key("where"),
        "the filter names no field",
        "write it as in {model: chat}, or remove it",
    )?;
    if spec.trace.is_some() {
        unused(prefix, &[("prefix_reuse", spec.prefix_reuse.is_some() && spec.increments)], "with `increments`")?;
        maybe_within(&key("trace_block_size"), spec.trace_block_size, 1..=MAX_TOKENS)?;
        let in_order = spec.slice.is_none_or(|slice| slice.to.is_none_or(|to| to > slice.from));
        require(in_order, &key("slice"), "the slice ends before it starts", "make `to` later than `from`")?;
        let synthetic = [
            ("input_tokens", spec.input_tokens.is_some()),
            ("output_tokens", spec.output_tokens.is_some()),
            ("system_prompts", spec.system_prompts.is_some()),
            ("hit_ratio", spec.hit_ratio.is_some()),
            ("turns", spec.turns.is_some()),
            ("think_time", spec.think_time.is_some()),
            ("compaction", spec.compaction.is_some()),
        ];
        return unused(prefix, &synthetic, "with a `trace`, whose rows give these values");
    }

    let reads_lengths = paths(&mut spec.clone()).next().is_some();
    let of_a_trace = [
        ("trace_block_size", spec.trace_block_size.is_some()),
        ("columns", spec.columns.is_some() && !reads_lengths),
        ("benchmark", spec.benchmark.is_some() && !reads_lengths),
        ("where", spec.filter.is_some() && !reads_lengths),
        ("prefix_reuse", spec.prefix_reuse.is_some()),
        ("slice", spec.slice.is_some()),
        ("increments", spec.increments),
        ("literal_hash_ids", spec.literal_hash_ids),
        ("repeat", spec.repeat),
    ];
    unused(prefix, &of_a_trace, "without a `trace`")?;
    for (name, count) in [("input_tokens", &spec.input_tokens), ("output_tokens", &spec.output_tokens)] {
        require(
            count.is_some(),
            &key(name),
            "this setting is missing",
            "give both lengths, as in `input_tokens: 1024`, or a `trace`",
        )?;
        count.iter().try_for_each(|count| check_count(&key(name), count, MAX_TOKENS))?;
    }
    let others = [
        ("turns", spec.turns.as_ref(), MOST_TURNS),
        ("system_prompts.tokens", spec.system_prompts.as_ref().map(|shared| &shared.tokens), MAX_TOKENS),
    ];
    for (name, count, most) in others {
        let from_trace = matches!(count, Some(ScalarOr::Mapping(Distribution::Trace(_))));
        require(!from_trace, &key(name), "this value cannot be drawn from a trace", "use a number or a distribution")?;
        count.into_iter().try_for_each(|count| check_count(&key(name), count, most))?;
    }
    maybe_within(&key("hit_ratio"), spec.hit_ratio, 0.0..=1.0)?;
    require(
        spec.hit_ratio.is_none() || spec.system_prompts.is_none() && spec.turns.is_none(),
        &key("hit_ratio"),
        "`hit_ratio` cannot be combined with `system_prompts` or `turns`, which produce their own cache hits",
        "remove `hit_ratio`, or remove `system_prompts` and `turns`",
    )?;
    if let Some(shared) = &spec.system_prompts {
        maybe_within(&key("system_prompts.count"), shared.count, 1..=1_000_000)?;
        within(&key("system_prompts.skew"), shared.skew, 0.0..=100.0)?;
    }
    if let Some(ScalarOr::Mapping(pause)) = &spec.think_time {
        check_pause(&key("think_time"), pause)?;
    }
    if let Some(Compaction { at, summary_tokens }) = spec.compaction {
        within(&key("compaction.at"), at, 2..=MAX_TOKENS)?;
        within(&key("compaction.summary_tokens"), summary_tokens, 0..=at - 1)?;
    }
    let of_turns = [("think_time", spec.think_time.is_some()), ("compaction", spec.compaction.is_some())];
    unused(prefix, &of_turns.map(|(name, given)| (name, given && spec.turns.is_none())), "without `turns`")
}

fn check_pause(key: &str, pause: &Pause) -> Result<()> {
    let in_order = |shape: &str, min: Option<Span>, max: Option<Span>| {
        require(max.is_none() || min <= max, &format!("{key}.{shape}"), "`min` is above `max`", "swap them")
    };
    match pause {
        Pause::Exponential { .. } => Ok(()),
        Pause::Uniform { min, max } => in_order("uniform", Some(*min), Some(*max)),
        Pause::Normal(own) => in_order("normal", own.min, own.max),
        Pause::Lognormal(own) => {
            require(
                own.mean > Span::ZERO,
                &format!("{key}.lognormal.mean"),
                "the mean must be above zero",
                "raise this value",
            )?;
            in_order("lognormal", own.min, own.max)
        }
        Pause::Histogram { buckets } => {
            let (key, remedy) = (format!("{key}.histogram.buckets"), "write them as in [{up_to: 5s, count: 7}]");
            for (place, bucket) in buckets.iter().enumerate() {
                within(&format!("{key}.{place}.count"), bucket.count, 0.0..=1e18)?;
            }
            require(
                buckets.is_sorted_by(|a, b| a.up_to < b.up_to),
                &key,
                "the buckets' `up_to` values do not increase",
                remedy,
            )?;
            require(buckets.iter().any(|bucket| bucket.count > 0.0), &key, "no bucket has a count above 0", remedy)
        }
    }
}

fn check_count(key: &str, count: &Count, most: u32) -> Result<()> {
    let bounds = |key: String, min: Option<u32>, max: Option<u32>| {
        let min = within(&format!("{key}.min"), min.unwrap_or(1), 1..=most)?;
        maybe_within(&format!("{key}.max"), max, min..=most).map(drop)
    };
    match count {
        ScalarOr::Scalar(fixed) => within(key, *fixed, 1..=most).map(drop),
        ScalarOr::Mapping(Distribution::Uniform { min, max }) => {
            bounds(format!("{key}.uniform"), Some(*min), Some(*max))
        }
        ScalarOr::Mapping(shape @ (Distribution::Normal(moments) | Distribution::Lognormal(moments))) => {
            let key =
                format!("{key}.{}", if matches!(shape, Distribution::Normal(_)) { "normal" } else { "lognormal" });
            within(&format!("{key}.mean"), moments.mean, 1.0..=most.into())?;
            within(&format!("{key}.std"), moments.std, 0.0..=most.into())?;
            bounds(key, moments.min, moments.max)
        }
        ScalarOr::Mapping(Distribution::Histogram(histogram)) => {
            check_histogram(&format!("{key}.histogram"), histogram, most)
        }
        ScalarOr::Mapping(Distribution::Trace(_)) => Ok(()),
    }
}

fn check_histogram(key: &str, Histogram { mean, buckets }: &Histogram, most: u32) -> Result<()> {
    let mut below = 0;
    for (place, bucket) in buckets.iter().enumerate() {
        below = within(&format!("{key}.buckets.{place}.up_to"), bucket.up_to, below + 1..=most)?;
        within(&format!("{key}.buckets.{place}.count"), bucket.count, 0.0..=1e18)?;
    }
    let is_filled = buckets.iter().any(|bucket| bucket.count > 0.0);
    require(
        is_filled,
        &format!("{key}.buckets"),
        "no bucket has a count above 0",
        "write them as in [{up_to: 100, count: 7}]",
    )?;
    let (least, most) = possible_means(buckets).into_inner();
    within(&format!("{key}.mean"), *mean, least.floor()..=most.ceil()).map(drop)
}

fn check_arrivals(prefix: &str, spec: &WorkloadSpec) -> Result<()> {
    let key = |name: &str| format!("{prefix}{name}");
    let (open, closed, recorded) = (spec.rate.is_some(), spec.concurrency.is_some(), spec.trace.is_some());
    require(
        !(open && closed),
        &key("concurrency"),
        "a workload has a `rate` or a `concurrency`, not both",
        "remove one of the two",
    )?;
    let remedy = "give a `rate` of arrivals per second, a `concurrency`, or a `trace`";
    require(open || closed || recorded, &key("rate"), "the workload does not say when requests arrive", remedy)?;
    unused(prefix, &[("arrivals", spec.arrivals.is_some() && !open)], "without a `rate`")?;
    let timed = [("speedup", spec.speedup.is_some() && closed), ("jitter", spec.jitter.is_some() && closed)];
    unused(prefix, &timed, "in a closed loop")?;
    maybe_within(&key("jitter"), spec.jitter, Span::ZERO..=Span::SECOND * 3600)?;
    require(
        open || closed || spec.duration.is_none(),
        &key("duration"),
        "`duration` does not apply to a trace that is replayed at its own times",
        "to replay only the start, use `slice`, as in `slice: {to: 10m}`",
    )?;
    unused(prefix, &[("repeat", spec.repeat && !open && !closed)], "without a `rate` or a `concurrency`")?;
    let runs_out = recorded && !spec.repeat;
    let ends = runs_out || spec.requests.is_some() || spec.duration.is_some();
    require(ends, &key("requests"), "the workload does not say when it ends", "give `requests` or a `duration`")?;
    require(
        spec.duration != Some(Span::ZERO),
        &key("duration"),
        "with a duration of 0, no request would arrive",
        "raise this value",
    )?;

    maybe_within(&key("requests"), spec.requests, 1..=MOST_REQUESTS)?;
    maybe_within(&key("concurrency"), spec.concurrency, 1..=1_000_000)?;
    maybe_within(&key("speedup"), spec.speedup, 1e-6..=1e9)?;
    if let Some(ScalarOr::Mapping(Bursty::Gamma { cv })) = spec.arrivals {
        within(&key("arrivals.gamma.cv"), cv, 0.01..=100.0)?;
    }
    let peak = spec.rate.as_ref().map_or(Ok(0.0), |rate| check_rate(&key("rate"), rate))?;
    let expected = peak * spec.duration.map_or(0.0, Span::seconds);
    let problem =
        format!("at the peak rate this duration gives {expected:.0} requests, and the limit is {MOST_REQUESTS}");
    require(
        spec.requests.is_some() || runs_out || expected <= MOST_REQUESTS as f64,
        &key("duration"),
        problem,
        "shorten the duration",
    )
}

/// Returns the highest rate.
fn check_rate(key: &str, rate: &ScalarOr<f64, Schedule>) -> Result<f64> {
    let peak = match rate {
        ScalarOr::Scalar(rate) => *rate,
        ScalarOr::Mapping(schedule @ (Schedule::Steps(points) | Schedule::Ramp(points))) => {
            let key = format!("{key}.{}", if matches!(schedule, Schedule::Steps(_)) { "steps" } else { "ramp" });
            let ordered =
                points.first().is_some_and(|first| first.at == Span::ZERO) && points.is_sorted_by(|a, b| a.at < b.at);
            require(
                ordered,
                &key,
                "the points must start at 0s, and their times must increase",
                "write them as in [{at: 0s, rate: 5}, {at: 1m, rate: 20}]",
            )?;
            let mut rates = points
                .iter()
                .enumerate()
                .map(|(at, point)| within(&format!("{key}.{at}.rate"), point.rate, 0.0..=FASTEST_RATE));
            rates.try_fold(0.0, |peak, rate| rate.map(|rate| rate.max(peak)))?
        }
        ScalarOr::Mapping(Schedule::Daily { min, max, period, .. }) => {
            within(&format!("{key}.daily.min"), *min, 0.0..=*max)?;
            maybe_within(&format!("{key}.daily.period"), *period, Span::SECOND..=Span(SimTime::HORIZON.0))?;
            *max
        }
        ScalarOr::Mapping(Schedule::Csv(_)) => unreachable!("a file's rates have become steps"),
    };
    within(key, peak, 1e-6..=FASTEST_RATE)
}
