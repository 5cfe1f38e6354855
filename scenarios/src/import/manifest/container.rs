//! A container's process as a shell command. Variables that the file defines are filled in, and nothing is run.

use servesim_sim::{Error, Result};

/// The longest that a text may become when its variables are filled in, in bytes.
const LONGEST_TEXT: usize = 1 << 17;
const MOST_SCRIPT_LINES: usize = 2000;
const MOST_VARIABLES: usize = 1000;
const SHELLS: [&str; 5] = ["sh", "bash", "ash", "dash", "zsh"];
/// Flags that identify vLLM in an image with another name.
const OWN_FLAGS: [&str; 4] =
    ["--max-model-len", "--gpu-memory-utilization", "--max-num-seqs", "--max-num-batched-tokens"];

/// A name and its value. The value is None if it comes from elsewhere, such as a secret.
pub type Variable = (String, Option<String>);

pub struct Container {
    pub image: String,
    /// Empty if the container uses the image's entry point.
    pub entrypoint: Vec<String>,
    pub arguments: Vec<String>,
    pub variables: Vec<Variable>,
}

impl Container {
    /// The command that starts the container's inference server, if it has one. `NAME= ` comes first for each variable.
    pub fn server_command(&self) -> Result<Option<String>> {
        let mut variables = Vec::new();
        self.variables.iter().try_for_each(|(name, value)| define(&mut variables, name, value.as_deref()))?;
        let words: Vec<&str> = self.entrypoint.iter().chain(&self.arguments).map(String::as_str).collect();
        let command = match script(&words) {
            Some(script) => server_line(script, &mut variables)?,
            None => self.direct_command(&words, &variables)?,
        };
        let names = variables.iter().map(|(name, _)| name).filter(|name| is_name(name));
        Ok(command.map(|command| names.map(|name| format!("{name}= ")).chain([command]).collect()))
    }

    fn direct_command(&self, words: &[&str], variables: &[Variable]) -> Result<Option<String>> {
        let mut command = String::new();
        for word in words {
            // vLLM's parser splits nothing, but the intent of `--max-model-len 8192` as one item is plain.
            let word = expand(word, variables);
            let parts = word.split_once(' ').filter(|(flag, _)| flag.starts_with("--") && !flag.contains('='));
            for part in parts.map_or(vec![&*word], |(flag, value)| vec![flag, value]) {
                command += &format!(" '{}'", part.replace('\'', "'\\''"));
            }
            check_length(&command)?;
        }
        if starts_server(&command.replace('\'', "")) {
            return Ok(Some(command));
        }
        let image = self.image.rsplit('/').next().unwrap_or_default();
        let is_vllm = image.contains("vllm")
            && !["router", "sim", "operator", "bench"].iter().any(|tool| image.contains(tool))
            || words.iter().any(|word| OWN_FLAGS.iter().any(|flag| word.replace('_', "-").starts_with(flag)));
        let serve = if words.first() == Some(&"serve") { "vllm" } else { "vllm serve" };
        Ok((is_vllm && self.entrypoint.is_empty() && !words.is_empty()).then(|| format!("{serve}{command}")))
    }
}

/// The script that a shell is given with `-c`, `-ec` or the like.
fn script<'a>(words: &[&'a str]) -> Option<&'a str> {
    let shell = words.iter().position(|word| SHELLS.contains(&word.rsplit('/').next().unwrap_or(word)))?;
    let is_option = |word: &&str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let option = shell + words[shell..].iter().position(is_option)?;
    words[option + 1..].iter().find(|word| **word != "--").copied()
}

/// The first command of a script that starts a server. The assignments above it join `variables`.
fn server_line(script: &str, variables: &mut Vec<Variable>) -> Result<Option<String>> {
    if script.lines().count() > MOST_SCRIPT_LINES && starts_server(script) {
        return Err(Error::new("the container's script is above the limit of 2,000 lines")
            .remedy("paste only the server's command"));
    }
    let mut line = String::new();
    for part in script.lines().take(MOST_SCRIPT_LINES).map(str::trim).filter(|part| !part.starts_with('#')) {
        line = line + part.trim_end_matches('\\') + " ";
        check_length(&line)?;
        if part.ends_with('\\') {
            continue;
        }
        // A quote may go on over several lines.
        let Some(words) = shlex::split(&line) else { continue };
        let assignments = words.iter().filter(|word| *word != "export").map_while(|word| word.split_once('='));
        for (name, value) in assignments.take_while(|(name, _)| is_name(name)) {
            define(variables, name, Some(value.trim_end_matches(';')))?;
        }
        if starts_server(&line) && words.first().is_none_or(|first| first != "echo") {
            // A quote in a value is text, as in JSON.
            let escaped =
                |(name, value): &Variable| (name.clone(), value.as_ref().map(|text| text.replace('"', "\\\"")));
            return Ok(Some(expand(&line, &variables.iter().map(escaped).collect::<Vec<_>>())));
        }
        line.clear();
    }
    Ok(starts_server(&line).then_some(line))
}

fn define(variables: &mut Vec<Variable>, name: &str, value: Option<&str>) -> Result<()> {
    if variables.len() == MOST_VARIABLES {
        return Err(Error::new("the container has more than the limit of 1,000 variables")
            .remedy("paste only the server's command"));
    }
    variables.push((name.to_owned(), value.map(|value| expand(value, variables))));
    Ok(())
}

fn check_length(command: &str) -> Result<()> {
    match command.len() {
        ..LONGEST_TEXT => Ok(()),
        _ => Err(super::too_long()),
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_in_name)
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn has_pair(command: &str, program: &str, module: fn(&str) -> bool) -> bool {
    let words: Vec<_> = command.split(|letter: char| letter.is_whitespace() || "'\";".contains(letter)).collect();
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    words.iter().any(|word| module(word))
        || words.windows(2).any(|pair| pair[0].rsplit('/').next() == Some(program) && pair[1] == "serve")
}

fn starts_sglang(command: &str) -> bool {
    has_pair(command, "sglang", |word| word == "sglang.launch_server")
}

fn starts_server(command: &str) -> bool {
    starts_sglang(command) || has_pair(command, "vllm", |word| word.starts_with("vllm.entrypoints."))
}

/// Fills in `$(NAME)`, `$NAME`, `${NAME}` and `${NAME:-default}`. What is not known stays as it is written.
pub fn expand(text: &str, variables: &[Variable]) -> String {
    let (mut parts, mut expanded) = (text.split('$'), String::new());
    expanded += parts.next().unwrap_or_default();
    for part in parts {
        let closer = [("(", ')'), ("{", '}')].into_iter().find(|(opener, _)| part.starts_with(opener));
        let (inner, rest) = match closer {
            Some((_, closer)) => part[1..].split_once(closer).unwrap_or(("", "")),
            None => part.split_at(part.find(|letter| !is_in_name(letter)).unwrap_or(part.len())),
        };
        let (name, modifier) = inner.split_at(inner.find(|letter| !is_in_name(letter)).unwrap_or(inner.len()));
        let default = modifier.strip_prefix(":-").or(modifier.strip_prefix('-'));
        let value = match variables.iter().rfind(|(known, _)| known == name) {
            Some((_, value)) if modifier.is_empty() || default.is_some() => value.as_deref(),
            _ => default.filter(|_| part.starts_with('{')),
        };
        match value.filter(|value| expanded.len() + value.len() < LONGEST_TEXT) {
            Some(value) => expanded.extend([value, rest]),
            None => expanded.extend(["$", part]),
        }
    }
    expanded
}
