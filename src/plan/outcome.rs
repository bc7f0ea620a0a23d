//! Puts a run through its allocator and gives the verdict. Nothing here makes a string.

use std::fmt;

use serde::Serialize;

use super::budget::Budget;
use crate::allocator::{Allocator, Failure, Replay, replay};
use crate::cards::Card;
use crate::error::Result;
use crate::model::{Model, Step};
use crate::run::{Framework, Run, Share};
use crate::trace::{BufferId, Trace};
use crate::units::{Bytes, MIB};

/// The share of memory kept free when nothing was guessed. docs/accuracy.md has the measurements.
const BASE_MARGIN: f64 = 0.05;

/// However much was guessed, half of the card stays usable.
const WIDEST_DEFAULT_MARGIN: f64 = 0.5;

/// BFC always splits a chunk that would waste this much (`bfc_allocator.cc`).
const BFC_SURE_SPLIT: u64 = 128 * MIB;

/// Whether a run fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// It runs at the full capacity, and also with the margin kept free.
    Fits,
    /// It runs at the full capacity only.
    Tight,
    /// It runs out of memory.
    Oom,
    /// Part of the graph or the budget is not known, and what is known does not overflow.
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

/// Answers questions about runs of one model within one budget.
#[derive(Clone, Debug)]
pub(crate) struct Planner<'a> {
    pub model: &'a Model,
    pub budget: Budget,
}

/// A run's verdict and peak, and the trace that they come from.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub step: Step,
    /// `None` if there is no limit and the whole graph was analysed.
    pub verdict: Option<Verdict>,
    pub peak: Peak,
    pub margin: Share,
    /// The replay that gave the peak: at the full capacity, or with no limit if that one fails.
    pub replay: Replay,
    /// What fails: at the full capacity for `oom`, with the margin kept free for `tight`.
    pub failure: Option<Failure>,
    /// For `oom`, the workspaces that had been refused by then.
    pub(super) refused_before_failure: Vec<BufferId>,
    /// The least `reserved` with which the run was seen to get through. An allocator with room keeps more.
    pub need: Bytes,
}

impl<'a> Planner<'a> {
    /// Plans for the card and the memory that `run` names.
    pub fn new(model: &'a Model, run: &Run) -> Result<Self> {
        Self::on(model, run, Budget::card_of(run, || None)?)
    }

    /// Plans for `card`, whatever `run.gpu` says.
    pub fn on(model: &'a Model, run: &Run, card: Option<Card>) -> Result<Self> {
        Ok(Self { model, budget: Budget::new(run, model.framework(run), card)? })
    }

    /// The verdict and the peak. The run's `gpu`, `memory` and `other_processes` are not read again.
    pub fn outcome(&self, run: &Run) -> Result<Outcome> {
        Ok(self.judge(run, self.step(run)?))
    }

    pub(super) fn step(&self, run: &Run) -> Result<Step> {
        self.model.step(run, self.budget.architecture)
    }

    pub(super) fn judge(&self, run: &Run, step: Step) -> Outcome {
        let (trace, allocator, margin) = (&step.trace, allocator(run, &step), margin(run, &step));
        let mut full = replay(trace, allocator, self.budget.capacity);
        let mut need = full.reserved;
        let mut failure = full.failure.take();
        let mut refused_before_failure = Vec::new();
        let verdict = if failure.is_some() {
            refused_before_failure = std::mem::replace(&mut full, replay(trace, allocator, None)).refused;
            need = full.reserved;
            Some(Verdict::Oom)
        } else if !step.gaps.is_empty() || self.budget.is_nominal() {
            Some(Verdict::Unknown)
        } else {
            self.budget.capacity.map(|capacity| {
                let narrow = replay_within(trace, allocator, less_margin(capacity, margin), &full);
                match narrow {
                    Some(Replay { failure: Some(narrow_failure), .. }) => failure = Some(narrow_failure),
                    Some(narrow) => need = need.min(narrow.reserved),
                    None => {}
                }
                if failure.is_some() { Verdict::Tight } else { Verdict::Fits }
            })
        };
        let peak = Peak {
            tensors: Bytes(full.tensors),
            allocated: Bytes(full.allocated),
            reserved: Bytes(full.reserved),
            device: Bytes(full.reserved + self.budget.context),
        };
        Outcome { step, verdict, peak, margin, replay: full, failure, refused_before_failure, need: Bytes(need) }
    }

    /// Whether the verdict would be `fits`. A step that fails mostly costs one replay, cut short.
    pub(super) fn fits(&self, run: &Run, step: &Step) -> bool {
        let Some(capacity) = self.budget.capacity.filter(|_| step.gaps.is_empty() && !self.budget.is_nominal()) else {
            return false;
        };
        let allocator = allocator(run, step);
        let usable = less_margin(capacity, margin(run, step));
        let narrow = replay(&step.trace, allocator, Some(usable));
        narrow.failure.is_none()
            && (is_unconstrained(&narrow, allocator, usable)
                || replay(&step.trace, allocator, Some(capacity)).failure.is_none())
    }
}

fn allocator(run: &Run, step: &Step) -> Allocator {
    match step.framework {
        Framework::Pytorch if run.expandable_segments => Allocator::Expandable,
        Framework::Pytorch => Allocator::Caching,
        Framework::Tensorflow => Allocator::Bfc { growth: run.memory_growth },
    }
}

pub(super) fn margin(run: &Run, step: &Step) -> Share {
    run.margin.unwrap_or(Share((BASE_MARGIN + step.doubt).min(WIDEST_DEFAULT_MARGIN)))
}

/// What is left of `capacity` with the margin kept free.
pub(super) fn less_margin(capacity: u64, margin: Share) -> u64 {
    capacity.saturating_sub((capacity as f64 * margin.0).round() as u64)
}

/// The replay within `capacity`, or `None` if it is sure to repeat `roomier`.
fn replay_within(trace: &Trace, allocator: Allocator, capacity: u64, roomier: &Replay) -> Option<Replay> {
    (!is_unconstrained(roomier, allocator, capacity)).then(|| replay(trace, allocator, Some(capacity)))
}

/// Whether a replay that succeeded would go the same way in any capacity from `capacity` up.
fn is_unconstrained(replay: &Replay, allocator: Allocator, capacity: u64) -> bool {
    replay.retries == 0
        && replay.refused.is_empty()
        && match allocator {
            Allocator::Caching | Allocator::Expandable => replay.reserved <= capacity,
            // The free end of the pool must be a worse fit than every hole, and always be split.
            Allocator::Bfc { growth: false } => {
                capacity.saturating_sub(replay.reserved) >= replay.reserved.max(BFC_SURE_SPLIT)
            }
            // The last region is clipped to the limit, so the limit decides its size.
            Allocator::Bfc { growth: true } => false,
        }
}
