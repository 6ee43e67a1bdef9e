//! Tests of the builder and the planner, which run their graphs on the CPU executor.

mod fusion;
mod loops;
mod quantized;
mod shape_errors;
mod sizes;
mod views;
