//! What Kubernetes' HorizontalPodAutoscaler does at a sync: propose a size, then stabilise and limit it.
//!
//! Values and targets are whole thousandths, as in Kubernetes.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use servesim_sim::{SimTime, Span};

const TOLERANCE: f64 = 0.1;
/// For how long a proposal prevents a scale-down, unless `behavior` says otherwise.
pub const DOWNSCALE_WINDOW: Span = Span::from_millis(300_000);

#[derive(Clone, Debug, PartialEq)]
pub struct Behavior {
    pub up: ScalingRules,
    pub down: ScalingRules,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScalingRules {
    pub window: Span,
    /// Never empty.
    pub limits: Vec<RateLimit>,
    pub select: Select,
    pub tolerance: f64,
}

/// The most that the size may change within a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub step: Step,
    pub period: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Pods(u32),
    Percent(u32),
}

/// Which limit applies: the one that allows the most change, or the least; or no change is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    Max,
    Min,
    Disabled,
}

impl Default for Behavior {
    fn default() -> Self {
        let rules = |window, steps: &[Step]| {
            let limits = steps.iter().map(|step| RateLimit { step: *step, period: Span::SECOND * 15 }).collect();
            ScalingRules { window, limits, select: Select::Max, tolerance: TOLERANCE }
        };
        Self {
            up: rules(Span::ZERO, &[Step::Pods(4), Step::Percent(100)]),
            down: rules(DOWNSCALE_WINDOW, &[Step::Percent(100)]),
        }
    }
}

pub struct Hpa {
    bounds: RangeInclusive<u32>,
    behavior: Option<Behavior>,
    /// Each size proposed within the windows, with the time of its latest proposal, oldest first.
    proposals: VecDeque<(SimTime, u32)>,
    /// The HPA's own changes of the size, oldest first.
    changes: VecDeque<(SimTime, i64)>,
}

impl Hpa {
    pub fn new(bounds: RangeInclusive<u32>, behavior: Option<Behavior>, initial: u32) -> Self {
        Self { bounds, behavior, proposals: [(SimTime::ZERO, initial)].into(), changes: VecDeque::new() }
    }

    /// For how long a proposal or a change can matter.
    pub fn memory(&self) -> Span {
        let Some(Behavior { up, down }) = &self.behavior else { return DOWNSCALE_WINDOW };
        up.limits.iter().chain(&down.limits).map(|limit| limit.period).fold(up.window.max(down.window), Span::max)
    }

    /// The proposal for a per-pod metric. Pods among `current` without a value count as missing. None if no pod has a
    /// value.
    pub fn propose_for_pods(&self, values: &[u64], target: u64, current: u32) -> Option<u32> {
        let (total, known) = (values.iter().sum::<u64>(), values.len() as u64);
        let ratio = total.checked_div(known)? as f64 / target as f64;
        let missing = u64::from(current).saturating_sub(known);
        if missing == 0 || ratio == 1.0 {
            return Some(if self.tolerates(ratio) { current } else { (ratio * known as f64).ceil() as u32 });
        }
        let (grows, all) = (ratio > 1.0, known + missing);
        let ratio = ((total + if grows { 0 } else { missing * target }) / all) as f64 / target as f64;
        let size = (ratio * all as f64).ceil() as u32;
        Some(if self.tolerates(ratio) || (ratio > 1.0) != grows { current } else { size })
    }

    /// The proposal for a metric that is one total for the whole fleet, with a target for each pod.
    pub fn propose_for_total(&self, total: u64, target: u64, current: u32) -> u32 {
        let ratio = total as f64 / (target as f64 * f64::from(current));
        if self.tolerates(ratio) { current } else { (total as f64 / target as f64).ceil() as u32 }
    }

    /// The size after a sync.
    pub fn sync(&mut self, now: SimTime, current: u32, proposal: Option<u32>) -> u32 {
        let memory = self.memory();
        while self.proposals.pop_front_if(|(at, _)| now - *at >= memory).is_some() {}
        while self.changes.pop_front_if(|(at, _)| now - *at >= memory).is_some() {}
        let size = match proposal.filter(|_| self.bounds.contains(&current)) {
            Some(proposal) => self.stabilise(now, current, proposal),
            None => current,
        };
        let size = size.clamp(*self.bounds.start(), *self.bounds.end());
        if size != current {
            self.changes.push_back((now, i64::from(size) - i64::from(current)));
        }
        size
    }

    pub fn record(&mut self, at: SimTime, proposal: u32) {
        self.proposals.retain(|(_, size)| *size != proposal);
        self.proposals.push_back((at, proposal));
    }

    fn tolerates(&self, ratio: f64) -> bool {
        let (down, up) =
            self.behavior.as_ref().map_or((TOLERANCE, TOLERANCE), |own| (own.down.tolerance, own.up.tolerance));
        (1.0 - down..=1.0 + up).contains(&ratio)
    }

    fn stabilise(&mut self, now: SimTime, current: u32, proposal: u32) -> u32 {
        self.record(now, proposal);
        let within = |window| self.proposals.iter().filter(move |(at, _)| now - *at < window).map(|(_, size)| *size);
        let Some(Behavior { up, down }) = &self.behavior else {
            return within(DOWNSCALE_WINDOW).fold(proposal, u32::max).min((2 * current).max(4));
        };
        let (lowest, highest) =
            (within(up.window).fold(proposal, u32::min), within(down.window).fold(proposal, u32::max));
        match current.max(lowest).min(highest) {
            size if size > current => size.min(current.saturating_add(self.allowance(now, current, up, 1))),
            size => size.max(current.saturating_sub(self.allowance(now, current, down, -1))),
        }
    }

    /// By how many replicas the rules let the size move, upwards if `direction` is 1 and downwards if it is -1.
    fn allowance(&self, now: SimTime, current: u32, rules: &ScalingRules, direction: i64) -> u32 {
        let allowed = rules.limits.iter().map(|RateLimit { step, period }| {
            let recent = self.changes.iter().filter(|(at, _)| now - *at < *period).map(|(_, change)| change);
            let base = i64::from(current) - recent.sum::<i64>();
            let limit = match *step {
                Step::Pods(pods) => base + direction * i64::from(pods),
                Step::Percent(percent) if direction > 0 => {
                    (base as f64 * (1.0 + f64::from(percent) / 100.0)).ceil() as i64
                }
                Step::Percent(percent) => (base as f64 * (1.0 - f64::from(percent) / 100.0)) as i64,
            };
            (direction * (limit - i64::from(current))).clamp(0, u32::MAX.into()) as u32
        });
        match rules.select {
            Select::Max => allowed.max().unwrap_or(0),
            Select::Min => allowed.min().unwrap_or(0),
            Select::Disabled => 0,
        }
    }
}
