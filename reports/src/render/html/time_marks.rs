//! The warm-up and the scenario's events, as marks along a chart's time axis.

use servesim_scenarios::Run;
use servesim_scenarios::spec::EventSpec;

/// As shares of the run: the room that an event's label needs, and the least distance between two marks.
const LABEL_ROOM: f64 = 0.2;
const MARK_ROOM: f64 = 0.01;

/// What to mark along a time axis, in milliseconds.
#[derive(Clone, Default)]
pub struct TimeMarks {
    pub warm_up: f64,
    /// The label is empty where it would run into its neighbour.
    pub events: Vec<(f64, String)>,
}

/// The end of the run, in milliseconds.
pub fn end(run: &Run) -> f64 {
    run.last_reading().at.millis()
}

impl TimeMarks {
    pub fn of(run: &Run) -> Self {
        let (mut marks, end) = (events(run), end(run));
        marks.dedup_by(|later, earlier| later.0 - earlier.0 < MARK_ROOM * end);
        let mut free_from = 0.0;
        for (at, label) in &mut marks {
            if *at < free_from {
                label.clear();
            } else {
                free_from = *at + LABEL_ROOM * end;
            }
        }
        Self { warm_up: run.scenario.spec.warmup.millis(), events: marks }
    }
}

/// The time and the label of each event within the run, in order.
pub fn events(run: &Run) -> Vec<(f64, String)> {
    let describe = |event: &EventSpec| {
        let actions = [
            ("fail", event.fail),
            ("recover", event.recover),
            ("resize", event.resize),
            ("prefill", event.resize_prefill),
        ];
        let actions = actions.into_iter().filter_map(|(verb, number)| Some(format!("{verb} {}", number?)));
        (event.at.millis(), actions.collect::<Vec<_>>().join(", "))
    };
    let mut events: Vec<_> = run.scenario.spec.events.iter().map(describe).filter(|(at, _)| *at <= end(run)).collect();
    events.sort_by(|a, b| a.0.total_cmp(&b.0));
    events
}
