//! Checks the scenario's events, and keeps each with the replica that it was written for.
//!
//! Replicas are numbered in the order of their creation: serving replicas, then prefill replicas, then any that are
//! added during the run. So a change to either count shifts the numbers after it.

use std::collections::BTreeMap;

use serde::Serialize;
use servesim_actors::protocol::{FleetEvent, ReplicaId};
use servesim_sim::{Error, Result, SimTime};

use super::Scenario;
use super::check::{require, unused, within};
use super::cluster::MOST_REPLICAS;
use super::pool::{PREFILL, SERVE};
use crate::spec::{AutoscaleSpec, STARTUP, Spec};

const MOST_EVENTS: usize = 10_000;

/// A replica, identified in a way that does not depend on the size of any other pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Target {
    Serving(u32),
    Prefill(u32),
    /// Among those added to a fleet of two pools.
    Added(u32),
}

impl Target {
    fn numbered(number: u32, [serving, prefill]: [u32; 2], grows: bool) -> Self {
        match number.checked_sub(serving).filter(|_| prefill > 0) {
            Some(later) if later < prefill => Self::Prefill(later),
            Some(later) if grows => Self::Added(later - prefill),
            _ => Self::Serving(number),
        }
    }

    /// Its number in a fleet that starts with these counts.
    fn number(self, [serving, prefill]: [u32; 2], key: &str) -> Result<u32> {
        let lacks = |kind: &str, number: u32, count: u32| {
            let problem = format!(
                "the event is for {kind} replica {number}, counted from 0, but the fleet has only {count} of those"
            );
            Err(Error::new(problem).key(key).remedy("add replicas, or name another replica"))
        };
        match self {
            Self::Serving(number) if number < serving || prefill == 0 => Ok(number),
            Self::Serving(number) => lacks("decode", number, serving),
            Self::Prefill(number) if number < prefill => Ok(serving + number),
            Self::Prefill(number) => lacks("prefill", number, prefill),
            Self::Added(number) => Ok(number.saturating_add(serving + prefill)),
        }
    }
}

/// A period in which the scenario has a replica down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    pub replica: usize,
    pub from: SimTime,
    /// [`SimTime::NEVER`] if it does not recover.
    pub to: SimTime,
}

impl Scenario {
    /// In the order of their starts.
    pub fn outages(&self) -> Vec<Outage> {
        let (mut events, mut outages, mut open) = (self.control.events.clone(), Vec::new(), BTreeMap::new());
        events.sort_by_key(|(at, _)| *at);
        for (at, event) in events {
            match event {
                FleetEvent::Fail(replica) if !open.contains_key(&replica.0) => {
                    open.insert(replica.0, outages.len());
                    outages.push(Outage { replica: replica.index(), from: at, to: SimTime::NEVER });
                }
                FleetEvent::Recover(replica) => {
                    open.remove(&replica.0).into_iter().for_each(|own| outages[own].to = at)
                }
                _ => {}
            }
        }
        outages
    }

    /// The replica that has this number in the scenario's events.
    pub fn target(&self, number: u32) -> Target {
        Target::numbered(number, counts(&self.spec), true)
    }
}

fn counts(spec: &Spec) -> [u32; 2] {
    [spec.cluster.replicas, spec.cluster.prefill_replicas.unwrap_or(0)]
}

/// Makes every failure and recovery a `fail` or a `recover` with its replica's number in this fleet. `written` is the
/// counts that the events were written for.
pub(super) fn renumber(spec: &mut Spec, written: [u32; 2]) -> Result<()> {
    let (counts, grows) = (counts(spec), spec.is_elastic());
    for (position, event) in spec.events.iter_mut().enumerate() {
        let verbs = [
            ("fail", &mut event.fail, event.fail_prefill.take()),
            ("recover", &mut event.recover, event.recover_prefill.take()),
        ];
        for (verb, number, of_prefill) in verbs {
            let (target, key) = match (*number, of_prefill) {
                (None, None) => continue,
                (Some(number), None) => (Target::numbered(number, written, grows), verb.to_owned()),
                (None, Some(number)) => (Target::Prefill(number), format!("{verb}_prefill")),
                (Some(_), Some(_)) => return Err(several_verbs(position)),
            };
            *number = Some(target.number(counts, &format!("events.{position}.{key}"))?);
        }
    }
    Ok(())
}

