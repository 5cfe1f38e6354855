//! A model, a GPU and the engine settings, compiled once into memory, readback and step time.
