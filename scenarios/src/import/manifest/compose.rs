//! The services of a Compose file. A variable of the host counts as unset, so its default applies.

use serde_json::Value;
use servesim_sim::{Error, Result};

use super::container::{Container, expand};
use super::{Group, count, items, word};

pub fn groups(file: &Value) -> Result<Vec<Group>> {
    let services = file["services"].as_object().into_iter().flatten();
    services.map(|(name, service)| group(name, service).map_err(|error| error.within(format!("`{name}`")))).collect()
}

fn group(name: &str, service: &Value) -> Result<Group> {
    let variable = |entry: String| match entry.split_once('=') {
        Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
        None => (entry, None),
    };
    let variables = match &service["environment"] {
        Value::Object(entries) => {
            entries.iter().map(|(name, value)| (name.clone(), (!value.is_null()).then(|| text(value)))).collect()
        }
        list => items(list).map(text).map(variable).collect(),
    };
    let container = Container {
        image: text(&service["image"]),
        entrypoint: words(&service["entrypoint"])?,
        arguments: words(&service["command"])?,
        variables,
    };
    let replicas = count(&service["deploy"]["replicas"], "replicas")?.or(count(&service["scale"], "scale")?);
    Ok(Group { name: name.to_owned(), containers: vec![container], replicas: replicas.or(Some(1)), pods: None })
}

/// `$$` is a dollar for the container's shell.
fn text(value: &Value) -> String {
    word(value).split("$$").map(|part| expand(part, &[])).collect::<Vec<_>>().join("$")
}

fn words(command: &Value) -> Result<Vec<String>> {
    match command {
        Value::String(_) => shlex::split(&text(command).replace("\\ ", " "))
            .ok_or_else(|| Error::new("a quote in the command is never closed").remedy("add the closing quote")),
        list => Ok(items(list).map(text).collect()),
    }
}
