//! Splits vLLM's arguments into flags and the model, and puts them in the order in which they take effect.

use std::path::{Path, PathBuf};

use crate::spec::human_readable_int;
use serde_json::Value;
use servesim_sim::Result;

use super::config_file;
use super::flags::Flag;
use crate::import::shell::Invocation;

const SECRETS: [&str; 2] = ["api-key", "hf-token"];

#[derive(Debug, Default)]
pub struct Arguments {
    /// The config file's flags, then the command's. The model is included as a `--model` flag.
    pub flags: Vec<Flag>,
    /// What vLLM silently ignores.
    pub ignored: Vec<String>,
    /// What vLLM refuses about the order or the combination of the arguments.
    pub refusals: Vec<String>,
    pub config_files: Vec<PathBuf>,
}

impl Arguments {
    pub fn parse(invocation: &Invocation) -> Result<Self> {
        let mut parsed = Self::default();
        let (own, positional) = group(&invocation.arguments);
        let has = |flags: &[Flag], name: &str| flags.iter().any(|flag| flag.name == name);
        if positional.is_some() && has(&own, "model") {
            parsed.refuse(
                !invocation.is_module,
                "it names a model with `--model`, and has another word that belongs to no flag",
            );
        }
        let starts_with_model = invocation.arguments.first().is_some_and(|word| Flag::read(word).is_none());
        let model_is_late = !invocation.is_module && !starts_with_model && !has(&own, "model");
        let renames_early = model_is_late && has(&own, "served-model-name") && !has(&own, "config");
        parsed.refuse(renames_early, "with `--served-model-name`, the model must come straight after `serve`");

        let (configs, own): (Vec<_>, Vec<_>) = own.into_iter().partition(|flag| flag.name == "config");
        // vLLM looks for the exact word `--config` before it parses anything, so `--config=FILE` is ignored.
        let (read, unread): (Vec<_>, Vec<_>) = configs.iter().partition(|flag| !flag.is_joined);
        parsed
            .ignored
            .extend(unread.first().map(|_| "the file in --config=FILE (write `--config FILE`, with a space)".into()));
        parsed.refuse(read.len() > 1, "it has more than one `--config`");
        for config in &read {
            let path = config.value()?;
            let is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
            parsed.refuse(!is_yaml, "the name of a `--config` file must end in .yaml or .yml");
            let (flags, dropped) = config_file::read(Path::new(path), invocation.is_module)?;
            parsed.flags.extend(flags);
            parsed.config_files.push(path.into());
            parsed.ignored.extend(dropped.iter().map(|key| format!("`{key}: false` in the config file")));
        }
        let is_missed = model_is_late && !read.is_empty() && !has(&parsed.flags, "model");
        parsed.refuse(is_missed, "with `--config`, the model must come straight after `serve` or be in the file");

        parsed.flags.extend(positional.into_iter().chain(gather_keys(own)));
        Ok(parsed)
    }

    fn refuse(&mut self, applies: bool, reason: &str) {
        self.refusals.extend(applies.then(|| reason.to_owned()));
    }
}

/// The flags with their values, and the model: the first word that no flag takes.
fn group(arguments: &[String]) -> (Vec<Flag>, Option<Flag>) {
    let (mut flags, mut model) = (Vec::<Flag>::new(), None::<Flag>);
    let has_model_flag = arguments.iter().filter_map(|word| Flag::read(word)).any(|flag| flag.name == "model");
    for word in arguments {
        match (Flag::read(word), flags.last_mut(), &mut model) {
            // An API key may start with a dash, and must not be listed as an unknown flag.
            (Some(Flag { name: "", .. }), Some(last), _) if SECRETS.contains(&last.name) && last.values.is_empty() => {
                last.values.push(word.clone());
            }
            (Some(flag), ..) => flags.push(flag),
            (None, Some(last), _) if last.takes_more() => last.values.push(word.clone()),
            (None, Some(last), model) if model.is_some() || has_model_flag => last.surplus.push(word.clone()),
            (None, None, Some(model)) => model.surplus.push(word.clone()),
            (None, ..) => model = Some(Flag { values: vec![word.clone()], ..Flag::spelled("--model") }),
        }
    }
    (flags, model)
}

/// vLLM makes one JSON object of all of a flag's dotted keys, and puts it last, where it replaces any whole object.
fn gather_keys(flags: Vec<Flag>) -> Vec<Flag> {
    let (dotted, mut plain): (Vec<_>, Vec<_>) =
        flags.into_iter().partition(|flag| !flag.keys.is_empty() && !flag.values.is_empty());
    let mut objects: Vec<(Flag, Value)> = Vec::new();
    for flag in dotted {
        let found =
            objects.iter().position(|(first, _)| first.spelling.replace('_', "-") == flag.spelling.replace('_', "-"));
        let at = found.unwrap_or_else(|| {
            objects.push((Flag { keys: Vec::new(), surplus: Vec::new(), ..flag.clone() }, Value::Null));
            objects.len() - 1
        });
        let (whole, object) = &mut objects[at];
        let text = flag.values[0].as_str();
        // No vLLM flag nests deeper, and dropping a value of unlimited depth could overflow the stack.
        let place = flag.keys.iter().take(16).fold(object, |outer, key| {
            if !outer.is_object() {
                *outer = Value::Null;
            }
            &mut outer[key]
        });
        *place =
            serde_json::from_str(text).unwrap_or_else(|_| human_readable_int(text).map_or(text.into(), Value::from));
        whole.surplus.extend(flag.surplus);
    }
    plain.extend(objects.into_iter().map(|(flag, object)| Flag { values: vec![object.to_string()], ..flag }));
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(command: &str, name: &str) -> Vec<String> {
        let flags = Arguments::parse(&Invocation::find(command).unwrap()).unwrap().flags;
        flags.into_iter().rfind(|flag| flag.name == name).map(|flag| flag.values).unwrap_or_default()
    }

    #[test]
    fn the_model_is_the_first_word_that_no_flag_takes() {
        for arguments in ["-tp 2 m", "--enforce-eager m -tp 2", "--port=1 m", "-O3 m", "-cc.mode 3 m", "--api-key=k m"]
        {
            assert_eq!(values(&format!("vllm serve {arguments}"), "model"), ["m"], "{arguments}");
        }
        assert_eq!(values("vllm serve --api-key k m", "api-key"), ["k", "m"]);
    }

    #[test]
    fn dotted_keys_make_one_object_that_comes_last() {
        let command = "vllm serve m --eplb-config.a.b 2k --eplb_config.c=x --eplb-config '{\"d\": 1}'";
        assert_eq!(values(command, "eplb-config"), [r#"{"a":{"b":2000},"c":"x"}"#]);
    }
}
