//! Typed, located access to a config.json, whose keys are open-ended and so cannot be a struct.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::{Error, Result, files};

/// Quantized checkpoints list their modules one by one, which can take a few megabytes.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct JsonFile {
    path: PathBuf,
    text: String,
    value: Value,
}

impl JsonFile {
    pub fn open(path: &Path) -> Result<Self> {
        // Python writes `Infinity`, which JSON lacks, and some published configs have it.
        let text = files::read_text(path, MAX_FILE_BYTES)?.replace("Infinity", "1e308");
        let value = serde_json::from_str(&text).map_err(|cause| {
            Error::new(format!("this is not JSON: {cause}"))
                .file(path)
                .line(cause.line().max(1) as u64)
                .remedy("use the config.json that is published with the model's weights")
        })?;
        Ok(Self { path: path.to_owned(), text, value })
    }

    pub fn fields(&self) -> Result<Fields<'_>> {
        Fields::of(&self.value, Some(self))
    }
}

/// One JSON object. A key whose value is null counts as absent.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    map: &'a Map<String, Value>,
    file: Option<&'a JsonFile>,
    /// Where in the file's text the object starts.
    start: usize,
}

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value, file: Option<&'a JsonFile>) -> Result<Self> {
        value.as_object().map(|map| Self { map, file, start: 0 }).ok_or_else(|| {
            let error = Error::new("a model's config must be a mapping").remedy("use the model's own config.json");
            file.into_iter().fold(error, |error, file| error.file(&file.path))
        })
    }

    /// An error at the line of `key`, if the file has it.
    pub fn error(&self, key: &str, problem: impl Into<String>) -> Error {
        let error = Error::new(problem);
        let Some(file) = self.file else { return error };
        let line = self.offset(key).map(|offset| file.text[..offset].matches('\n').count() as u64 + 1);
        line.into_iter().fold(error.file(&file.path), Error::line)
    }

    fn offset(&self, key: &str) -> Option<usize> {
        let text = &self.file.filter(|_| self.map.contains_key(key))?.text;
        text[self.start..].find(&format!("\"{key}\"")).map(|offset| self.start + offset)
    }

    pub fn map(&self) -> &'a Map<String, Value> {
        self.map
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.map.get(key).filter(|value| !value.is_null())
    }

    /// Whether the key is there at all, even as null.
    pub fn mentions(&self, key: &str) -> bool {
        self.map.contains_key(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.map.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.as_str())
    }

    /// The first that is set, of several names for one thing.
    pub fn spelling<'k>(&self, keys: &[&'k str]) -> &'k str {
        keys.iter().copied().find(|key| self.get(key).is_some()).unwrap_or(keys[0])
    }

    fn typed<T>(&self, key: &str, expected: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let wrong = || {
            self.error(key, format!("`{key}` must be {expected}"))
                .remedy("compare the value with the model's published config.json")
        };
        self.get(key).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    pub fn count(&self, key: &str, least: u32, most: u32) -> Result<Option<u32>> {
        let in_range = |number: &f64| number.fract() == 0.0 && (f64::from(least)..=f64::from(most)).contains(number);
        let expected = format!("a whole number from {least} to {most}");
        self.typed(key, &expected, |value| value.as_f64().filter(in_range).map(|number| number as u32))
    }

    /// A positive count that the model cannot be sized without.
    pub fn required(&self, key: &str, most: u32) -> Result<u32> {
        self.count(key, 1, most)?.ok_or_else(|| self.missing(key))
    }

    pub fn missing(&self, key: &str) -> Error {
        self.error(key, format!("`{key}` is missing")).remedy("add it from the model's published config.json")
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.typed(key, "a number", Value::as_f64)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", Value::as_bool)
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>> {
        self.typed(key, "text", Value::as_str)
    }

    pub fn texts(&self, key: &str) -> Result<Vec<&'a str>> {
        let read = |value: &'a Value| value.as_array()?.iter().map(Value::as_str).collect();
        self.typed(key, "a list of names", read).map(Option::unwrap_or_default)
    }

    pub fn counts(&self, key: &str) -> Result<Vec<u32>> {
        let read = |value: &Value| value.as_array()?.iter().map(|item| item.as_u64()?.try_into().ok()).collect();
        self.typed(key, "a list of whole numbers", read).map(Option::unwrap_or_default)
    }

    pub fn nested(&self, key: &str) -> Result<Option<Self>> {
        let map = self.typed(key, "a mapping", Value::as_object)?;
        Ok(map.map(|map| Self { map, file: self.file, start: self.offset(key).unwrap_or(self.start) }))
    }

    /// For a mapping of mappings, which may have thousands: an error blames the first line that has its key.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let entry = |key| {
            Some(self.typed(key, "a mapping", Value::as_object).transpose()?.map(|map| (key, Self { map, ..*self })))
        };
        self.keys().filter_map(entry).collect()
    }
}
