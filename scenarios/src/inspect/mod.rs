//! What a trace holds, and how much a cache could save.
