//! `calibrate`.
