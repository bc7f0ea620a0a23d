//! Finds the largest of a numbered family of runs that fits, in few runs of the pipeline.
//!
//! Fit is not monotonic: fragmentation makes some runs fail below others that pass. But the bytes that
//! must be alive at once do grow steadily, and nearly in proportion to the input. So the search first
//! solves for the ceiling that they set, and then walks down from it to the first run that fits.

use std::collections::BTreeMap;

use crate::error::{Error, ErrorKind, Result};
use crate::plan::holdings::Part;
use crate::plan::planner::Planner;
use crate::run::Run;
use crate::trace::{Buffer, Kind, Trace};
use crate::workload::Gap;

/// The walk down starts in strides of this share of the ceiling, or of 1 if that is more.
const STRIDES_PER_CEILING: u64 = 128;
/// The stride doubles each time that this many runs have failed.
const FAILURES_PER_STRIDE: u64 = 24;
/// The ceiling is usually found in two or three runs.
const MOST_CEILING_RUNS: usize = 12;

/// Runs that differ in the volume of their input, numbered upwards from 1.
pub(in crate::plan) trait Family {
    fn run(&self, number: u64) -> Run;
    /// Proportional to the memory that the run's activations take.
    fn volume(&self, number: u64) -> f64;
}

#[derive(Clone, Copy)]
struct Probe {
    fits: bool,
    /// The bytes to spare when the most is alive; negative if they overflow.
    spare: f64,
    /// The factor by which the input could grow before nothing is spare.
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
        let step = accepted(self.planner.step(&run))?;
        if let Some(step) = step.as_ref().filter(|step| !step.gaps.is_empty()) {
            return Err(Error::model(format!(
                "part of the graph cannot be analysed: {}",
                Gap::describe_all(&step.gaps)
            ))
            .at(self.planner.workload.name())
            .with_hint("`vramplan check` gives a lower bound from the rest"));
        }
        let probe = step.map(|step| {
            let usable = self.planner.usable(&run, &step);
            let (spare, headroom) = room(&step.trace, usable);
            Probe { fits: spare >= 0.0 && self.planner.fits(&run, &step), spare, headroom }
        });
        self.probes.insert(number, probe);
        Ok(probe)
    }

    fn fits(&mut self, number: u64) -> Result<bool> {
        Ok(self.probe(number)?.is_some_and(|probe| probe.fits))
    }

    /// About the largest number whose live bytes alone stay within the limit.
    fn ceiling(&mut self, start: u64, most: u64) -> Result<u64> {
        let (mut low, mut high) = (1, most);
        let mut number = start;
        let mut previous: Option<(f64, f64)> = None;
        for _ in 0..MOST_CEILING_RUNS {
            let Some(probe) = self.probe(number)? else { return Ok(number.min(most)) };
            match probe.spare >= 0.0 {
                true => low = low.max(number).min(high),
                false => high = high.min(number - 1).max(low),
            }
            let volume = self.family.volume(number);
            let slope = previous.map(|(earlier, spare)| (spare - probe.spare) / (volume - earlier));
            let full = match slope.filter(|slope| *slope > 0.0) {
                Some(slope) => volume + probe.spare / slope,
                None => volume * probe.headroom,
            };
            let next = self.last_within(full, low, high);
            if next.abs_diff(number) <= (number / STRIDES_PER_CEILING).max(1) && previous.is_some() || next == number {
                return Ok(next);
            }
            (previous, number) = (Some((volume, probe.spare)), next);
        }
        Ok(high.min(number.saturating_mul(2)))
    }

    /// The last number from `low` to `high` whose volume is at most `volume`, or else `low`.
    fn last_within(&self, volume: f64, mut low: u64, mut high: u64) -> u64 {
        while low < high {
            let middle = low + (high - low).div_ceil(2);
            (low, high) = if self.family.volume(middle) <= volume { (middle, high) } else { (low, middle - 1) };
        }
        low
    }

    fn walk_down(&mut self, ceiling: u64) -> Result<Option<u64>> {
        let passed = self.probes.range(..=ceiling).rev().find(|(_, probe)| probe.is_some_and(|probe| probe.fits));
        let floor = passed.map_or(1, |(&number, _)| number);
        let (mut number, mut failed) = (ceiling, ceiling + 1);
        let (mut stride, mut failures) = ((ceiling / STRIDES_PER_CEILING).max(1), 0);
        while !self.fits(number)? {
            if number == floor {
                return Ok(None);
            }
            failures += 1;
            stride <<= u32::from(failures % FAILURES_PER_STRIDE == 0);
            (failed, number) = (number, number.saturating_sub(stride).max(floor));
        }
        while failed - number > 1 {
            let middle = number + (failed - number) / 2;
            (number, failed) = if self.fits(middle)? { (middle, failed) } else { (number, middle) };
        }
        Ok(Some(number))
    }
}

/// [`Probe::spare`] and [`Probe::headroom`]. Workspaces are left out, as a run can do without them.
fn room(trace: &Trace, usable: u64) -> (f64, f64) {
    const GROWING: usize = 1;
    let group_of = |_, buffer: &Buffer| {
        (buffer.kind != Kind::Workspace).then_some(if Part::of(buffer.kind).is_fixed() { 0 } else { GROWING })
    };
    let (mut most, mut headroom) = (0, f64::INFINITY);
    for level in trace.levels_by(2, group_of).filter(|level| level.rises()) {
        let growing = if level.group == Some(GROWING) { level.in_group } else { level.total - level.in_group };
        most = most.max(level.total);
        headroom = headroom.min((usable as f64 - (level.total - growing) as f64) / growing.max(1) as f64);
    }
    (usable as f64 - most as f64, headroom)
}
