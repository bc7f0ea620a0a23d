//! What would make a run fit. Every remedy is replayed before it is offered.

mod lever;

use std::cmp::Reverse;

use lever::{Change, Lever, Puller};
use rayon::prelude::*;
use serde::Serialize;

use super::outcome::{Outcome, Peak, Planner, Verdict};
use crate::error::Result;
use crate::run::Run;
use crate::units::{Bytes, spell};

/// A remedy that is not enough is mentioned only if it saves this share of the live tensors.
const LEAST_SAVING: f64 = 0.02;

/// A change to a run, with the result of replaying it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Remedy {
    /// The stable name of the kind of change, such as `smaller-batch`.
    pub name: &'static str,
    /// The change in words.
    pub change: String,
    /// The options to set, as command-line arguments.
    pub flags: Vec<String>,
    /// The options to leave out.
    pub(crate) without: Vec<&'static str>,
    /// The PyTorch or Keras that applies it, one line for each change. Empty for another card.
    pub code: String,
    /// The fall in the `tensors` peak; for a setting of the allocator, in what it reserves.
    pub saving: Bytes,
    /// The verdict with the change. Anything but [`Verdict::Fits`] is not enough alone.
    pub verdict: Verdict,
    /// The peak with the change.
    pub peak: Peak,
    /// The run with the change made.
    #[serde(skip)]
    pub run: Run,
}

impl Planner<'_> {
    /// The remedies for a run that is `oom` or `tight`: first those that fit, the least disturbing foremost.
    pub(crate) fn remedies(&self, run: &Run, outcome: &Outcome) -> Result<Vec<Remedy>> {
        if !matches!(outcome.verdict, Some(Verdict::Oom | Verdict::Tight)) || !outcome.step.gaps.is_empty() {
            return Ok(Vec::new());
        }
        let card = self.larger_card(run, outcome)?;
        if self.budget.is_nominal() {
            return Ok(Vec::from_iter(card));
        }
        let puller = Puller { planner: self, step: &outcome.step };
        let pulled = Lever::ALL.par_iter().filter_map(|&lever| {
            let changes = [puller.pull(lever, run)?];
            Some((self.remedy(run, outcome, &changes)?, changes.into_iter().next()?))
        });
        let (mut remedies, changes): (Vec<_>, Vec<_>) = pulled.unzip();
        // A smaller size changes the task, so it does not make a combination needless.
        let enough = |remedy: &Remedy| remedy.verdict == Verdict::Fits;
        let mut sufficient =
            remedies.iter().zip(&changes).filter(|(remedy, _)| enough(remedy)).map(|(_, change)| change);
        let first = sufficient.next().map(|change| change.lever);
        if first.is_none_or(|lever| lever == Lever::Size) {
            let usable: Vec<_> = changes.iter().filter(|change| Some(change.lever) != first).collect();
            let combination = combine(&puller, run, &usable).and_then(|changes| self.remedy(run, outcome, &changes));
            remedies.splice(0..0, combination.filter(enough));
        }
        remedies.extend(card);
        let least = (outcome.peak.tensors.0 as f64 * LEAST_SAVING) as u64;
        remedies.retain(|remedy| enough(remedy) || remedy.saving.0 > least);
        remedies.sort_by_key(|remedy| {
            (!enough(remedy)).then_some((remedy.verdict == Verdict::Oom, Reverse(remedy.saving)))
        });
        Ok(remedies)
    }

    /// Replays changes that build on one another. `None` if the framework refuses them.
    fn remedy(&self, run: &Run, before: &Outcome, changes: &[Change]) -> Option<Remedy> {
        let last = changes.last()?;
        let after = self.outcome(&last.run).ok()?;
        let (from, to) = match changes.iter().all(|change| change.lever.is_placement()) {
            true => (before.need, after.need),
            false => (before.peak.tensors, after.peak.tensors),
        };
        let joined =
            |part: fn(&Change) -> &str, separator| changes.iter().map(part).collect::<Vec<_>>().join(separator);
        let (flags, without) = flags(run, &last.run);
        Some(Remedy {
            name: if changes.len() == 1 { last.lever.name() } else { "combination" },
            change: joined(|change| &change.words, " + "),
            flags,
            without,
            code: joined(|change| &change.code, "\n"),
            saving: Bytes(from.0.saturating_sub(to.0)),
            verdict: after.verdict?,
            peak: after.peak,
            run: last.run.clone(),
        })
    }

    fn larger_card(&self, run: &Run, outcome: &Outcome) -> Result<Option<Remedy>> {
        let Some(card) = self.smallest_cards(run, outcome, 1)?.pop() else { return Ok(None) };
        let changed = Run { gpu: Some(card.gpu), memory: None, other_processes: None, ..run.clone() };
        let after = Planner::new(self.model, &changed)?.outcome(&changed)?;
        let (flags, without) = flags(run, &changed);
        Ok(after.verdict.map(|verdict| Remedy {
            name: "other-card",
            change: format!("another card: {} ({} usable)", card.name, card.capacity),
            flags,
            without,
            code: String::new(),
            saving: Bytes(0),
            verdict,
            peak: after.peak,
            run: changed,
        }))
    }
}

