//! Runs graphs on the GPU and compares the results with the CPU's.
//!
//! The built-in test harness cannot ignore a test at run time. This one reports every test as ignored if there is no
//! GPU adapter.

/// Defines `TESTS`, the name and function of each test in a module.
macro_rules! register_tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

mod decoder;
mod elementwise;
mod execution;
mod layers;
mod projection;
mod support;
mod tuning;

use libtest_mimic::{Arguments, Trial};

fn main() -> std::process::ExitCode {
    let has_adapter = support::has_adapter();
    let tests = [decoder::TESTS, elementwise::TESTS, execution::TESTS, layers::TESTS, projection::TESTS, tuning::TESTS]
        .concat();
    let trials = tests.into_iter().map(|(name, run_test)| {
        let trial = Trial::test(name, move || {
            run_test();
            Ok(())
        });
        trial.with_ignored_flag(!has_adapter)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
