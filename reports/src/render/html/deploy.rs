//! The commands and configs that deploy an answer.

use super::page::{Block, Section};
use crate::render::DeploySteps;

pub fn section(deploy: &DeploySteps) -> Option<Section> {
    let blocks = deploy.parts().flat_map(|(heading, text, notes)| {
        let text = (!text.is_empty()).then_some(Block::Command(text));
        [Block::Note(heading)].into_iter().chain(text).chain(notes.iter().cloned().map(Block::Note))
    });
    let blocks: Vec<_> = blocks.collect();
    (!blocks.is_empty()).then(|| Section::new("Deploy", "", blocks))
}
