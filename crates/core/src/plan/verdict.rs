//! Puts a run through its allocator and gives the verdict. Nothing here makes a string.

use std::fmt;

use serde::Serialize;

use super::planner::Planner;
use super::replays::Replays;
use crate::allocator::{Failure, Replay, replay};
use crate::guess::Guess;
use crate::run::{Run, Share};
use crate::trace::BufferId;
use crate::units::Bytes;
use crate::workload::Step;

/// The share of memory kept free when nothing was guessed. docs/accuracy.md has the measurements.
const BASE_MARGIN: f64 = 0.05;

/// However much was guessed, half of the card stays usable.
const WIDEST_DEFAULT_MARGIN: f64 = 0.5;

/// Whether a run fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// It runs at the full capacity and with the margin kept free, also under the costlier reading of each guess.
    Fits,
    /// It runs at the full capacity, under the likelier reading of each guess.
    Tight,
    /// It runs out of memory.
    Oom,
    /// Part of the run or of the budget is not known, and what is known does not overflow.
    Unknown,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fits => "fits",
            Self::Tight => "tight",
            Self::Oom => "oom",
            Self::Unknown => "unknown",
        })
    }
}

/// The most memory that a run holds, counted in four ways. For a run that fails, with no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Peak {
    /// Live tensors alone. The step cannot run in less.
    pub tensors: Bytes,
    /// `torch.cuda.max_memory_allocated()`, or TensorFlow's `MaxInUse`.
    pub allocated: Bytes,
    /// `torch.cuda.max_memory_reserved()`, or how far into its pool TensorFlow reaches.
    pub reserved: Bytes,
    /// `reserved` and the CUDA context.
    pub device: Bytes,
}

/// How one card of the machine fares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Device {
    /// The card's number, as in `cuda:1`.
    pub index: u32,
    /// `None` if the run names neither a card nor a memory size.
    pub verdict: Option<Verdict>,
    /// The most memory that the run holds on this card.
    pub peak: Peak,
}

/// A run's verdict and peak, and the trace that they come from.
#[derive(Debug)]
pub struct Outcome {
    /// The worst part.
    pub step: Step,
    /// `None` if there is no limit and the whole graph was analysed.
    pub verdict: Option<Verdict>,
    pub peak: Peak,
    pub margin: Share,
    /// The replay that gave the peak: at the full capacity, or with no limit if that one fails.
    pub replay: Replay,
    /// What fails: at the full capacity for `oom`, with the margin kept free for `tight`. A run that is
    /// `tight` only under another reading of a guess has none.
    pub failure: Option<Failure>,
    /// For `oom`, the workspaces that had been refused by then.
    pub(super) refused_before_failure: Vec<BufferId>,
    /// The least `reserved` with which the run was seen to get through. An allocator with room keeps more.
    pub need: Bytes,
    /// Every card that the run uses.
    pub devices: Vec<Device>,
    pub other_parts: Vec<Step>,
}

/// Why a run does not get the verdict `fits`.
enum Shortfall {
    /// There is no limit that can be trusted, or the trace is not whole.
    CannotTell,
    /// It runs out of memory, with the margin kept free or without.
    Fails(Failure),
    /// It does not fit if its guesses are wrong.
    UnderOtherReading,
}

