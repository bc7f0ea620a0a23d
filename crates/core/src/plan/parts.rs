//! The verdict on a run of several processes or cards, which is that of its worst part.

use std::collections::BTreeMap;

use super::planner::Planner;
use super::verdict::{Device, Outcome, Verdict};
use crate::error::{Error, Result};
use crate::run::Run;
use crate::workload::Step;

impl Planner<'_> {
    /// The verdict and the peak. The run's `gpu`, `memory` and `other_processes` are not read again.
    pub fn outcome(&self, run: &Run) -> Result<Outcome> {
        self.worst_of(run, self.parts(run)?)
    }

    /// The outcome of the worst part, which takes over the gaps of the others.
    pub(super) fn worst_of(&self, run: &Run, parts: Vec<Step>) -> Result<Outcome> {
        let mut outcomes: Vec<_> = parts.into_iter().map(|part| self.for_part(&part).judge(run, part)).collect();
        let devices = devices(&outcomes);
        let worst = (0..outcomes.len()).rev().max_by_key(|&index| gravity(&outcomes[index]));
        let worst = worst.ok_or_else(|| Error::model("nothing ran on a card").at(self.workload.name()))?;
        let mut worst = outcomes.remove(worst);
        for gap in outcomes.iter().flat_map(|other| &other.step.gaps) {
            if !worst.step.gaps.contains(gap) {
                worst.step.gaps.push(gap.clone());
            }
        }
        worst.verdict = doubted(worst.verdict, !worst.step.gaps.is_empty());
        worst.failure = worst.failure.filter(|_| worst.verdict != Some(Verdict::Unknown));
        Ok(Outcome { devices, other_parts: outcomes.into_iter().map(|other| other.step).collect(), ..worst })
    }
}

/// What was not seen makes any verdict but `oom` unknown.
fn doubted(verdict: Option<Verdict>, is_incomplete: bool) -> Option<Verdict> {
    if is_incomplete && verdict != Some(Verdict::Oom) { Some(Verdict::Unknown) } else { verdict }
}

/// Gaps do not count here, so that the figures shown beside `unknown` are the largest that were seen.
fn gravity(outcome: &Outcome) -> impl Ord + use<> {
    (outcome.verdict == Some(Verdict::Oom), outcome.verdict == Some(Verdict::Tight), outcome.peak.allocated)
}

fn devices(outcomes: &[Outcome]) -> Vec<Device> {
    let mut by_card: BTreeMap<u32, Vec<&Outcome>> = BTreeMap::new();
    for outcome in outcomes {
        for &index in std::iter::once(&outcome.step.device).chain(&outcome.step.like_devices) {
            by_card.entry(index).or_default().push(outcome);
        }
    }
    let device = |(index, outcomes): (u32, Vec<&Outcome>)| {
        let worst = outcomes.iter().max_by_key(|outcome| gravity(outcome))?;
        let is_unknown = outcomes.iter().any(|outcome| outcome.verdict == Some(Verdict::Unknown));
        Some(Device { index, verdict: doubted(worst.verdict, is_unknown), peak: worst.peak })
    };
    by_card.into_iter().filter_map(device).collect()
}
