//! Translates serde's Rust terms, such as `u32`, `struct Spec` and `variant`, into the user's words.

use crate::{Error, nearest};

/// A value of the wrong type. `found` and `expected` are as serde or the parser describes them.
pub fn misfit(found: &str, expected: &str) -> Error {
    Error::new(format!("{} is not valid here", plain_value(found))).remedy(format!("write {}", plain_type(expected)))
}

/// What is wrong with some JSON, without its place.
pub fn json_problem(cause: &serde_json::Error) -> String {
    let message = cause.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    let mismatch = ["invalid type: ", "invalid value: "].iter().find_map(|start| message.strip_prefix(start));
    match mismatch.and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((found, expected)) => format!("found {} where {} is expected", plain_value(found), plain_type(expected)),
        None if message.starts_with("invalid length ") => "a list has the wrong length, or is not expected here".into(),
        None if message.starts_with("recursion limit") => "the JSON is nested too deeply".into(),
        None => {
            message.replace("unknown variant", "unknown choice").replace("EOF while parsing", "the JSON ends inside")
        }
    }
}

fn plain_type(expected: &str) -> String {
    let plain = match expected {
        "u8" | "u16" | "u32" | "u64" | "u128" | "usize" => "a whole number, zero or more",
        "i8" | "i16" | "i32" | "i64" | "i128" => "a whole number",
        "f32" | "f64" | "floating point" => "a number, with a point before any fraction",
        "a boolean" | "boolean" | "bool" => "true or false",
        "a sequence" | "sequence start" => "a list, such as [1, 2]",
        "enum" => "a name alone, or one name with its settings, as in {name: {key: value}}",
        "path string" => "a file's path",
        "a string" | "string scalar" | "field identifier" | "variant identifier" => "text",
        "a map" | "mapping start" => "a mapping, such as {key: value}",
        other if other.starts_with("struct ") => "a mapping, such as {key: value}",
        other if other.starts_with("a nonzero ") => "a whole number, one or more",
        other if other.starts_with("a tuple of size ") => &other.replace("a tuple of size", "a list of"),
        other => other,
    };
    plain.to_owned()
}

fn plain_value(found: &str) -> &str {
    match found {
        "sequence" => "a list",
        "map" => "a mapping",
        "unit value" => "an empty value",
        other => ["string ", "integer ", "floating point ", "boolean "]
            .iter()
            .find_map(|kind| other.strip_prefix(kind))
            .unwrap_or(other),
    }
}

/// A `name` that is none of the `known`. `what` is "key" or "choice".
pub fn unknown(what: &str, name: &str, known: &[&str]) -> Error {
    let all = format!("the {what}s here are {}", known.join(", "));
    let remedy = nearest(name, known.iter().copied())
        .map_or(all.clone(), |near| format!("did you mean `{near}`? Otherwise, {all}"));
    Error::new(format!("unknown {what} `{name}`")).remedy(remedy)
}

/// Keys and named choices match whatever their letter case, and with dashes for underscores.
pub fn same_name(a: &str, b: &str) -> bool {
    let plain = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    a.bytes().map(plain).eq(b.bytes().map(plain))
}
