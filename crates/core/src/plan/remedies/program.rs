//! The remedies for a program. Each try is a recording of its whole run, so few are made: those for the stage that
//! fails, each at the value that its peak suggests.

use rayon::prelude::*;

use super::proposal::{Proposal, Proposer, applied};
use super::{Remedy, edits};
use crate::plan::planner::Planner;
use crate::plan::verdict::{Outcome, Verdict};
use crate::run::{Change, Mode, Precision, Run, Setting};
use crate::trace::{Kind, Phase};
use crate::workload::{Levers, WasteRule};

/// The share of the usable memory that a smaller batch aims for, as the allocator wastes some.
const AIM: f64 = 0.9;
/// Machines come with these many cards.
const CARD_FACTORS: [u64; 3] = [2, 4, 8];
/// A batch that does not fit is halved this often.
const MOST_HALVINGS: usize = 1;
/// Changes are added to a combination this often, as each may move the failure to another stage.
const MOST_ADDITIONS: usize = 3;

impl Planner<'_> {
    pub(super) fn program_remedies(&self, run: &Run, outcome: &Outcome, levers: &Levers) -> Vec<Remedy> {
        let tried = |proposal: Proposal| self.tried(run, outcome, levers, proposal);
        let mut first = self.proposals(run, outcome, levers);
        first.extend(self.more_cards(run, outcome, levers));
        let (mut remedies, proposals): (Vec<_>, Vec<_>) = first.into_par_iter().filter_map(tried).unzip();
        let is_solved = |remedies: &[Remedy]| remedies.iter().any(|remedy| remedy.verdict == Verdict::Fits);
        if !is_solved(&remedies) {
            let mut by_saving: Vec<_> = remedies.iter().zip(proposals).collect();
            by_saving.retain(|(remedy, proposal)| remedy.saving.0 > 0 && proposal.setting != Setting::Cards);
            by_saving.sort_by_key(|(remedy, proposal)| {
                (proposal.setting == Setting::Batch, std::cmp::Reverse(remedy.saving))
            });
            let start = by_saving.into_iter().next().map(|(_, proposal)| proposal);
            remedies.splice(0..0, start.and_then(|start| self.combination(run, outcome, levers, start)));
        }
        // These take a search or a compilation, and a smaller size changes the task.
        for setting in [Setting::Compilation, Setting::Size] {
            if !is_solved(&remedies) {
                let proposer = Proposer { planner: self, step: &outcome.step };
                remedies
                    .extend(proposer.propose(setting, run).and_then(|proposal| self.remedy(run, outcome, &[proposal])));
            }
        }
        remedies
    }

    fn tried(
        &self,
        run: &Run,
        outcome: &Outcome,
        levers: &Levers,
        mut proposal: Proposal,
    ) -> Option<(Remedy, Proposal)> {
        let mut remedy = self.remedy(run, outcome, std::slice::from_ref(&proposal))?;
        for _ in 0..MOST_HALVINGS {
            let after = self.outcome(&remedy.run).ok().filter(|after| after.verdict != Some(Verdict::Fits));
            let again = after.map(|after| self.proposals(&remedy.run, &after, levers)).unwrap_or_default();
            let Some(smaller) = again.into_iter().find(|again| again.setting == proposal.setting) else { break };
            let Some(better) = self.remedy(run, outcome, std::slice::from_ref(&smaller)) else { break };
            (remedy, proposal) = (better, smaller);
        }
        Some((remedy, proposal))
    }

    /// Adds the mildest change for whatever still fails, until the run fits.
    fn combination(&self, run: &Run, outcome: &Outcome, levers: &Levers, start: Proposal) -> Option<Remedy> {
        let mut chosen = vec![start];
        for _ in 0..=MOST_ADDITIONS {
            let changed = applied(run, &chosen);
            let after = self.outcome(&changed).ok()?;
            if after.verdict == Some(Verdict::Fits) {
                return self.remedy(run, outcome, &chosen).filter(|_| chosen.len() > 1);
            }
            let mut options = self.proposals(&changed, &after, levers).into_iter();
            let is_useless =
                |it: &Proposal| it.setting.is_placement() && !self.passes(&applied(&changed, [it])).unwrap_or(false);
            let next = options.find(|option| !is_useless(option))?;
            chosen.retain(|earlier| earlier.setting != next.setting);
            chosen.push(next);
        }
        None
    }

    /// For the stage that holds the peak, the mildest first.
    fn proposals(&self, run: &Run, outcome: &Outcome, levers: &Levers) -> Vec<Proposal> {
        let step = &outcome.step;
        let phase = step.trace.activity_at(outcome.replay.peak_event).phase;
        let in_validation = phase == Phase::Validation;
        let trains = step.recipe.mode == Mode::Train && !in_validation;
        let keeps_graph = step.waste.iter().any(|waste| waste.rule == WasteRule::ValidationKeepsGraph);
        let can_expand = !step.facts.allocator.expandable_segments && !self.budget.is_on_windows();
        let lower = self.runtime.lower_precision(step.recipe.mode, self.budget.architecture);
        let blocks = (trains && run.checkpoint.is_empty() && !levers.blocks.is_empty()).then(|| levers.blocks.clone());
        let changes = [
            (Setting::ExpandableSegments, can_expand.then_some(Change::ExpandableSegments)),
            (
                Setting::ValidationGraph,
                (!trains && keeps_graph && !run.val_no_grad).then_some(Change::ValidationWithoutGraph),
            ),
            (
                Setting::FusedOptimizer,
                (phase == Phase::Optimizer && levers.can_fuse && !run.fused_optimizer)
                    .then_some(Change::FusedOptimizer),
            ),
            (Setting::ValidationBatch, self.validation_batch(outcome).filter(|_| in_validation)),
            (Setting::Precision, lower.filter(|_| step.facts.precision == Precision::Fp32).map(Change::Precision)),
            (
                Setting::Batch,
                self.smaller_batch(run, outcome).filter(|_| !in_validation || self.follows_batch(run, levers)),
            ),
            (Setting::Checkpoints, blocks.map(|blocks| Change::Checkpoints { blocks, recomputed: levers.recomputed })),
        ];
        let proposal = |(setting, change): (Setting, Option<Change>)| {
            let change = change?;
            let code = edits::of(&change, levers, step).or_else(|| self.runtime.code(&change, run))?;
            Some(Proposal { setting, change, code })
        };
        changes.into_iter().filter_map(proposal).collect()
    }

    /// The fewest that share the batch evenly. A program that splits its work among cards by itself gets no more.
    fn more_cards(&self, run: &Run, outcome: &Outcome, levers: &Levers) -> Option<Proposal> {
        let step = &outcome.step;
        let in_validation = step.trace.activity_at(outcome.replay.peak_event).phase == Phase::Validation;
        let has_one_card = outcome.other_parts.iter().all(|other| other.device == step.device);
        if step.recipe.mode != Mode::Train || in_validation || !has_one_card {
            return None;
        }
        let given = run.batch.or(levers.training_loader.as_ref().map(|loader| loader.batch))?;
        let most = (given as f64 * self.share_that_fits(outcome, true)) as u64;
        let factor = CARD_FACTORS.into_iter().find(|&factor| given.is_multiple_of(factor) && given / factor <= most)?;
        let ranks = step.facts.ranks.count.map_or(1, u64::from);
        let change = Change::MoreCards { cards: ranks.saturating_mul(factor), batch: given / factor };
        Some(Proposal { setting: Setting::Cards, code: edits::of(&change, levers, step)?, change })
    }

    /// Whether validation is likely to take its batch from the command's.
    fn follows_batch(&self, run: &Run, levers: &Levers) -> bool {
        run.batch.is_some() && levers.validation_loader.is_none()
    }

    /// The largest share of its batch with which the stage that holds the peak would fit, by a straight line.
    fn share_that_fits(&self, outcome: &Outcome, sums_gradients: bool) -> f64 {
        let trace = &outcome.step.trace;
        let of_kind = |kind| -> f64 {
            let alive = outcome.alive_at_peak().into_iter().map(|id| trace.buffer(id));
            alive.filter(|buffer| buffer.kind == kind).map(|buffer| buffer.bytes as f64).sum()
        };
        let (weights, gradients) = (of_kind(Kind::Weight), of_kind(Kind::Gradient));
        let fixed = weights + gradients + of_kind(Kind::Optimizer);
        let more = if sums_gradients { (weights - gradients).max(0.0) } else { 0.0 };
        let room =
            self.budget.capacity.map_or(0, |capacity| crate::plan::verdict::less_margin(capacity, outcome.margin));
        (AIM * (room as f64 - fixed - more) / (outcome.peak.allocated.0 as f64 - fixed).max(1.0)).clamp(0.0, AIM)
    }

    fn validation_batch(&self, outcome: &Outcome) -> Option<Change> {
        let given = outcome.step.levers.as_ref()?.validation_loader.as_ref()?.batch;
        let most = ((given as f64 * self.share_that_fits(outcome, false)) as u64).max(1);
        (given > 1).then(|| Change::ValidationBatch(1 << most.ilog2()))
    }

    fn smaller_batch(&self, run: &Run, outcome: &Outcome) -> Option<Change> {
        let levers = outcome.step.levers.as_ref()?;
        let is_training = outcome.step.recipe.mode == Mode::Train;
        let loader = if is_training { &levers.training_loader } else { &levers.validation_loader };
        let given = run.batch.or(loader.as_ref().map(|loader| loader.batch)).filter(|&batch| batch > 1)?;
        let most = ((given as f64 * self.share_that_fits(outcome, is_training)) as u64).max(1);
        if !is_training {
            return Some(Change::Batch(most));
        }
        // The update stays as it was: exactly, if that costs no more than half of the batch.
        let target = given.saturating_mul(run.accumulate.unwrap_or(1));
        let batch = (most.div_ceil(2)..=most).rev().find(|&batch| target.is_multiple_of(batch)).unwrap_or(most);
        Some(Change::AccumulatedBatch { batch, steps: target.div_ceil(batch) })
    }
}
