//! Plan files: a magic, a format version, a SHA-256 digest of the body, and the body in postcard's canonical bytes.
//!
//! The body follows the declaration order of `Plan` and all that it holds, so a change to any of those types is a
//! new `FORMAT`.

use std::path::Path;

use serde::Serialize;

use super::Plan;
use super::bounded::{MAX_ITEMS, MAX_NAME_BYTES, MAX_RANK};
use super::readback::Collection;
use crate::{Bytes, Error, Fingerprint, Result, files};

const MAGIC: &[u8; 8] = b"SRVSPLAN";
const FORMAT: u32 = 1;

/// The digest of anything with a canonical order.
pub(super) fn fingerprint_of(value: &impl Serialize) -> Fingerprint {
    Fingerprint::of(canonical(value))
}

/// For types with optional fields or free-form values, which postcard's bytes would not tell apart.
pub(super) fn fingerprint_of_fields(value: &impl Serialize) -> Fingerprint {
    Fingerprint::of(serde_json::to_vec(value).expect("every key is text"))
}

fn canonical(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every list has a known length")
}

impl Plan {
    pub const MAX_FILE_BYTES: u64 = 256 << 20;

    /// Of everything in the plan, its calibration included.
    pub fn fingerprint(&self) -> Fingerprint {
        fingerprint_of(&self.0)
    }

    pub fn encode(&self) -> Vec<u8> {
        let body = canonical(&self.0);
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
        let cut_short = || damaged("it is cut short");
        let (format, rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let format = u32::from_le_bytes(*format);
        if format != FORMAT {
            return Err(Error::new(format!("the plan has format {format}, and this servesim reads format {FORMAT}"))
                .remedy("use the servesim that wrote it, or save the plan again with this one"));
        }
        let (digest, body) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let (contents, trailing) = postcard::take_from_bytes(body).map_err(|cause| match cause {
            postcard::Error::DeserializeUnexpectedEnd => cut_short(),
            // postcard drops the text of errors that it did not raise itself.
            postcard::Error::SerdeDeCustom => damaged(format!(
                "it has an unknown tag, a number out of range, or more than the limits of {MAX_ITEMS} items, \
                 rank {MAX_RANK} and names of 1 to {MAX_NAME_BYTES} bytes"
            )),
            cause => damaged(cause),
        })?;
        if !trailing.is_empty() {
            return Err(damaged("it has bytes after its end"));
        }
        if Fingerprint::of(body).0 != *digest {
            return Err(damaged("its checksum does not match"));
        }
        if canonical(&contents) != body {
            return Err(damaged("its bytes are not in canonical form"));
        }
        let plan = Self(contents);
        plan.validate().map_err(|error| damaged(error.problem()))?;
        Ok(plan)
    }

    /// Holds for a compiled plan, and is demanded of a decoded one.
    pub(super) fn validate(&self) -> Result<()> {
        let plan = &self.0;
        plan.graph.validate()?;
        Collection::of_step(&plan.graph, 1, 0)?;
        Collection::of_step(&plan.graph, 1, 1)?;
        let mut pairs = plan.graph.nodes.iter().zip(&plan.kernels);
        if plan.kernels.len() != plan.graph.nodes.len()
            || !pairs.all(|(node, kernel)| kernel.speed.suits(node.operation))
        {
            return Err(Error::new("its kernels do not suit its operations"));
        }
        if !plan.engine.is_sound() || plan.tensor_parallel_size == 0 || plan.max_model_len == 0 {
            return Err(Error::new("one of its settings is out of range"));
        }
        Ok(())
    }
}

fn damaged(how: impl std::fmt::Display) -> Error {
    Error::new(format!("the plan is damaged: {how}"))
        .remedy("copy it again, or save it again with `servesim plan SCENARIO --out FILE`")
}