/// The fewest of `changes` that fit together, each pulled no further than it must be.
///
/// None is enough alone, so each has been pulled all the way, and a set of them can be judged in one run.
fn combine(puller: &Puller, run: &Run, changes: &[&Change]) -> Option<Vec<Change>> {
    let members =
        |set: u32| changes.iter().enumerate().filter(move |(index, _)| set >> index & 1 == 1).map(|(_, &c)| c);
    let fits = |set: &u32| puller.planner.passes(&merge(run, members(*set))).unwrap_or(false);
    let all = (1u32 << changes.len()) - 1;
    // Some pairs exclude each other, so the whole set can fail where a part fits; it cannot be far larger.
    let hopeless = puller.planner.outcome(&merge(run, members(all)));
    if hopeless.is_ok_and(|outcome| Some(outcome.peak.tensors.0) > puller.planner.budget.capacity) {
        return None;
    }
    // The high bits are the more disturbing changes, so each size of set is tried mildest first.
    let mut sets: Vec<_> = (1..=all).filter(|set| set.count_ones() > 1).collect();
    sets.sort_by_key(|set| set.count_ones());
    let mut chosen: Vec<_> = members(sets.into_iter().find(fits)?).cloned().collect();
    for index in (0..chosen.len()).rev().filter(|&index| chosen[index].lever.is_graded()).collect::<Vec<_>>() {
        let others = merge(run, chosen.iter().filter(|other| other.lever != chosen[index].lever));
        let eased = puller.pull(chosen[index].lever, &others);
        if let Some(eased) = eased.filter(|eased| puller.planner.passes(&eased.run).unwrap_or(false)) {
            chosen[index] = eased;
        }
    }
    let whole = merge(run, chosen.iter());
    chosen.last_mut()?.run = whole;
    Some(chosen)
}

/// `run` with what each change sets.
fn merge<'a>(run: &Run, changes: impl Iterator<Item = &'a Change>) -> Run {
    let mut merged = run.clone();
    for Change { lever, run: from, .. } in changes {
        match lever {
            Lever::ExpandableSegments => merged.expandable_segments = true,
            Lever::NoMemoryGrowth => merged.memory_growth = false,
            Lever::StreamData => merged.fit_array.clear(),
            Lever::FusedOptimizer => merged.fused_optimizer = true,
            Lever::ValidationBatch => merged.val_batch = from.val_batch,
            Lever::MixedPrecision => merged.precision = from.precision,
            Lever::Batch => (merged.batch, merged.accumulate) = (from.batch, from.accumulate),
            Lever::Checkpointing => merged.checkpoint.clone_from(&from.checkpoint),
            Lever::LighterOptimizer => merged.optimizer = from.optimizer,
            Lever::Size => (merged.size, merged.input) = (from.size.clone(), from.input.clone()),
        }
    }
    merged
}

/// The arguments to add, and the options to drop first, to turn one run into another.
fn flags(before: &Run, after: &Run) -> (Vec<String>, Vec<&'static str>) {
    fn settings(run: &Run) -> [(&'static str, Vec<String>); 15] {
        let one = |value: Option<String>| Vec::from_iter(value);
        let number = |value: Option<u64>| one(value.map(|value| value.to_string()));
        let switch = |on: bool| one(on.then(String::new));
        [
            ("--gpu", one(run.gpu.clone())),
            ("--memory", number(run.memory.map(|bytes| bytes.0))),
            ("--other-processes", number(run.other_processes.map(|bytes| bytes.0))),
            ("--batch", number(run.batch)),
            ("--accumulate", number(run.accumulate)),
            ("--val-batch", number(run.val_batch)),
            ("--size", one(run.size.as_ref().map(ToString::to_string))),
            ("--input", run.input.iter().map(|input| format!("{}={}", input.name, spell(&input.shape))).collect()),
            ("--precision", vec![run.precision.to_string()]),
            ("--optimizer", vec![run.optimizer.to_string()]),
            ("--fused-optimizer", switch(run.fused_optimizer)),
            ("--expandable-segments", switch(run.expandable_segments)),
            ("--memory-growth", switch(run.memory_growth)),
            ("--fit-array", run.fit_array.iter().map(|bytes| bytes.0.to_string()).collect()),
            ("--checkpoint", one((!run.checkpoint.is_empty()).then(|| run.checkpoint.join(",")))),
        ]
    }
    let (mut flags, mut without) = (Vec::new(), Vec::new());
    for ((flag, old), (_, new)) in settings(before).into_iter().zip(settings(after)).filter(|(old, new)| old != new) {
        if new.is_empty() || !old.is_empty() && matches!(flag, "--input" | "--checkpoint") {
            without.push(flag);
        }
        for value in new {
            flags.push(flag.to_owned());
            flags.extend((!value.is_empty()).then_some(value));
        }
    }
    (flags, without)
}
