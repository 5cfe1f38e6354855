//! Finds a server's own arguments in a pasted shell command. Nothing is expanded or run.
//!
//! A command may contain secrets, so no error quotes it.

use servesim_sim::plan::EngineKind;
use servesim_sim::{Error, Result};

const CONTAINER_TOOLS: [&str; 3] = ["docker", "podman", "nerdctl"];
/// The long options of `docker run` that take no value.
const CONTAINER_SWITCHES: [&str; 10] = [
    "detach",
    "init",
    "interactive",
    "no-healthcheck",
    "oom-kill-disable",
    "privileged",
    "publish-all",
    "read-only",
    "rm",
    "tty",
];

#[derive(Debug, PartialEq, Eq)]
pub struct Invocation {
    /// The names of the variables that are set for it.
    pub environment: Vec<String>,
    pub engine: EngineKind,
    /// What follows `vllm serve` or `sglang serve`.
    pub arguments: Vec<String>,
    /// Whether it is started as a Python module, whose parser differs from that of `vllm serve`.
    pub is_module: bool,
}

impl Invocation {
    pub fn find(command: &str) -> Result<Self> {
        let words = words(command)?;
        let start = match (0..=words.len()).filter(|at| ends_in_server(&words[..*at])).collect::<Vec<_>>()[..] {
            [start] => start,
            [] => after_image(&words).ok_or_else(|| {
                Error::new("the command starts no vLLM or SGLang server").remedy(
                    "paste a command with `vllm serve`, `sglang serve`, the `python -m` form of \
                        either, or `docker run`",
                )
            })?,
            _ => return Err(Error::new("the command starts several servers").remedy("paste the command of one server")),
        };
        let mut arguments = Vec::new();
        for word in words[start..].iter().take_while(|word| !is_operator(word)) {
            arguments.push(word.trim_end_matches([';', '&']).to_owned());
            if word.ends_with([';', '&']) {
                break;
            }
        }
        let environment = words[..start].iter().filter_map(|word| variable(word)).collect();
        let engine = if ends_in_sglang(&words[..start]) { EngineKind::Sglang } else { EngineKind::Vllm };
        Ok(Self {
            environment,
            engine,
            arguments,
            is_module: words[..start].last().is_some_and(|word| is_module(word)),
        })
    }
}

/// Splits a command into words. A line may continue with a shell's backslash, PowerShell's backtick, cmd's caret or
/// nothing. A quoted script, as `bash -c` takes it, is split too.
fn words(command: &str) -> Result<Vec<String>> {
    let lines: Vec<_> = command.lines().map(|line| line.trim_end().trim_end_matches(['\\', '`', '^'])).collect();
    let split = shlex::split(&lines.join("\n").replace('\u{a0}', " "))
        .ok_or_else(|| Error::new("a quote in the command is never closed").remedy("paste the whole command"))?;
    let mut all = Vec::new();
    for word in split.iter().map(|word| word.trim()).filter(|word| !word.is_empty()) {
        if all.last().is_some_and(|last| last == "-c" || last == "-lc")
            && (word.contains("vllm") || word.contains("sglang"))
            && word.contains(' ')
        {
            all.extend(words(word)?);
        } else {
            // Word processors and web pages turn two hyphens into a dash.
            all.push(word.strip_prefix(['–', '—']).map_or(word.to_owned(), |name| format!("--{name}")));
        }
    }
    Ok(all)
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn ends_in_sglang(words: &[String]) -> bool {
    matches!(words, [.., last] if last == "sglang.launch_server")
        || matches!(words, [.., before, last] if last == "serve" && program(before) == "sglang")
}

fn ends_in_server(words: &[String]) -> bool {
    match words {
        _ if ends_in_sglang(words) => true,
        [.., before, last] if last == "serve" => program(before) == "vllm" || before == "vllm.entrypoints.cli.main",
        [.., last] => is_module(last),
        [] => false,
    }
}

fn is_module(word: &str) -> bool {
    word.starts_with("vllm.entrypoints.") && word.ends_with("_server")
}

/// Where the arguments start in a `docker run` of an image whose entry point is the server.
fn after_image(words: &[String]) -> Option<usize> {
    let tool = words.iter().position(|word| CONTAINER_TOOLS.contains(&program(word)))?;
    let mut at = tool + words[tool..].iter().position(|word| word == "run")? + 1;
    while let Some(option) = words.get(at)?.strip_prefix('-') {
        let stands_alone = match option.strip_prefix('-') {
            Some(long) => long.contains('=') || CONTAINER_SWITCHES.contains(&long),
            None => option.trim_start_matches(['d', 'i', 't', 'P', 'q']).len() != 1,
        };
        at += if stands_alone { 1 } else { 2 };
    }
    Some(at + 1 + usize::from(words.get(at + 1).is_some_and(|word| word == "serve")))
}

/// A pipe, a redirection or the start of another command.
fn is_operator(word: &str) -> bool {
    word == "<" || ["|", "&", ";", ">", "1>", "2>"].iter().any(|operator| word.starts_with(operator))
}

fn variable(word: &str) -> Option<String> {
    let (name, _) = word.trim_start_matches("--env=").split_once('=')?;
    let is_name = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    (is_name && !name.is_empty()).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_arguments_are_found_however_the_server_is_started() {
        let commands = [
            "$ vllm serve m -tp 2",
            "# start it\r\nexport A=1\r\nnohup /opt/bin/vllm serve m \\ \r\n  -tp 2 > log 2>&1 &",
            "vllm serve m \\ -tp '2'; echo done",
            "vllm serve `\n m `\n -tp 2 | tee log",
            "python3 -m vllm.entrypoints.openai.api_server m -tp 2",
            "sudo docker run --rm -it --gpus all -p8000:8000 -v a:/b --ipc=host --name vllm vllm/vllm-openai m -tp 2",
            "docker run -d --entrypoint vllm image serve m -tp 2",
            "podman run image bash -c 'cd /w && vllm serve m -tp 2'",
        ];
        for command in commands {
            assert_eq!(Invocation::find(command).unwrap().arguments, ["m", "-tp", "2"], "{command}");
        }
    }

    #[test]
    fn only_the_names_of_variables_are_kept() {
        let found = Invocation::find("A_1=x docker run -e B=y --env=C=z image m —port 1").unwrap();
        assert_eq!(found.environment, ["A_1", "B", "C"]);
        assert_eq!(found.arguments, ["m", "--port", "1"]);
    }
}
