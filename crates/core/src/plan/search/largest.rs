//! Finds the largest of a numbered family of runs that fits, in few runs of the pipeline.
//!
//! Fit is not monotonic: fragmentation makes some runs fail below others that pass. But the bytes that
//! must be alive at once do grow steadily, and nearly in proportion to the input. So the search first
//! solves for the ceiling that they set, and then walks down from it to the first run that fits.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::error::{Error, ErrorKind, Result};
use crate::plan::holdings::Part;
use crate::plan::planner::Planner;
use crate::run::Run;
use crate::trace::{Buffer, Kind, Phase, Trace};
use crate::workload::{Gap, Step};

/// The walk down starts in strides of this share of the ceiling, or of 1 if that is more.
const STRIDES_PER_CEILING: u64 = 128;
/// The stride doubles each time that this many runs have failed.
const FAILURES_PER_STRIDE: u64 = 64;
/// The walk is seldom longer, and each run holds a trace.
const MOST_AT_ONCE: usize = 4;
/// The ceiling is usually found in two or three runs. After this many estimates the search only halves what is left.
const MOST_ESTIMATES: usize = 12;

/// Runs that differ in the volume of their input, numbered upwards from 1.
pub(in crate::plan) trait Family: Sync {
    fn run(&self, number: u64) -> Run;
    /// Proportional to the memory that the run's activations take.
    fn volume(&self, number: u64) -> f64;
}

#[derive(Clone, Copy)]
struct Probe {
    /// The bytes to spare when the most is alive; negative if they overflow.
    spare: f64,
    /// A first estimate of the factor by which the input could grow before nothing is spare.
    headroom: f64,
}

struct Search<'a, F> {
    planner: &'a Planner<'a>,
    family: &'a F,
    /// `None` marks a run that the network does not accept.
    probes: BTreeMap<u64, Option<Probe>>,
}

impl Planner<'_> {
    /// The largest number up to `most` whose run was replayed and `fits`. The search begins at `start`.
    pub(in crate::plan) fn largest(&self, family: &impl Family, start: u64, most: u64) -> Result<Option<u64>> {
        if most == 0 {
            return Ok(None);
        }
        if self.workload.is_costly() {
            return Ok(self.largest_by_few_steps(family, start.max(1), most)?.number);
        }
        let mut search = Search { planner: self, family, probes: BTreeMap::new() };
        let ceiling = search.ceiling(start.max(1), most)?;
        search.walk_down(ceiling)
    }

    /// Whether the run `fits`. One that the network does not accept does not.
    pub(in crate::plan) fn passes(&self, run: &Run) -> Result<bool> {
        Ok(accepted(self.step(run))?.is_some_and(|step| self.fits(run, &step)))
    }
}

/// Turns the errors that only rule out one batch or size into `None`.
pub(in crate::plan) fn accepted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::Shape | ErrorKind::Limit) => Ok(None),
        result => result.map(Some),
    }
}

