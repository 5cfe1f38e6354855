//! Fetches a repository's config files from the Hugging Face hub, and saves them beside a scenario.
//!
//! This is the only code that uses a network, and only `init` calls it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;
use servesim_sim::plan::hub_cache;
use servesim_sim::{Error, Result, files};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::TlsConfig;

const CONFIG: &str = "config.json";
const QUANTIZATION: &str = "hf_quant_config.json";
/// The file that stores the repository's name, for deploy commands.
const SOURCE: &str = "repository.txt";
const MOST_BYTES: u64 = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(20);

/// The repository whose config files `init` saved in this folder.
pub fn saved_repository(folder: &Path) -> Option<String> {
    let name = files::read_text(&folder.join(SOURCE), 256).ok()?.trim().to_owned();
    hub_cache::folder_name(&name).map(|_| name)
}

/// Returns the files' folder, relative to `beside`, and a sentence on where they came from. No file is ever replaced.
pub fn save(repository: &str, revision: &str, beside: &Path) -> Result<(String, String)> {
    let name = hub_cache::folder_name(repository).filter(|_| hub_cache::is_plain(revision));
    let place = format!(
        "models/{}",
        name.ok_or_else(|| Error::new("the repository's name or revision has characters that are not allowed"))?
    );
    let folder = beside.join(&place);
    if folder.join(CONFIG).exists() {
        return Ok((place.clone(), format!("{place} has a {CONFIG} already, which is used for {repository}")));
    }
    let cached = hub_cache::config_file(repository, revision);
    let get = |file: &str| match &cached {
        Some(config) => read_if_there(config.with_file_name(file)),
        None => fetch(repository, revision, file),
    };
    let config = get(CONFIG)?.ok_or_else(|| Error::new(format!("the hub has no {CONFIG} for this repository")))?;
    // A download of config.json alone leaves the cache without the file that says how the weights are stored.
    let quantization = match get(QUANTIZATION)? {
        None if cached.is_some() && !is_offline() => fetch(repository, revision, QUANTIZATION).unwrap_or(None),
        found => found,
    };
    files::create_folder(&folder)?;
    let source = Some(format!("{repository}\n").into_bytes());
    // Write the config last, because its presence marks the folder as complete.
    for (file, contents) in [(QUANTIZATION, quantization), (SOURCE, source), (CONFIG, Some(config))] {
        let path = folder.join(file);
        if let Some(contents) = contents.filter(|_| fs::symlink_metadata(&path).is_err()) {
            let written = File::create_new(&path).and_then(|mut file| file.write_all(&contents));
            written.map_err(|cause| files::write_error(&path, cause))?;
        }
    }
    let origin = if cached.is_some() { "your Hugging Face cache" } else { "the hub" };
    Ok((place.clone(), format!("The config files of {repository} came from {origin}, and are saved in {place}")))
}

fn read_if_there(path: PathBuf) -> Result<Option<Vec<u8>>> {
    path.exists().then(|| files::read(&path, MOST_BYTES)).transpose()
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn is_offline() -> bool {
    let value = variable("HF_HUB_OFFLINE").or_else(|| variable("TRANSFORMERS_OFFLINE"));
    value.is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str()))
}

fn token() -> Option<String> {
    let stored = || Some(files::read_text(&hub_cache::token_file()?, 4096).ok()?.trim().to_owned());
    variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(stored).filter(|own| !own.is_empty())
}

/// None if the repository lacks the file.
fn fetch(repository: &str, revision: &str, file: &str) -> Result<Option<Vec<u8>>> {
    if is_offline() {
        return Err(Error::new("HF_HUB_OFFLINE is set, and the repository is not in your Hugging Face cache"));
    }
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
    let address = format!("{}/{repository}/resolve/{revision}/{file}", endpoint.trim_end_matches('/'));
    #[allow(deprecated, reason = "ring builds with the C compiler alone")]
    let cryptography = rustls::crypto::ring::default_provider().into();
    let settings = ureq::config::Config::builder()
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(cryptography).build())
        .timeout_global(Some(TIMEOUT))
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .user_agent(concat!("servesim/", env!("CARGO_PKG_VERSION")));
    let mut request = settings.build().new_agent().get(address);
    if let Some(token) = token() {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    match request.call().and_then(|mut response| response.body_mut().with_config().limit(MOST_BYTES).read_to_vec()) {
        Ok(body) if is_a_json_object(&body) => Ok(Some(body)),
        Ok(_) => Err(Error::new(format!("what the hub sent for {file} is not JSON"))),
        Err(ureq::Error::StatusCode(404)) => Ok(None),
        Err(ureq::Error::StatusCode(401 | 403)) => Err(Error::new(
            "the repository does not exist, or it is private or gated and needs an HF_TOKEN with access",
        )),
        Err(cause) => Err(Error::new(format!("the hub did not send {file}: {cause}"))),
    }
}

/// Python writes `Infinity`, which JSON lacks.
fn is_a_json_object(body: &[u8]) -> bool {
    let text = String::from_utf8_lossy(body).replace("Infinity", "1e308");
    serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).is_ok_and(|value| value.is_object())
}
