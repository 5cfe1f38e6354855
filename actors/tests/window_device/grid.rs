use std::collections::BTreeMap;

use servesim_actors::protocol::{Metric, TraceEvent};
use servesim_actors::window_device::{Cell, Entity, Fold, Layout};
use servesim_sim::{SimTime, Span};

use crate::cases::{Case, ONE_REPLICA, Random, SECOND, gap};

#[test]
fn every_cell_equals_a_plain_tally() {
    for seed in 0..40 {
        let case = Case::random(seed, 500);
        let grid = case.on_cpu().grid;
        assert_eq!(grid.width, case.layout.width_at(case.end));
        assert_eq!(grid.windows() as u64, case.end.0 / grid.width.0 + 1);

        let entities = (0..grid.bands()).map(Entity::Band).chain((0..grid.replicas()).map(Entity::Replica));
        let mut band_events = 0;
        for (entity, metric) in entities.flat_map(|entity| Metric::ALL.map(|metric| (entity, metric))) {
            let owns = |event: &&TraceEvent| {
                [Entity::Band(event.band.into()), Entity::Replica(event.replica.into())].contains(&entity)
            };
            let mut expected = vec![Cell::default(); grid.windows()];
            for event in case.events.iter().filter(|event| event.metric == metric).filter(owns) {
                let cell = &mut expected[(event.at / grid.width.0) as usize];
                cell.events += u64::from(event.weight);
                match event.value {
                    TraceEvent::ERROR => cell.errors += u64::from(event.weight),
                    value => cell.latency_sum += u128::from(value) * u128::from(event.weight),
                }
            }
            assert_eq!(grid.row(entity, metric), expected, "seed {seed}, {entity:?}, {metric:?}");
            if let Entity::Band(_) = entity {
                band_events += expected.iter().sum::<Cell>().events;
            }
        }
        assert_eq!(band_events, case.events.iter().map(|event| u64::from(event.weight)).sum::<u64>());
        let named = case.events.iter().filter(|event| event.weight > 0 && event.replica != TraceEvent::NO_REPLICA);
        let replicas = named.map(|event| usize::from(event.replica) + 1).fold(case.layout.replicas, usize::max);
        assert_eq!(grid.replicas(), replicas, "seed {seed}");
    }
}

#[test]
fn order_batching_and_splitting_change_nothing() {
    for seed in 0..30 {
        let (case, mut random) = (Case::random(seed, 300), Random::new(seed));
        let mut shuffled = BTreeMap::new();
        for event in &case.events {
            let part = random.below(u64::from(event.weight) + 1) as u32;
            for weight in [part, event.weight - part] {
                shuffled.insert(random.below(u64::MAX), TraceEvent { weight, ..*event });
            }
        }
        let mut fold = Fold::new(case.layout);
        Vec::from_iter(shuffled.into_values()).chunks(1 + seed as usize).for_each(|batch| fold.add(batch));
        assert!(fold.finish(case.end) == case.on_cpu(), "seed {seed}");
    }
}

#[test]
fn the_mean_truncates_and_leaves_errors_out() {
    let events = vec![gap(0, 10, 2), gap(0, 12, 1), gap(0, TraceEvent::ERROR, 4), gap(SECOND, TraceEvent::ERROR, 1)];
    let layout = Layout { window: Some(Span::SECOND), ..ONE_REPLICA };
    let grid = Case { layout, events, end: SimTime(2 * SECOND) }.on_cpu().grid;
    let row = grid.row(Entity::Replica(0), Metric::Itl);
    let seen: Vec<_> = row.iter().map(|cell| (cell.events, cell.errors, cell.mean().0)).collect();
    assert_eq!(seen, [(7, 4, 10), (1, 1, 0), (0, 0, 0)]);
}

#[test]
fn sums_pass_64_bits() {
    let ten_hours = 36_000 * SECOND;
    let windows = Case { layout: ONE_REPLICA, events: vec![gap(0, ten_hours, 9_000_000); 3], end: SimTime(0) }.on_cpu();
    let cell = windows.grid.row(Entity::Band(0), Metric::Itl)[0];
    assert!(cell.latency_sum > u128::from(u64::MAX));
    assert_eq!(cell.mean(), Span(ten_hours));
    assert_eq!(windows.latency(Metric::Itl, None).mean_ms(), 36e6);
}

#[test]
fn the_last_band_and_replica_have_rows_of_their_own() {
    let events = vec![TraceEvent { band: 254, replica: 65_534, ..gap(0, 5, 3) }];
    let grid = Case { layout: Layout { bands: 255, ..ONE_REPLICA }, events, end: SimTime(0) }.on_cpu().grid;
    assert_eq!(grid.replicas(), 65_535);
    let entities = [Entity::Band(254), Entity::Replica(0), Entity::Replica(65_534), Entity::Replica(65_535)];
    assert_eq!(entities.map(|entity| grid.row(entity, Metric::Itl)[0].events), [3, 0, 3, 0]);
}

#[test]
fn widths_only_grow_and_by_whole_multiples() {
    for window in [None, Some(Span(1)), Some(Span(7 * SECOND))] {
        let layout = Layout { window, ..ONE_REPLICA };
        let (mut time, mut before) = (0_u64, layout.width_at(SimTime::ZERO));
        while time < u64::MAX {
            time = time.saturating_add(time / 50 + 1);
            let width = layout.width_at(SimTime(time));
            assert!(width.0.is_multiple_of(before.0), "{before} then {width}");
            let allowed = if window.is_none() && time > SECOND { 40..=200 } else { 1..=Layout::WINDOW_LIMIT };
            assert!(allowed.contains(&(time / width.0 + 1)), "{width} at {time}");
            before = width;
        }
    }
}

#[test]
fn automatic_widths_are_round() {
    let width = |seconds| ONE_REPLICA.width_at(SimTime(seconds * SECOND)).to_string();
    assert_eq!([0, 60, 199, 200, 3_600, 86_400].map(width), ["10ms", "500ms", "1s", "5s", "30s", "600s"]);
}

#[test]
fn a_requested_width_is_kept_up_to_the_limits() {
    let width = |replicas, seconds| {
        Layout { bands: 1, replicas, window: Some(Span::SECOND), period: None }.width_at(SimTime(seconds * SECOND)).0
            / SECOND
    };
    assert_eq!([width(8, 99_999), width(8, 100_000)], [1, 2]);
    assert_eq!([width(999, 3_999), width(999, 4_000)], [1, 2]);
}

#[test]
#[should_panic(expected = "after the run's end")]
fn an_event_after_the_end_is_not_dropped_silently() {
    Case { layout: ONE_REPLICA, events: vec![gap(SECOND, 1, 1)], end: SimTime(SECOND / 2) }.on_cpu();
}

#[test]
fn an_automatic_width_divides_the_period() {
    let layout = Layout { period: Some(Span(45 * SECOND)), ..ONE_REPLICA };
    let width = |seconds| layout.width_at(SimTime(seconds * SECOND)).to_string();
    assert_eq!([60, 999, 1_000, 4_499_999, 4_500_000].map(width), ["500ms", "5s", "45s", "45s", "90s"]);
}
