//! The largest batch that fits, its friendlier neighbours, and the accumulation that reaches a target.

use serde::Serialize;

use super::check::Report;
use super::outcome::Planner;
use super::search::{Family, accepted};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::run::{Mode, Run};

/// No search goes past this batch.
const MOST_BATCH: u64 = 1 << 24;

/// How many runs are tried for a friendly batch or for an accumulation plan.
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
    pub(crate) accumulation: Option<Accumulation>,
    /// What rules out the next batch, if it is not memory.
    pub(crate) bound: Option<String>,
    /// The report at that batch; if none fits, at the smallest, with remedies.
    pub check: Report,
}

/// Batches whose gradients are summed for one update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Accumulation {
    pub target: u64,
    pub batch: u64,
    pub steps: u64,
}

/// The largest batch whose verdict is `fits`. Every batch in the answer has itself been replayed.
///
/// It is an error if the run names no limit, or if part of the graph cannot be analysed.
pub fn largest_batch(model: &Model, run: &Run) -> Result<LargestBatch> {
    Planner::new(model, run)?.largest_batch(run)
}

/// One run at every batch.
pub(super) struct Batches(pub Run);

impl Family for Batches {
    fn run(&self, batch: u64) -> Run {
        Run { batch: Some(batch), ..self.0.clone() }
    }

    fn volume(&self, batch: u64) -> f64 {
        batch as f64
    }
}

impl Planner<'_> {
    pub(crate) fn largest_batch(&self, run: &Run) -> Result<LargestBatch> {
        self.require_limit()?;
        let batches = Batches(run.clone());
        let start = self.first_accepted(&batches, [self.model.shapes(run)?.batch, 2])?;
        let Some(batch) = self.largest(&batches, start, MOST_BATCH)? else {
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
                if candidate == batch || self.passes(&batches.run(candidate))? {
                    return Ok(Some(candidate));
                }
            }
            Ok(None)
        };
        let bound = match batch {
            MOST_BATCH => Some(format!("the search ends at {MOST_BATCH}")),
            _ => self.model.shapes(&batches.run(batch + 1)).err().map(|error| error.message().to_owned()),
        };
        let run = batches.run(batch);
        Ok(LargestBatch {
            batch,
            multiple_of_8: first_that_fits(&mut (1..=batch / 8).rev().map(|eighth| eighth * 8))?,
            power_of_two: first_that_fits(&mut (0..=batch.ilog2()).rev().map(|exponent| 1 << exponent))?,
            accumulation: None,
            bound,
            check: self.diagnosis(&run, &self.outcome(&run)?),
        })
    }

    /// The first of `batches` that the network takes: BatchNorm cannot train on one value per channel.
    fn first_accepted<const N: usize>(&self, family: &Batches, batches: [u64; N]) -> Result<u64> {
        for batch in batches {
            if accepted(self.model.shapes(&family.run(batch)))?.is_some()
                && (batch > 1 || accepted(self.step(&family.run(batch)))?.is_some())
            {
                return Ok(batch);
            }
        }
        self.step(&family.run(batches[0])).map(|_| batches[0])
    }

    /// The fewest steps that reach `target` samples per update. `largest` fits without accumulation.
    pub(crate) fn accumulation(&self, run: &Run, largest: u64, target: u64) -> Result<Option<Accumulation>> {
        if run.mode != Mode::Train {
            return Err(Error::option("--target-batch applies to training only"));
        }

        if target <= largest && self.passes(&Run { batch: Some(target), accumulate: None, ..run.clone() })? {
            return Ok(Some(Accumulation { target, batch: target, steps: 1 }));
        }
        // Summed gradients stay on the card through the forward pass, so less fits than without them.
        let summing = Batches(Run { accumulate: Some(2), ..run.clone() });
        let Some(most) = self.largest(&summing, largest.min(target), largest.min(target.div_ceil(2)))? else {
            return Ok(None);
        };
        for (batch, steps) in splits(target, most).take(MOST_TRIES) {
            if self.passes(&Run { accumulate: Some(steps), ..summing.run(batch) })? {
                return Ok(Some(Accumulation { target, batch, steps }));
            }
        }
        Ok(None)
    }
}

/// Ways to reach `target` in batches of at most `most`, the best first: exactly if that takes under twice
/// the steps, and otherwise with the least excess for each number of steps.
fn splits(target: u64, most: u64) -> impl Iterator<Item = (u64, u64)> {
    let exact = (most / 2 + 1..=most).rev().filter(move |&batch| target.is_multiple_of(batch));
    let even = move |batch: u64| target.div_ceil(target.div_ceil(batch));
    let near = std::iter::successors(Some(even(most)), move |&batch| (batch > 1).then(|| even(batch - 1)));
    exact.chain(near).map(move |batch| (batch, target.div_ceil(batch)))
}

#[cfg(test)]
mod tests {
    use super::splits;

    #[test]
    fn an_exact_split_comes_before_one_with_fewer_steps() {
        assert_eq!(splits(256, 100).take(3).collect::<Vec<_>>(), [(64, 4), (86, 3), (64, 4)]);
    }

    #[test]
    fn a_prime_target_is_passed_by_as_little_as_can_be() {
        assert_eq!(splits(101, 40).next(), Some((34, 3)));
        assert_eq!(splits(101, 40).last(), Some((1, 101)));
    }
}
