//! Finds the values at a file's paths, in one pass over each object.

use rustc_hash::FxHashMap;
use serde_json::value::RawValue;

use super::{cell, each_member};
use crate::trace::cells::Cells;
use crate::trace::fields::Field;
use crate::trace::names::Name;
use crate::trace::paths::{Path, Role};
use crate::trace::screen::Notes;

/// Values, each with the number of its path.
pub type Found<'a> = Vec<(usize, &'a RawValue)>;

#[derive(Default)]
pub struct Layout {
    /// In order of preference.
    pub paths: Vec<Path>,
    /// The paths, and the objects on the way to them, keyed by `Name::letters`.
    places: FxHashMap<String, Place>,
}

#[derive(Default)]
struct Place {
    paths: Vec<usize>,
    has_children: bool,
}

impl Layout {
    pub fn new(paths: Vec<Path>) -> Self {
        let mut places = FxHashMap::<String, Place>::default();
        for (number, path) in paths.iter().enumerate() {
            places.entry(path.letters.clone()).or_default().paths.push(number);
            for (end, _) in path.name.match_indices('.') {
                places.entry(Name::new(&path.name[..end]).letters().into()).or_default().has_children = true;
            }
        }
        Self { paths, places }
    }

    /// Whether a key of the outermost object leads to any path.
    pub fn wants(&self, key: &Name) -> bool {
        self.places.contains_key(key.letters())
    }

    /// Adds what lies at or under a member of the object at `outer`.
    pub fn find<'a>(&self, outer: &mut String, key: &str, value: &'a RawValue, found: &mut Found<'a>) {
        let length = outer.len();
        outer.extend(key.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase));
        if let Some(place) = self.places.get(outer.as_str()).filter(|_| outer.len() > length) {
            found.extend(place.paths.iter().map(|number| (*number, value)));
            match value.get().as_bytes() {
                object @ [b'{', ..] if place.has_children => {
                    // The parser has been through this text once already.
                    let _ = each_member(object, |key, value| self.find(outer, key, value, found));
                }
                list @ [b'[', ..] if place.has_children => {
                    let items: Vec<&RawValue> = serde_json::from_slice(list).unwrap_or_default();
                    for (place, item) in items.into_iter().take(10).enumerate() {
                        self.find(outer, &place.to_string(), item, found);
                    }
                }
                _ => {}
            }
        }
        outer.truncate(length);
    }

    /// Adds the values to the cells that plain names gave.
    pub fn apply<'a>(&'a self, mut found: Found<'a>, cells: &mut Cells<'a>) -> Notes<'a> {
        found.sort_by_key(|(number, _)| *number);
        let (mut notes, mut is_settled) = (Notes::default(), [false; Field::COUNT]);
        for (number, value) in found {
            let path = &self.paths[number];
            let cell = cell(&path.name, value, path.unit);
            let Role::Is(field) = path.role else {
                notes.add(path.role, cell);
                continue;
            };
            let wins = path.is_preferred && !is_settled[field as usize] || cells.get(field).is_none();
            if cells.named(field).is_none() || wins && !cell.is_blank() {
                cells.set(field, cell);
                is_settled[field as usize] = !cell.is_blank();
            }
        }
        notes
    }
}
