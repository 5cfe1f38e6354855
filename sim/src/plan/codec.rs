//! Plan files: a magic, a format version, a SHA-256 digest of the body, and the body in the canonical form of `named`.
//!
//! A new field or variant needs no new `FORMAT`: an older servesim refuses, by its name, what it does not know. A
//! field that changes its meaning does.

use std::path::Path;

use serde_json::error::Category;

use super::bounded::{MAX_ITEMS, MAX_NAME_BYTES, MAX_RANK};
use super::fitted::{Fitted, FittedKernel};
use super::readback::Collection;
use super::{Contents, Drafting, Plan, format_1, named};
use crate::{Bytes, Error, Fingerprint, Result, files};

const MAGIC: &[u8; 8] = b"SRVSPLAN";
const FORMAT: u32 = 2;

/// Why a body cannot be read.
pub(super) enum Damage {
    CutShort,
    TrailingBytes,
    NotCanonical,
    OutOfBounds,
    Unreadable(String),
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        match damage {
            Damage::CutShort => damaged("it is cut short"),
            Damage::TrailingBytes => damaged("it has bytes after its end"),
            Damage::NotCanonical => damaged("its bytes are not in canonical form"),
            Damage::OutOfBounds => damaged(format!(
                "it has an unknown tag, a number out of range, or more than the limits of {MAX_ITEMS} items, \
                 rank {MAX_RANK} and names of 1 to {MAX_NAME_BYTES} bytes"
            )),
            Damage::Unreadable(cause) => damaged(cause),
        }
    }
}

impl Plan {
    pub const MAX_FILE_BYTES: u64 = 256 << 20;

    /// A digest of everything that decides a result, including the calibration. It leaves out the model's totals and
    /// the rejected kernels, which are only displayed.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut contents = Contents { totals: None, ..self.0.clone() };
        contents.kernels.iter_mut().for_each(|kernel| kernel.rejected.clear());
        named::fingerprint(&contents)
    }

    pub fn encode(&self) -> Vec<u8> {
        let body = named::bytes(&self.0);
        [&MAGIC[..], &FORMAT.to_le_bytes(), &Fingerprint::of(&body).0, &body].concat()
    }

    /// Reads a plan file. Errors name it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::decode(&files::read(path, Self::MAX_FILE_BYTES)?).map_err(|error| error.file(path))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if bytes.len() as u64 > Self::MAX_FILE_BYTES {
            return Err(damaged(format!("it is larger than the limit of {}", Bytes(Self::MAX_FILE_BYTES))));
        }
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| {
            Error::new("this is not a plan file").remedy("make one with `servesim plan SCENARIO --out FILE`")
        })?;
        let (format, rest) = rest.split_first_chunk().ok_or(Damage::CutShort)?;
        let format = u32::from_le_bytes(*format);
        if !(1..=FORMAT).contains(&format) {
            let problem = format!("the plan has format {format}, and this servesim reads formats 1 to {FORMAT}");
            return Err(Error::new(problem).remedy(OTHER_VERSION));
        }
        let (digest, body) = rest.split_first_chunk().ok_or(Damage::CutShort)?;
        let is_intact = Fingerprint::of(body).0 == *digest;
        let contents = match format {
            1 => read(&format_1::migrate(body)?, false)?,
            _ => read(body, is_intact)?,
        };
        if !is_intact {
            return Err(damaged("its checksum does not match"));
        }
        if format == FORMAT && named::bytes(&contents) != body {
            return Err(Damage::NotCanonical.into());
        }
        let plan = Self(contents);
        plan.validate().map_err(|error| damaged(error.problem()))?;
        Ok(plan)
    }

    /// A compiled plan always passes. A decoded plan must pass before it is used.
    pub(super) fn validate(&self) -> Result<()> {
        let plan = &self.0;
        plan.graph.validate()?;
        Collection::of_step(&plan.graph, 1, 1, 0)?;
        Collection::of_step(&plan.graph, 1, 1, 1)?;
        let mut pairs = plan.graph.nodes.iter().zip(&plan.kernels);
        if plan.kernels.len() != plan.graph.nodes.len()
            || !pairs.all(|(node, kernel)| {
                let suits = |own: &FittedKernel| plan.fitted.is_some() && own.suits(node.operation);
                kernel.speed.suits(node.operation) && kernel.fitted.as_ref().is_none_or(suits)
            })
        {
            return Err(Error::new("its kernels do not suit its operations"));
        }
        let layout = self.parallelism();
        let has_drafter = plan.graph.nodes.iter().any(|node| node.is_of_the_drafter());
        let is_sound = plan.engine.is_sound()
            && plan.fitted.as_ref().is_none_or(Fitted::is_sound)
            && plan.evidence.as_ref().is_none_or(|own| own.check().is_ok() && plan.calibration.is_some())
            && plan.max_model_len > 0
            && layout.validate().is_ok()
            && (layout.tensor, layout.pipeline as usize) == (plan.tensor_parallel_size, plan.graph.cuts.len() + 1)
            && plan.drafting.is_none_or(|own| (1..=Drafting::MOST_TOKENS).contains(&own.tokens))
            && plan.drafting.is_some_and(|own| own.method.has_drafter()) == has_drafter;
        if !is_sound {
            return Err(Error::new("one of its settings is out of range"));
        }
        Ok(())
    }
}

const OTHER_VERSION: &str = "use the servesim that wrote it, or save the plan again with this version";

/// If the body `may_be_newer`, an unknown name means that a later servesim wrote it, not that it is damaged.
fn read(body: &[u8], may_be_newer: bool) -> Result<Contents> {
    let mut stream = serde_json::Deserializer::from_slice(body).into_iter::<Contents>();
    let contents = stream.next().ok_or(Damage::CutShort)?.map_err(|cause| {
        // The text may quote any amount of the file.
        let text: String = cause.to_string().chars().take(200).collect();
        match cause.classify() {
            Category::Eof => Damage::CutShort.into(),
            Category::Data if may_be_newer && text.starts_with("unknown ") => {
                Error::new(format!("the plan contains something that this servesim does not know: {text}"))
                    .remedy(OTHER_VERSION)
            }
            _ => Error::from(Damage::Unreadable(text)),
        }
    })?;
    if stream.byte_offset() < body.len() {
        return Err(Damage::TrailingBytes.into());
    }
    Ok(contents)
}

fn damaged(how: impl std::fmt::Display) -> Error {
    Error::new(format!("the plan is damaged: {how}"))
        .remedy("copy it again, or save it again with `servesim plan SCENARIO --out FILE`")
}
