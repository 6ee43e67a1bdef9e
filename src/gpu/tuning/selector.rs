//! Schedules trials within a time budget, and selects a tiling from their durations. It makes no GPU calls.

use crate::gpu::shader::{TILING_COUNT, Workload};

/// The number of runs before the first trial. A graph that is run only once or twice is never tuned.
const UNTUNED_RUN_COUNT: u32 = 2;
/// Only one in this many runs has trials, so tuning does not change the median latency.
const TUNING_RUN_INTERVAL: u32 = 4;
/// A run starts no further trial once the estimated time of its trials exceeds this.
const MAX_SECONDS_PER_RUN: f64 = 0.025;
/// The duration that the repeats of one tiling should have. Browsers may round timestamps to 0.1 ms.
const TARGET_SAMPLE_SECONDS: f64 = 0.001;
/// A shorter sample only refines the estimate of the step's duration.
const MIN_SAMPLE_SECONDS: f64 = 0.0006;
const MAX_REPEAT_COUNT: u32 = 200;
/// Another tiling replaces the default only if it takes at most this fraction of the default's time.
const MAX_RELATIVE_DURATION: f64 = 0.95;

/// Identifies the dispatches that share a choice: those of one shader with a similar number and cost of workgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProblemKey {
    shader_id: usize,
    size_classes: [u32; 2],
}

impl ProblemKey {
    /// `shader_id` and `workload` are those of the default tiling.
    pub fn new(shader_id: usize, workload: Workload) -> ProblemKey {
        // Squaring the count gives two classes for each power of two.
        let sizes = [u64::from(workload.workgroup_count).pow(2), workload.workgroup_cost];
        ProblemKey { shader_id, size_classes: sizes.map(u64::leading_zeros) }
    }
}

/// A measurement that dispatches each of the first `tiling_count` tilings `repeat_count` times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    pub key: ProblemKey,
    pub tiling_count: usize,
    pub repeat_count: u32,
    estimated_seconds: f64,
}

#[derive(Clone, Copy)]
enum ProblemState {
    Unmeasured,
    /// The result of a trial has not arrived.
    Pending,
    /// The default tiling takes about this many seconds.
    Estimated(f64),
    Selected(usize),
}

pub struct TilingSelector {
    problems: Vec<(ProblemKey, ProblemState)>,
    remaining_seconds: f64,
    /// The estimated time of the current run's trials.
    run_seconds: f64,
    /// The number of earlier runs that had a tunable step.
    run_count: u32,
    has_tunable_step: bool,
}

impl TilingSelector {
    pub fn new(budget_seconds: f64) -> TilingSelector {
        TilingSelector {
            problems: Vec::new(),
            remaining_seconds: budget_seconds,
            run_seconds: 0.0,
            run_count: 0,
            has_tunable_step: false,
        }
    }

    pub fn begin_run(&mut self) {
        self.run_count = self.run_count.wrapping_add(std::mem::take(&mut self.has_tunable_step).into());
        self.run_seconds = 0.0;
    }

    fn get_state(&self, key: ProblemKey) -> ProblemState {
        self.problems.iter().find(|problem| problem.0 == key).map_or(ProblemState::Unmeasured, |problem| problem.1)
    }

    fn set_state(&mut self, key: ProblemKey, state: ProblemState) {
        self.problems.retain(|problem| problem.0 != key);
        self.problems.push((key, state));
    }

    /// Returns the index of the tiling that dispatches with `key` use.
    pub fn get_tiling(&self, key: ProblemKey) -> usize {
        if let ProblemState::Selected(tiling_index) = self.get_state(key) { tiling_index } else { 0 }
    }

