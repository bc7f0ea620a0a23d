//! The largest batch that fits, and its friendlier neighbours.

use serde::Serialize;

use super::check::Report;
use super::planner::Planner;
use super::search::{Accumulation, Batches, Family};
use crate::error::Result;
use crate::run::{Run, Setting};

/// No search goes past this batch.
const MOST_BATCH: u64 = 1 << 24;

/// How many runs are tried for a friendly batch.
const MOST_TRIES: usize = 32;

/// The largest batch that fits. It serializes to the fields of `vramplan batch --format json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LargestBatch {
    /// 0 if no batch fits.
    pub batch: u64,
    /// The largest multiple of 8 that fits.
    pub multiple_of_8: Option<u64>,
    /// The largest power of two that fits.
    pub power_of_two: Option<u64>,
    #[doc(hidden)]
    pub accumulation: Option<Accumulation>,
    /// What rules out the next batch, if it is not memory.
    pub(crate) bound: Option<String>,
    /// The report at that batch; if none fits, at the smallest, with remedies.
    pub check: Report,
}

impl Planner<'_> {
    pub fn largest_batch(&self, run: &Run) -> Result<LargestBatch> {
        self.require_limit()?;
        self.require_variable(Setting::Batch, "batch")?;
        let batches = Batches(run.clone());
        let start = self.first_accepted(&batches, [self.workload.extent(run)?.batch, 2])?;
        let is_costly = self.workload.is_costly();
        let (largest, found_bound) = match is_costly {
            true => self.largest_by_few_steps(&batches, start, MOST_BATCH).map(|found| (found.number, found.bound))?,
            false => (self.largest(&batches, start, MOST_BATCH)?, None),
        };
        let Some(batch) = largest else {
            let smallest = batches.run(self.first_accepted(&batches, [1, start.min(2), start])?);
            let check = self.check(&smallest)?;
            return Ok(LargestBatch {
                batch: 0,
                multiple_of_8: None,
                power_of_two: None,
                accumulation: None,
                bound: None,
                check,
            });
        };
        let first_that_fits = |candidates: &mut dyn Iterator<Item = u64>| -> Result<Option<u64>> {
            for candidate in candidates.take(MOST_TRIES) {
                if candidate == batch || !is_costly && self.passes(&batches.run(candidate))? {
                    return Ok(Some(candidate));
                }
            }
            Ok(None)
        };
        let bound = match batch {
            MOST_BATCH => Some(format!("the search ends at {MOST_BATCH}")),
            _ if is_costly => found_bound,
            _ => self.workload.extent(&batches.run(batch + 1)).err().map(|error| error.message().to_owned()),
        };
        let run = batches.run(batch);
        let report = || -> Result<Report> {
            let outcome = self.outcome(&run)?;
            let mut check = self.diagnosis(&run, &outcome);
            self.add_object_limit(&mut check, &run, &outcome)?;
            Ok(check)
        };
        let friendly = || -> Result<_> {
            let eighth = first_that_fits(&mut (1..=batch / 8).rev().map(|eighth| eighth * 8))?;
            let mut powers = (0..=batch.ilog2()).rev().map(|exponent| 1 << exponent);
            let is_power = eighth.is_some_and(u64::is_power_of_two);
            Ok((eighth, if is_power { eighth } else { first_that_fits(&mut powers)? }))
        };
        let (check, friendly) = rayon::join(report, friendly);
        let (multiple_of_8, power_of_two) = friendly?;
        Ok(LargestBatch { batch, multiple_of_8, power_of_two, accumulation: None, bound, check: check? })
    }
}