impl<F: Family> Search<'_, F> {
    fn probe(&mut self, number: u64) -> Result<Option<Probe>> {
        if let Some(&probe) = self.probes.get(&number) {
            return Ok(probe);
        }
        let run = self.family.run(number);
        let probe = self.whole_step(&run)?.map(|step| {
            let other = self.planner.under_other_readings(&run, &step);
            let room_of = |run: &Run, step: &Step| room(&step.trace, self.planner.usable(run, step));
            let (mut spare, mut headroom) = room_of(&run, &step);
            if let Some((other_run, other_step)) = &other {
                let other = room_of(other_run, other_step);
                (spare, headroom) = (spare.min(other.0), headroom.min(other.1));
            }
            Probe { spare, headroom }
        });
        self.probes.insert(number, probe);
        Ok(probe)
    }

    fn fits(&self, number: u64) -> Result<bool> {
        if self.probes.get(&number).is_some_and(|probe| probe.is_none_or(|probe| probe.spare < 0.0)) {
            return Ok(false);
        }
        let run = self.family.run(number);
        let fits = |step| self.planner.both_fit(&run, &step, self.planner.under_other_readings(&run, &step).as_ref());
        Ok(self.whole_step(&run)?.is_some_and(fits))
    }

    fn whole_step(&self, run: &Run) -> Result<Option<Step>> {
        match accepted(self.planner.step(run))? {
            Some(step) if !step.gaps.is_empty() => {
                Err(Error::model(format!("part of the graph cannot be analysed: {}", Gap::describe_all(&step.gaps)))
                    .at(self.planner.workload.name())
                    .with_hint("`vramplan check` gives a lower bound from the rest"))
            }
            step => Ok(step),
        }
    }

    /// A number at or just above the largest whose live bytes alone stay within the limit.
    ///
    /// The most that is alive is the highest of several straight lines, one for each moment of the step, and a large
    /// fixed cost is a flat one. So a line through two runs on the same side of the limit can only overshoot.
    fn ceiling(&mut self, start: u64, most: u64) -> Result<u64> {
        let (mut low, mut high) = (0, most);
        let mut number = start;
        // The volume and the spare bytes of the last run that had room, and of the last that had none.
        let (mut with_room, mut without_room) = (None, None);
        for estimates in 0.. {
            let Some(probe) = self.probe(number)? else { return Ok(number.min(high).max(1)) };
            let (volume, has_room) = (self.family.volume(number), probe.spare >= 0.0);
            let same_side = if has_room { &mut with_room } else { &mut without_room };
            let earlier = same_side.replace((volume, probe.spare));
            (low, high) = if has_room { (number.min(high), high) } else { (low, high.min(number - 1)) };
            let stride = (low / STRIDES_PER_CEILING).max(1);
            if high <= low + stride {
                break;
            }
            let slope = earlier.map(|(earlier_volume, spare)| (spare - probe.spare) / (volume - earlier_volume));
            let on_the_line = slope.filter(|slope| *slope > 0.0).map(|slope| volume + probe.spare / slope);
            let estimate = last_within(self.family, on_the_line.unwrap_or(volume * probe.headroom), low, high);
            if on_the_line.is_some() && estimate <= low + stride {
                return Ok((estimate + 1).min(high));
            }
            let is_flat = earlier.is_some() && on_the_line.is_none();
            number = match is_flat || estimates >= MOST_ESTIMATES {
                true => (low + (high - low).div_ceil(2)).min(low.max(1).saturating_mul(4)),
                false => estimate.max(low + 1),
            };
        }
        Ok(high.max(1))
    }

    fn walk_down(&self, ceiling: u64) -> Result<Option<u64>> {
        let (mut stride, mut failures) = ((ceiling / STRIDES_PER_CEILING).max(1), 0);
        let mut candidates = std::iter::successors(Some(ceiling), |&number| {
            failures += 1;
            stride <<= u32::from(failures % FAILURES_PER_STRIDE == 0);
            (number > 1).then(|| number.saturating_sub(stride).max(1))
        });
        let mut failed = ceiling + 1;
        let mut number = 'walk: loop {
            // The answer is the first in order that fits, however many are tried at once.
            let several: Vec<_> = candidates.by_ref().take(rayon::current_num_threads().min(MOST_AT_ONCE)).collect();
            if several.is_empty() {
                return Ok(None);
            }
            let verdicts: Vec<_> = several.par_iter().map(|&number| self.fits(number)).collect();
            for (number, fits) in several.into_iter().zip(verdicts) {
                if fits? {
                    break 'walk number;
                }
                failed = number;
            }
        };
        while failed - number > 1 {
            let middle = number + (failed - number) / 2;
            (number, failed) = if self.fits(middle)? { (middle, failed) } else { (number, middle) };
        }
        Ok(Some(number))
    }
}

/// The last number from `low` to `high` whose volume is at most `volume`, or else `low`.
pub(super) fn last_within(family: &impl Family, volume: f64, mut low: u64, mut high: u64) -> u64 {
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        (low, high) = if family.volume(middle) <= volume { (middle, high) } else { (low, middle - 1) };
    }
    low
}

/// [`Probe::spare`] and [`Probe::headroom`]. Workspaces are left out, as a run can do without them.
fn room(trace: &Trace, usable: u64) -> (f64, f64) {
    const GROWING: usize = 1;
    let group_of = |_, buffer: &Buffer| {
        (buffer.kind != Kind::Workspace).then_some(if Part::of(buffer.kind).is_fixed() { 0 } else { GROWING })
    };
    let (mut most, mut headroom) = (0, f64::INFINITY);
    let mut levels = trace.levels_by(2, group_of);
    for (activity, events) in trace.activities() {
        for level in levels.by_ref().take(events.len()).filter(|level| level.rises()) {
            most = most.max(level.total);
            // A validation pass may have a batch and a size of its own, which do not grow.
            if activity.phase != Phase::Validation {
                let growing = if level.group == Some(GROWING) { level.in_group } else { level.total - level.in_group };
                headroom = headroom.min((usable as f64 - (level.total - growing) as f64) / growing.max(1) as f64);
            }
        }
    }
    (usable as f64 - most as f64, headroom)
}
