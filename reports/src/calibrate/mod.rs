//! `servesim calibrate`.