    /// Returns the trial that may replace a dispatch with `key` in the current run.
    ///
    /// The first trial of a problem only times its ordinary dispatch. Extra dispatches therefore never run before their
    /// duration is known to fit the budget.
    pub fn propose_trial(&mut self, key: ProblemKey) -> Option<Trial> {
        self.has_tunable_step = true;
        let is_tuning_run = self.run_count.checked_sub(UNTUNED_RUN_COUNT)?.is_multiple_of(TUNING_RUN_INTERVAL);
        if !is_tuning_run || self.run_seconds > MAX_SECONDS_PER_RUN {
            return None;
        }
        let (tiling_count, repeat_count, dispatch_seconds) = match self.get_state(key) {
            ProblemState::Unmeasured => (1, 1, 0.0),
            ProblemState::Estimated(seconds) => {
                (TILING_COUNT, ((TARGET_SAMPLE_SECONDS / seconds).ceil() as u32).min(MAX_REPEAT_COUNT), seconds)
            }
            ProblemState::Pending | ProblemState::Selected(_) => return None,
        };
        // The minimum accounts for the trial's submits, and ends tuning on a device whose timestamps are always zero.
        let estimated_seconds =
            (tiling_count as f64 * f64::from(repeat_count) * dispatch_seconds).max(TARGET_SAMPLE_SECONDS);
        let trial = Trial { key, tiling_count, repeat_count, estimated_seconds };
        (estimated_seconds <= self.remaining_seconds).then_some(trial)
    }

    /// Charges a proposed `trial` to the budget.
    pub fn start_trial(&mut self, trial: Trial) {
        self.remaining_seconds -= trial.estimated_seconds;
        self.run_seconds += trial.estimated_seconds;
        self.set_state(trial.key, ProblemState::Pending);
    }

