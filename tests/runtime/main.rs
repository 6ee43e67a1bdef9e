//! Native tests of the runtime: sessions, specialization, weight streaming and allocation.
#![cfg(all(feature = "checkpoint", feature = "onnx", feature = "cpu"))]

mod allocations;
mod sessions;
mod specialization;
mod support;
