//! The host actor that folds trace events into the window grid and the latency histograms.