    /// Takes the total duration of each tiling's repeats, and whether its results equal those of the default tiling.
    /// Returns whether the problem now uses another tiling than the default.
    pub fn finish_trial(&mut self, trial: Trial, samples: &[(f64, bool)]) -> bool {
        let default_seconds = samples[0].0;
        if trial.tiling_count > 1 {
            let total_seconds: f64 = samples.iter().map(|sample| sample.0).sum();
            self.remaining_seconds -= (total_seconds - trial.estimated_seconds).max(0.0);
        }
        let is_precise = default_seconds >= MIN_SAMPLE_SECONDS || trial.repeat_count == MAX_REPEAT_COUNT;
        let state = if default_seconds <= 0.0 {
            ProblemState::Unmeasured
        } else if trial.tiling_count > 1 && is_precise {
            let mut fastest = (0, MAX_RELATIVE_DURATION * default_seconds);
            for (tiling_index, &(seconds, is_identical)) in samples.iter().enumerate() {
                if is_identical && seconds > 0.0 && seconds <= fastest.1 {
                    fastest = (tiling_index, seconds);
                }
            }
            ProblemState::Selected(fastest.0)
        } else {
            ProblemState::Estimated(default_seconds / f64::from(trial.repeat_count))
        };
        self.set_state(trial.key, state);
        matches!(state, ProblemState::Selected(1..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET_SECONDS: f64 = 0.3;

    fn create_key(shader_id: usize) -> ProblemKey {
        ProblemKey::new(shader_id, Workload { workgroup_count: 100, workgroup_cost: 1000 })
    }

    /// A device on which each problem's tilings take fixed times.
    struct SimulatedDevice {
        selector: TilingSelector,
        dispatch_seconds: Vec<[f64; TILING_COUNT]>,
        /// Durations are rounded down to a multiple of this.
        resolution_seconds: f64,
        incorrect_tiling: Option<usize>,
    }

    impl SimulatedDevice {
        fn new(dispatch_seconds: Vec<[f64; TILING_COUNT]>) -> SimulatedDevice {
            let selector = TilingSelector::new(BUDGET_SECONDS);
            SimulatedDevice { selector, dispatch_seconds, resolution_seconds: 1e-9, incorrect_tiling: None }
        }

        /// Runs every problem once. Returns the number of trials, and the time that they added to the run.
        fn simulate_run(&mut self) -> (usize, f64) {
            self.selector.begin_run();
            let mut trial_count = 0;
            let mut added_seconds = 0.0;
            for (shader_id, durations) in self.dispatch_seconds.iter().enumerate() {
                let Some(trial) = self.selector.propose_trial(create_key(shader_id)) else { continue };
                self.selector.start_trial(trial);
                let mut samples = Vec::new();
                for (tiling_index, seconds) in durations[..trial.tiling_count].iter().enumerate() {
                    let total_seconds = seconds * f64::from(trial.repeat_count);
                    let rounded_seconds = (total_seconds / self.resolution_seconds).floor() * self.resolution_seconds;
                    samples.push((rounded_seconds, self.incorrect_tiling != Some(tiling_index)));
                    added_seconds += total_seconds;
                }
                self.selector.finish_trial(trial, &samples);
                trial_count += 1;
                added_seconds -= durations[0];
            }
            (trial_count, added_seconds)
        }

        fn simulate_runs(&mut self, run_count: usize) -> Vec<(usize, f64)> {
            (0..run_count).map(|_| self.simulate_run()).collect()
        }

        fn list_tilings(&self) -> Vec<usize> {
            (0..self.dispatch_seconds.len()).map(|shader_id| self.selector.get_tiling(create_key(shader_id))).collect()
        }
    }

    #[test]
    fn each_problem_gets_its_fastest_tiling_unless_the_gain_is_within_the_noise() {
        let mut device = SimulatedDevice::new(vec![
            [20e-6, 30e-6, 15e-6, 17e-6],
            [4e-3, 2e-3, 3e-3, 5e-3],
            [1e-3, 0.97e-3, 2e-3, 1e-3],
            [1e-6, 2e-6, 2e-6, 0.5e-6],
        ]);
        let runs = device.simulate_runs(40);
        assert_eq!(device.list_tilings(), [2, 1, 0, 3]);
        assert!(runs[20..].iter().all(|run| run.0 == 0), "tuning continues after every choice is made");
    }

    #[test]
    fn a_tiling_with_different_results_or_no_duration_is_rejected() {
        let mut device = SimulatedDevice::new(vec![[4e-3, 1e-3, 3e-3, 0.0]]);
        device.incorrect_tiling = Some(1);
        device.simulate_runs(20);
        assert_eq!(device.list_tilings(), [2]);
    }

    #[test]
    fn rounded_timestamps_lead_to_more_repeats() {
        let mut device = SimulatedDevice::new(vec![[190e-6, 110e-6, 199e-6, 150e-6]]);
        device.resolution_seconds = 1e-4;
        device.simulate_runs(20);
        assert_eq!(device.list_tilings(), [1]);
    }

    #[test]
    fn the_first_runs_and_most_later_runs_have_no_extra_dispatches() {
        let runs = SimulatedDevice::new(vec![[2e-3; TILING_COUNT]; 20]).simulate_runs(40);
        assert!(runs[..2].iter().all(|run| run.0 == 0));
        assert!(runs[..6].iter().all(|run| run.1.abs() < 1e-12));
        assert!(runs.iter().filter(|run| run.0 > 0).count() <= 10);
        assert!(runs.iter().all(|run| run.1 <= MAX_SECONDS_PER_RUN + 8e-3));
    }

    #[test]
    fn trials_stay_within_the_budget_at_any_device_speed() {
        for seconds in [1e-6, 1e-4, 1e-2, 0.07, 5.0] {
            let mut device = SimulatedDevice::new(vec![[seconds, 0.5 * seconds, seconds, seconds]; 200]);
            let runs = device.simulate_runs(400);
            assert!(runs.iter().map(|run| run.1).sum::<f64>() <= BUDGET_SECONDS, "{seconds} s for a dispatch");
            assert!(runs[300..].iter().all(|run| run.0 == 0), "{seconds} s for a dispatch");
        }
    }

    #[test]
    fn timestamps_that_are_always_zero_cause_no_extra_dispatches() {
        let mut device = SimulatedDevice::new(vec![[0.05, 0.01, 0.01, 0.01]; 10]);
        device.resolution_seconds = 1e3;
        let runs = device.simulate_runs(200);
        assert!(runs.iter().all(|run| run.1.abs() < 1e-12));
        assert!(runs[150..].iter().all(|run| run.0 == 0));
        assert_eq!(device.list_tilings(), [0; 10]);
    }

    #[test]
    fn runs_without_a_tunable_step_do_not_count() {
        let mut device = SimulatedDevice::new(vec![[1e-3; TILING_COUNT]]);
        (0..10).for_each(|_| device.selector.begin_run());
        assert_eq!(device.simulate_runs(3).iter().map(|run| run.0).collect::<Vec<_>>(), [0, 0, 1]);
    }

    #[test]
    fn similar_sizes_share_a_key() {
        let create_sized_key =
            |workgroup_count, workgroup_cost| ProblemKey::new(0, Workload { workgroup_count, workgroup_cost });
        assert_eq!(create_sized_key(130, 1100), create_sized_key(180, 2000));
        assert_ne!(create_sized_key(130, 1100), create_sized_key(190, 1100));
        assert_ne!(create_sized_key(130, 1100), create_sized_key(130, 2100));
    }
}
