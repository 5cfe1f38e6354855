//! Tables, paragraphs and small charts in a fixed-width font.

use comfy_table::{CellAlignment, Table, presets};

use crate::text::printable;

/// One bar per value, scaled to the largest. Only zero is blank.
pub fn sparkline(values: &[f64]) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let top = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    values.iter().map(|value| BARS[((value / top * 8.0).ceil() as usize).min(8)]).collect()
}

/// A label, and beside it a paragraph wrapped to the width of a terminal.
pub fn labelled(label: &str, paragraph: &str) -> String {
    let (first, rest) = (format!("  {label:<13}"), " ".repeat(15));
    textwrap::fill(&printable(paragraph), textwrap::Options::new(100).initial_indent(&first).subsequent_indent(&rest))
        + "\n"
}

/// An unruled table. The columns in `left` contain words; the others contain figures, and align to the right.
pub fn table(header: &[&str], left: &[usize], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header.iter().map(|cell| printable(cell)));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        column.set_cell_alignment(if left.contains(&index) { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt() + "\n"
}
