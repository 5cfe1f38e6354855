//! Checks the SLOs, and finds what they need measured: the bands of prompt lengths, and the windows.

use std::collections::BTreeSet;

use servesim_actors::protocol::Bands;
use servesim_sim::{Result, SimTime, Span};

use super::check::{maybe_within, require, within};
use crate::spec::{Slo, Spec};
use crate::trace::MAX_TOKENS;

/// Every SLO in the scenario, with its dotted key.
pub fn all(spec: &Spec) -> impl Iterator<Item = (String, &Slo)> {
    let own =
        spec.workloads.iter().filter_map(|(name, own)| Some((format!("workloads.{name}.slo"), own.slo.as_ref()?)));
    spec.slo.iter().map(|slo| ("slo".to_owned(), slo)).chain(own)
}

pub fn resolve(spec: &Spec) -> Result<Bands> {
    all(spec).try_for_each(|(key, slo)| check(&key, slo, spec.window))?;
    let bands = Bands::new(spec.workloads.iter().map(|(_, own)| {
        let entries = spec.slo.iter().chain(&own.slo).flat_map(|slo| &slo.by_input_tokens);
        Vec::from_iter(entries.filter_map(|entry| entry.up_to).collect::<BTreeSet<_>>())
    }));
    let problem = "`by_input_tokens` splits the workloads into more than 255 parts in all";
    require(bands.count() <= usize::from(u8::MAX), "workloads", problem, "use fewer lengths or workloads")?;
    Ok(bands)
}

/// The longest time that divides every SLO's window.
pub fn period(spec: &Spec) -> Option<Span> {
    all(spec).filter_map(|(_, slo)| slo.window).reduce(|mut a, mut b| {
        while b > Span::ZERO {
            (a, b) = (b, Span(a.0 % b.0));
        }
        a
    })
}

fn check(key: &str, slo: &Slo, grid: Option<Span>) -> Result<()> {
    within(&format!("{key}.max_failed_share"), slo.max_failed_share, 0.0..=1.0)?;
    let window_key = format!("{key}.window");
    maybe_within(&window_key, slo.window, Span::MILLISECOND..=Span(SimTime::HORIZON.0))?;
    if let Some((window, grid)) = slo.window.zip(grid) {
        let problem = format!("the SLO's window is not a multiple of the scenario's `window`, which is {grid}");
        require(
            window.0.is_multiple_of(grid.0),
            &window_key,
            problem,
            "use a multiple, or remove the scenario's `window`",
        )?;
    }
    let (entries, mut shortest) = (&slo.by_input_tokens, 1);
    for (place, entry) in entries.iter().enumerate() {
        let (key, is_last) = (format!("{key}.by_input_tokens.{place}"), place + 1 == entries.len());
        let remedy = "end the list with an entry without `up_to`, for all longer prompts";
        require(
            entry.up_to.is_none() == is_last,
            &key,
            "every entry but the last needs an `up_to`, and the last must have none",
            remedy,
        )?;
        let rises = entry.up_to.is_none_or(|longest| longest >= shortest);
        require(rises, &format!("{key}.up_to"), "the lengths do not increase", "list the shortest prompts first")?;
        shortest = maybe_within(&format!("{key}.up_to"), entry.up_to, 1..=MAX_TOKENS)?.map_or(shortest, |own| own + 1);
    }
    let has_bound = entries.is_empty() || entries.iter().any(|entry| !entry.bounds.is_empty());
    require(has_bound, &format!("{key}.by_input_tokens"), "no entry has a bound", "add one, as in `ttft_p99: 2s`")
}
