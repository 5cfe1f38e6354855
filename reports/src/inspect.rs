//! A trace inspection, for a terminal.
