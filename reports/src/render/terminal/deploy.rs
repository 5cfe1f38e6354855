//! The commands and configs that deploy an answer. They are never wrapped, so that they can be copied.

use super::layout::labelled;
use crate::render::DeploySteps;

pub fn render(deploy: &DeploySteps) -> String {
    let mut page = String::new();
    for (heading, text, notes) in deploy.parts() {
        page += &format!("\n{heading}\n");
        page.extend(text.lines().map(|line| format!("  {line}\n")));
        page.extend(notes.iter().map(|note| labelled("Note", note)));
    }
    page
}
