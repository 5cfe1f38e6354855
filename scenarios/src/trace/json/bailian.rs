//! Bailian's conversations. Each row names its own chat and its parent's; the session is the chat at the root.

use rustc_hash::FxHashMap;
use servesim_sim::{Error, Result};

use crate::trace::cells::Cells;
use crate::trace::fields::Field;

#[derive(Default)]
pub struct Chats {
    /// The root of every chat that has been named, as itself or as a parent.
    roots: FxHashMap<u64, u64>,
    /// Conversations that were split in two, because a turn came before its parent in the file and got the wrong root.
    split: u64,
}

impl Chats {
    pub fn session(&mut self, cells: &Cells) -> Result<u64> {
        let chat =
            cells.get(Field::Chat).ok_or_else(|| Error::new("the row has no `chat_id`").remedy("add this key"))?;
        let chat = chat.identity()?;
        let parent = cells.get(Field::ParentChat).filter(|parent| !matches!(parent.text, b"-1" | b"-1.0"));
        let known = self.roots.get(&chat).copied();
        let root = match parent {
            Some(parent) => {
                let parent = parent.identity()?;
                *self.roots.entry(parent).or_insert(known.unwrap_or(parent))
            }
            None => known.unwrap_or(chat),
        };
        self.split += u64::from(known.is_some_and(|known| known != root));
        self.roots.insert(chat, root);
        Ok(root)
    }

    pub fn caveat(&self) -> Option<String> {
        (self.split > 0).then(|| {
            format!(
                "turns that come before their parents in the file split {} conversations in two; sort the file by time",
                self.split
            )
        })
    }
}