fn several_verbs(position: usize) -> Error {
    Error::new("an event needs exactly one action")
        .key(format!("events.{position}"))
        .remedy("give one of `fail`, `recover`, `resize`, `fail_prefill`, `recover_prefill` and `resize_prefill`")
}

/// The sum of the largest sizes that the pools are ever asked to have. Only failed and draining replicas can exceed it.
pub fn most_replicas(spec: &Spec) -> u32 {
    let ([serving, prefill], events) = (counts(spec), spec.events.iter());
    let resized = events.clone().filter_map(|event| event.resize);
    let largest = [
        resized.chain(spec.cluster.autoscale.as_ref().and_then(AutoscaleSpec::max_replicas)).fold(serving, u32::max),
        events
            .filter_map(|event| event.resize_prefill)
            .chain(spec.cluster.prefill_autoscale().and_then(AutoscaleSpec::max_replicas))
            .fold(prefill, u32::max),
    ];
    largest.into_iter().map(|replicas| replicas.min(MOST_REPLICAS)).sum()
}

/// The last replicas of each pool, as many as `replicas_down`.
fn down_throughout(spec: &Spec) -> Result<Vec<u32>> {
    let (down, [serving, prefill]) = (spec.cluster.replicas_down.unwrap_or(0), counts(spec));
    let leaves_one = down < serving && (prefill == 0 || down < prefill);
    let problem = format!("with {down} down, a pool has no working replica left");
    require(leaves_one, "cluster.replicas_down", problem, "give each pool more replicas than `replicas_down`")?;
    Ok((serving - down..serving).chain((serving..serving + prefill).rev().take(down as usize)).collect())
}

pub fn events(spec: &Spec) -> Result<Vec<(SimTime, FleetEvent)>> {
    require(
        spec.events.len() <= MOST_EVENTS,
        "events",
        format!("there are more than the limit of {MOST_EVENTS} events"),
        "use fewer",
    )?;
    let (most, [_, prefill_replicas]) = (most_replicas(spec), counts(spec));
    let down = down_throughout(spec)?;
    let mut events: Vec<_> =
        down.iter().map(|number| (SimTime::ZERO, FleetEvent::Fail(ReplicaId(*number as u16)))).collect();
    for (position, event) in spec.events.iter().enumerate() {
        let is_up = event.fail.or(event.recover).is_none_or(|number| !down.contains(&number));
        let problem = "the event's replica is down throughout the run, because of `cluster.replicas_down`";
        require(is_up, &format!("events.{position}"), problem, "name a replica with a lower number, or add replicas")?;
        let key = |name: &str| format!("events.{position}.{name}");
        let replica = |name, number| within(&key(name), number, 0..=most - 1).map(|number| ReplicaId(number as u16));
        let resize = |name, pool, size| -> Result<FleetEvent> {
            let size = within(&key(name), size, 1..=MOST_REPLICAS)?;
            Ok(FleetEvent::Resize { pool, size, startup: event.startup.unwrap_or(STARTUP) })
        };
        let happening = match (event.fail, event.recover, event.resize, event.resize_prefill) {
            (Some(number), None, None, None) => FleetEvent::Fail(replica("fail", number)?),
            (None, Some(number), None, None) => FleetEvent::Recover(replica("recover", number)?),
            (None, None, Some(size), None) => resize("resize", SERVE, size)?,
            (None, None, None, Some(size)) => resize("resize_prefill", PREFILL, size)?,
            _ => return Err(several_verbs(position)),
        };
        let resizes = matches!(happening, FleetEvent::Resize { .. });
        unused(&key(""), &[("startup", event.startup.is_some() && !resizes)], "without a resize")?;
        let pointless = event.resize_prefill.is_some() && prefill_replicas == 0;
        unused(&key(""), &[("resize_prefill", pointless)], "without `cluster.prefill_replicas`")?;
        events.push((SimTime::ZERO + event.at, happening));
    }
    Ok(events)
}
