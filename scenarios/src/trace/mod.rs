//! Reads traces and benchmark logs as they are.
