//! Conversations drawn at random: a shared system prompt, then turns that each repeat all that came before.

use std::sync::Arc;

use servesim_actors::protocol::Conversation;
use servesim_actors::protocol::RequestView;
use servesim_actors::protocol::content::chain;
use servesim_sim::{Error, Result, Span, Stream};

use super::histogram::Sampler;
use super::{MOST_TURNS, Recording, Recordings, RequestFactory, Source, Stall, TraceFacts, TraceSource};
use crate::spec::{Compaction, Count, Distribution, Pause, ScalarOr, SystemPrompts, WorkloadSpec};
use crate::trace::MAX_TOKENS;

/// A stream of whole numbers from one distribution.
struct Draws {
    count: Count,
    most: u32,
    histogram: Option<Sampler>,
    stream: Stream,
}

impl Draws {
    fn new(count: Count, most: u32, stream: Stream) -> Self {
        let histogram = match &count {
            ScalarOr::Mapping(Distribution::Histogram(histogram)) => Some(Sampler::new(histogram)),
            _ => None,
        };
        Self { count, most, histogram, stream }
    }

    #[inline]
    fn next(&mut self) -> u32 {
        if let Some(histogram) = &self.histogram {
            return histogram.value(self.stream.unit(), self.stream.unit());
        }
        match &self.count {
            ScalarOr::Scalar(fixed) => *fixed,
            ScalarOr::Mapping(Distribution::Uniform { min, max }) => {
                min + self.stream.below(u64::from(max - min) + 1) as u32
            }
            ScalarOr::Mapping(shape) => at_deviate(shape, self.stream.normal(), self.most),
        }
    }
}

/// The requests in a synthetic conversation, on average.
pub fn mean_turns(spec: &WorkloadSpec) -> f64 {
    const SAMPLES: u32 = 1 << 14;
    match &spec.turns {
        None => 1.0,
        Some(ScalarOr::Scalar(turns)) => f64::from(*turns),
        Some(ScalarOr::Mapping(Distribution::Uniform { min, max })) => f64::from(min + max) / 2.0,
        Some(ScalarOr::Mapping(Distribution::Histogram(histogram))) => histogram.mean,
        // Rounding and the bounds move the mean, so it is summed over evenly spaced deviates.
        Some(ScalarOr::Mapping(shape)) => {
            let deviates = (0..=SAMPLES).map(|step| 16.0 * (f64::from(step) / f64::from(SAMPLES) - 0.5));
            let weighted = deviates.map(|deviate| (libm::exp(-deviate * deviate / 2.0), deviate));
            let (weight, turns) = weighted.fold((0.0, 0.0), |(weights, turns), (weight, deviate)| {
                (weights + weight, turns + weight * f64::from(at_deviate(shape, deviate, MOST_TURNS)))
            });
            turns / weight
        }
    }
}

/// The value of a normal or lognormal distribution that lies `deviate` standard deviations from its middle.
#[inline]
fn at_deviate(shape: &Distribution, deviate: f64, most: u32) -> u32 {
    let (value, moments) = match shape {
        Distribution::Normal(moments) => (moments.mean + moments.std * deviate, moments),
        Distribution::Lognormal(moments) => (lognormal(moments.mean, moments.std, deviate), moments),
        Distribution::Uniform { .. } | Distribution::Histogram(_) | Distribution::Trace(_) => {
            unreachable!("these are not drawn from a deviate")
        }
    };
    (value.round() as u32).clamp(moments.min.unwrap_or(1), moments.max.unwrap_or(most))
}

/// `mean` and `std` are of the values themselves.
#[inline]
pub(super) fn lognormal(mean: f64, std: f64, deviate: f64) -> f64 {
    let variance = libm::log1p((std / mean) * (std / mean));
    mean * libm::exp(variance.sqrt() * deviate - variance / 2.0)
}

enum Lengths {
    Drawn(Box<Draws>),
    /// The input and the output use random streams of the same name, so from one file they take the same rows.
    Rows(Arc<Recording>, Box<Stream>),
}

impl Lengths {
    /// The input and the output length, of which each side uses its own.
    #[inline]
    fn next(&mut self) -> [u32; 2] {
        match self {
            Self::Drawn(draws) => [draws.next(); 2],
            Self::Rows(recording, stream) => recording.lengths(stream.below(recording.len() as u64) as usize),
        }
    }
}

struct SharedPrompts {
    /// Each prompt's length, and the cumulative popularity up to that prompt.
    prompts: Vec<(u32, f64)>,
    stream: Stream,
}

impl SharedPrompts {
    fn new(spec: &SystemPrompts, stream: impl Fn(&str) -> Stream) -> Self {
        let mut lengths = Draws::new(spec.tokens.clone(), MAX_TOKENS, stream("system_prompts.tokens"));
        let prompts = (1..=spec.count.unwrap_or(1)).scan(0.0, |total, rank| {
            *total += libm::pow(rank.into(), -spec.skew);
            Some((lengths.next(), *total))
        });
        Self { prompts: prompts.collect(), stream: stream("system_prompts") }
    }

