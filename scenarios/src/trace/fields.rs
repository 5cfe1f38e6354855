//! The fields that a row can have, the names that files give them, and the messages for a file that lacks one.

use servesim_sim::Error;

use super::columns::mapping;
use super::quote;

/// Something that a row can state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Timestamp,
    InputTokens,
    OutputTokens,
    HashIds,
    InputIds,
    OutputIds,
    Session,
    Delay,
    Priority,
    Accepted,
    MaxTokens,
    IgnoreEos,
    Ttft,
    E2e,
    CachedTokens,
    Model,
    Chat,
    ParentChat,
    SubRequests,
    PauseAfter,
    /// A prompt as text, which we cannot count.
    Text,
    /// Something that would change the result and that we do not model.
    Unmodelled,
}

/// Each field's names. The first is the one that messages use.
pub const NAMES: [(Field, &[&str]); Field::COUNT] = [
    (Field::Timestamp, &["timestamp", "created_time", "arrived_at", "arrival_time", "arrival"]),
    (
        Field::InputTokens,
        &[
            "input_tokens",
            "input_length",
            "input_toks",
            "prompt_tokens",
            "context_tokens",
            "request_tokens",
            "num_prefill_tokens",
        ],
    ),
    (
        Field::OutputTokens,
        &[
            "output_tokens",
            "output_length",
            "output_toks",
            "completion_tokens",
            "generated_tokens",
            "response_tokens",
            "num_decode_tokens",
        ],
    ),
    (Field::HashIds, &["hash_ids"]),
    (Field::InputIds, &["input_ids", "input_tok_ids", "input_token_ids", "prompt_token_ids"]),
    (Field::OutputIds, &["output_ids", "output_tok_ids", "output_token_ids"]),
    (Field::Session, &["session", "session_id"]),
    (Field::Delay, &["delay"]),
    (Field::Priority, &["priority"]),
    (Field::Accepted, &["accepted"]),
    (Field::MaxTokens, &["max_tokens"]),
    (Field::IgnoreEos, &["ignore_eos"]),
    (Field::Ttft, &["ttft"]),
    (Field::E2e, &["e2e"]),
    (Field::CachedTokens, &["cached_tokens", "num_cached_tokens", "cached_prompt_tokens", "cached_input_tokens"]),
    (Field::Model, &["model", "model_name"]),
    (Field::Chat, &["chat_id"]),
    (Field::ParentChat, &["parent_chat_id"]),
    (Field::SubRequests, &["sub_requests"]),
    (Field::PauseAfter, &["tool_duration"]),
    (
        Field::Text,
        &[
            "text_input",
            "messages",
            "payload",
            "prompt",
            "text",
            "texts",
            "conversations",
            "conversation",
            "instruction",
            "question",
        ],
    ),
    (Field::Unmodelled, &["wait_for", "tool_wait_ms", "image", "images", "audio", "audios", "video", "videos"]),
];

impl Field {
    pub const COUNT: usize = Self::Unmodelled as usize + 1;

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }

    /// The fields that one column of a CSV file can give. The others occur only in JSON, or are never read.
    pub fn of_columns() -> impl Iterator<Item = Self> {
        use Field::*;
        let all = NAMES.into_iter().map(|(field, _)| field);
        all.filter(|field| !matches!(field, Chat | ParentChat | SubRequests | PauseAfter | Text | Unmodelled))
    }

    pub fn is_duration(self) -> bool {
        matches!(self, Self::Delay | Self::Ttft | Self::E2e | Self::PauseAfter)
    }

    /// Whether a misspelling of this field's name would silently change the result.
    pub fn is_missed_silently(self) -> bool {
        use Field::*;
        matches!(
            self,
            Timestamp | HashIds | InputIds | OutputIds | Session | Delay | Priority | ParentChat | PauseAfter
        )
    }
}

/// The warning for a `CacheLike` name in a file that has no ids.
pub fn unread_prefixes(name: &str) -> String {
    format!("{} is not read: cache hits come only from `hash_ids`, token ids and `cached_tokens`", quote(name))
}

/// The error for a file without a recognised timestamp. `likely` is a name that may be one, and `other` a name that is
/// some other time.
pub fn no_clock(kind: &str, likely: Option<&str>, other: Option<&str>) -> Error {
    match likely {
        Some(name) => Error::new(format!("no {kind} is recognised as the timestamp, but {} may be it", quote(name)))
            .remedy(format!("{}. To read only the lengths, write `none` for NAME", mapping("timestamp", "NAME"))),
        None => Error::new(format!(
            "no {kind} contains the arrival time: by its name, {} is a later time or a duration",
            quote(other.unwrap_or_default())
        ))
        .remedy(format!(
            "add the time at which each request was sent. To read only the lengths, {}",
            mapping("timestamp", "none")
        )),
    }
}

pub fn only_text(name: &str) -> Error {
    Error::new(format!("{} contains text, but the file has no token counts and servesim has no tokenizer", quote(name)))
        .remedy("count the tokens with the model's tokenizer, and add them as `input_length` and `output_length`")
}