impl Planner<'_> {
    /// The outcome of one part, by the planner [for that part](Self::for_part).
    pub(super) fn judge(&self, run: &Run, step: Step) -> Outcome {
        let (capacity, margin) = (self.budget.capacity, margin(run, &step));
        let mut replays = Replays::new(&step.trace, self.allocator(run, &step));
        let mut replay = replays.within(capacity).clone();
        let mut failure = replay.failure.take();
        let (mut need, mut refused_before_failure) = (replay.reserved, Vec::new());
        let verdict = if failure.is_some() {
            refused_before_failure = std::mem::replace(&mut replay, replays.within(None).clone()).refused;
            need = replay.reserved;
            Some(Verdict::Oom)
        } else {
            match self.shortfall(run, &step, &mut replays) {
                None => {
                    need = need.min(replays.within(Some(self.usable(run, &step))).reserved);
                    Some(Verdict::Fits)
                }
                Some(Shortfall::CannotTell) if capacity.is_none() && step.gaps.is_empty() => None,
                Some(Shortfall::CannotTell) => Some(Verdict::Unknown),
                Some(Shortfall::UnderOtherReading) => Some(Verdict::Tight),
                Some(Shortfall::Fails(within_margin)) => {
                    failure = Some(within_margin);
                    Some(Verdict::Tight)
                }
            }
        };
        drop(replays);
        let peak = Peak {
            tensors: Bytes(replay.tensors),
            allocated: Bytes(replay.allocated),
            reserved: Bytes(replay.reserved),
            device: Bytes(replay.reserved + self.budget.context),
        };
        let (need, devices, other_parts) = (Bytes(need), Vec::new(), Vec::new());
        Outcome { step, verdict, peak, margin, replay, failure, refused_before_failure, need, devices, other_parts }
    }

    /// Whether the verdict would be `fits`. A step that fails mostly costs one replay, cut short.
    pub(super) fn fits(&self, run: &Run, step: &Step) -> bool {
        self.for_part(step).shortfall(run, step, &mut Replays::new(&step.trace, self.allocator(run, step))).is_none()
    }

    /// The same as [`Self::fits`], for a caller that has [`Self::under_other_readings`] already. That is the likelier
    /// to fail, so it goes first.
    pub(super) fn both_fit(&self, run: &Run, step: &Step, other: Option<&(Run, Step)>) -> bool {
        let mut replays = Replays::new(&step.trace, self.allocator(run, step));
        other.is_none_or(|(run, step)| self.fits(run, step))
            && self.for_part(step).own_shortfall(run, step, &mut replays).is_none()
    }

    /// What is left of the capacity with the margin kept free.
    pub(super) fn usable(&self, run: &Run, step: &Step) -> u64 {
        less_margin(self.for_part(step).budget.capacity.unwrap_or(u64::MAX), margin(run, step))
    }

    /// This is the one definition of `fits`.
    fn shortfall(&self, run: &Run, step: &Step, replays: &mut Replays<'_>) -> Option<Shortfall> {
        self.own_shortfall(run, step, replays).or_else(|| {
            let (other_run, other_step) = self.under_other_readings(run, step)?;
            (!self.fits(&other_run, &other_step)).then_some(Shortfall::UnderOtherReading)
        })
    }

    /// Both capacities are tried, as a run can fail in the larger alone.
    fn own_shortfall(&self, run: &Run, step: &Step, replays: &mut Replays<'_>) -> Option<Shortfall> {
        let Some(capacity) = self.budget.capacity.filter(|_| step.gaps.is_empty() && !self.budget.is_nominal()) else {
            return Some(Shortfall::CannotTell);
        };
        let mut capacities = [self.usable(run, step), capacity].into_iter();
        if let Some(failure) = capacities.find_map(|capacity| replays.within(Some(capacity)).failure.clone()) {
            return Some(Shortfall::Fails(failure));
        }
        let fails = |trace| replay(trace, self.allocator(run, step), Some(self.usable(run, step))).failure.is_some();
        step.supposed.as_ref().is_some_and(fails).then_some(Shortfall::UnderOtherReading)
    }

    /// The run as it is if every guess that has a plausible other reading is wrong. That settles those guesses,
    /// so none is paid for twice. `None` if there is no such guess, or if the framework could not run it that way.
    pub(super) fn under_other_readings(&self, run: &Run, step: &Step) -> Option<(Run, Step)> {
        let mut readings = step.guesses.iter().filter_map(Guess::replayed_reading).peekable();
        readings.peek()?;
        let mut other = run.clone();
        for reading in readings {
            reading.apply(&mut other);
        }
        if other == *run {
            return None;
        }
        let step = self.step(&other).ok().filter(|step| step.gaps.is_empty())?;
        Some((other, step))
    }
}

pub(super) fn margin(run: &Run, step: &Step) -> Share {
    let for_guesses: f64 = step.guesses.iter().map(Guess::margin).sum();
    run.margin.unwrap_or(Share((BASE_MARGIN + for_guesses).min(WIDEST_DEFAULT_MARGIN)))
}

pub(super) fn less_margin(capacity: u64, margin: Share) -> u64 {
    capacity.saturating_sub((capacity as f64 * margin.0).round() as u64)
}