    /// A prompt's rank and its length.
    fn next(&mut self) -> (usize, u32) {
        let drawn = self.stream.unit() * self.prompts[self.prompts.len() - 1].1;
        let rank = self.prompts.partition_point(|(_, total)| *total < drawn);
        (rank, self.prompts[rank].0)
    }
}

/// What was drawn for one request.
struct Turn {
    number: u64,
    input: u32,
    output: u32,
}

pub struct Synthetic {
    input: Lengths,
    output: Lengths,
    shared: Option<SharedPrompts>,
    hit_ratio: f64,
    turns: Option<Draws>,
    think_time: (ScalarOr<Span, Pause>, Stream),
    compaction: Option<Compaction>,
    requests: u64,
}

impl Synthetic {
    pub fn new(spec: &WorkloadSpec, recordings: &Recordings, stream: impl Fn(&str) -> Stream) -> Result<Self> {
        let lengths = |count: &Option<Count>, name: &str| match count.clone().expect("the scenario has both lengths") {
            ScalarOr::Mapping(Distribution::Trace(path)) => {
                let recording = recordings.get(&TraceSource::for_lengths(&path, spec))?;
                if recording.is_empty() {
                    return Err(Error::new("the trace contains no request to draw lengths from")
                        .file(path)
                        .remedy("check its rows"));
                }
                Ok(Lengths::Rows(recording, Box::new(stream("rows"))))
            }
            count => Ok(Lengths::Drawn(Box::new(Draws::new(count, MAX_TOKENS, stream(name))))),
        };
        Ok(Self {
            input: lengths(&spec.input_tokens, "input_tokens")?,
            output: lengths(&spec.output_tokens, "output_tokens")?,
            shared: spec.system_prompts.as_ref().map(|shared| SharedPrompts::new(shared, &stream)),
            turns: spec.turns.clone().map(|count| Draws::new(count, MOST_TURNS, stream("turns"))),
            think_time: (spec.think_time.clone().unwrap_or_default(), stream("think_time")),
            hit_ratio: spec.hit_ratio.unwrap_or(0.0),
            compaction: spec.compaction,
            requests: 0,
        })
    }

    fn turn(&mut self, factory: &RequestFactory) -> Turn {
        self.requests += 1;
        Turn { number: self.requests - 1, input: self.input.next()[0], output: factory.taken(self.output.next()[1]) }
    }

    fn pause(&mut self) -> Span {
        let (pause, stream) = &mut self.think_time;
        super::pauses::draw(pause, stream)
    }
}

impl Source for Synthetic {
    fn next(&mut self, factory: &RequestFactory) -> Result<Option<(Option<Span>, Conversation)>, Stall> {
        let mut history = factory.builder();
        if let Some((rank, tokens)) = self.shared.as_mut().map(SharedPrompts::next) {
            history.push(chain(!factory.salt, rank as u64), tokens);
        }
        let factory = *factory;
        let Some(turns) = self.turns.as_mut().map(Draws::next) else {
            // With no later turn, nothing needs to tell the prompt from the answer, so one segment contains both.
            let Turn { number, input, output } = self.turn(&factory);
            let view = RequestView { prompt_tokens: history.length() + input, ..RequestView::default() };
            let mut content = history.finish(factory.own_names(number).0, input + output);
            content.logged_hit = (f64::from(input) * self.hit_ratio).round() as u32;
            return Ok(Some((None, Conversation::single(factory.order(number, view, output, content)))));
        };
        let (session, compaction) = (Some(self.requests), self.compaction.map(|own| (own, history.clone())));
        history.merge_rest(factory.own_names(self.requests).0);
        let mut order = move |Turn { number, input, output }| {
            let (prompt, answer) = factory.own_names(number);
            if let Some((Compaction { at, summary_tokens }, opening)) = &compaction
                && history.length() > opening.length() + summary_tokens
                && history.length().saturating_add(input) > *at
            {
                history = opening.clone();
                history.merge_rest(chain(prompt, 0));
                history.push(chain(prompt, 0), *summary_tokens);
            }
            history.push(prompt, input);
            let view = RequestView { prompt_tokens: history.length(), session, ..RequestView::default() };
            let content = history.clone().finish(answer, output);
            history.push(answer, output);
            factory.order(number, view, output, content)
        };
        let first = order(self.turn(&factory));
        // Drawn now, so that the draws don't depend on when the turns come.
        let later: Vec<_> = (1..turns).map(|_| (self.pause(), self.turn(&factory))).collect();
        let later = Box::new(later.into_iter().map(move |(pause, turn)| (pause, order(turn))));
        Ok(Some((None, Conversation { first: Box::new(first), later })))
    }

    fn finish(self: Box<Self>) -> Result<Vec<TraceFacts>, Stall> {
        let facts = [self.input, self.output].into_iter().filter_map(|lengths| match lengths {
            Lengths::Rows(recording, _) => Some(recording.facts().clone()),
            Lengths::Drawn(_) => None,
        });
        let mut facts: Vec<_> = facts.collect();
        facts.dedup();
        Ok(facts)
    }

    fn size(&self) -> Option<u64> {
        None
    }
}
