//! How far each setting has to change for a run to fit.

use super::keras_edits;
use crate::error::Result;
use crate::facts::Compilation;
use crate::plan::planner::Planner;
use crate::plan::search::{Batches, Family, accepted};
use crate::run::{Change, Mode, Optimizer, Precision, Run, SessionOption, Setting, Size};
use crate::trace::{Buffer, Kind};
use crate::workload::Step;

/// From the setting whose change disturbs the training least to the one whose change disturbs it most.
pub(super) const BY_DISTURBANCE: [Setting; 15] = [
    Setting::ExpandableSegments,
    Setting::MemoryGrowth,
    Setting::Session(SessionOption::NoMemoryPattern),
    Setting::Session(SessionOption::WeightsOutsideArena),
    Setting::Session(SessionOption::ExactArena),
    Setting::FitArrays,
    Setting::FusedOptimizer,
    Setting::ValidationBatch,
    Setting::Precision,
    Setting::Compilation,
    Setting::Session(SessionOption::NoWorkspace),
    Setting::Batch,
    Setting::Checkpoints,
    Setting::Optimizer,
    Setting::Size,
];

/// A smaller size is a round one where the axes are long enough to spare it.
const ROUND_MULTIPLE: u64 = 16;

/// A size below this share of the given length is another task, not a remedy.
const SMALLEST_SIZE: f64 = 0.125;

/// The least that a compiled step was measured to need, as a share of the eager one: a U-Net under autocast.
const LEAST_COMPILED_SHARE: f64 = 0.38;

/// A change that has not yet been replayed.
#[derive(Clone, Debug)]
pub(super) struct Proposal {
    pub setting: Setting,
    pub change: Change,
    pub code: String,
}

pub(super) fn applied<'a>(run: &Run, proposals: impl IntoIterator<Item = &'a Proposal>) -> Run {
    let mut changed = run.clone();
    for proposal in proposals {
        proposal.change.apply(&mut changed);
    }
    changed
}

/// Proposes changes to a run that does not fit, and to variants of it.
pub(super) struct Proposer<'a> {
    pub planner: &'a Planner<'a>,
    /// Of the run that does not fit.
    pub step: &'a Step,
}

impl Proposer<'_> {
    /// Changes a setting as little as makes `run` fit, or else all the way. `None` if it does not apply.
    pub fn propose(&self, setting: Setting, run: &Run) -> Option<Proposal> {
        if !self.planner.workload.can_vary(setting) {
            return None;
        }
        // An error says that the framework lacks the option, or that the network refuses the change.
        let change = self.change(setting, run).ok()??;
        let mut changed = run.clone();
        change.apply(&mut changed);
        let usual = self.planner.runtime.code(&change, &changed)?;
        let in_script = |site| keras_edits::of(&change, &usual, site, self.step.recipe.mode);
        Some(Proposal { setting, code: self.step.call_site.as_ref().map(in_script).unwrap_or(usual), change })
    }

    fn change(&self, setting: Setting, run: &Run) -> Result<Option<Change>> {
        let is_training = self.step.recipe.mode == Mode::Train;
        Ok(match setting {
            Setting::ExpandableSegments if self.planner.budget.is_on_windows() => None,
            Setting::ExpandableSegments => (!run.expandable_segments).then_some(Change::ExpandableSegments),
            Setting::MemoryGrowth => run.memory_growth.then_some(Change::NoMemoryGrowth),
            Setting::Session(option) => (!option.is_set(run)).then_some(Change::Session(option)),
            Setting::FitArrays => (self.step.facts.array_bytes > 0).then_some(Change::StreamData),
            Setting::FusedOptimizer => (is_training && !run.fused_optimizer).then_some(Change::FusedOptimizer),
            Setting::ValidationBatch => self.validation_batch(run)?,
            Setting::Precision => {
                let lower =
                    self.planner.runtime.lower_precision(self.step.recipe.mode, self.planner.budget.architecture);
                lower.filter(|_| run.precision == Precision::Fp32).map(Change::Precision)
            }
            Setting::Compilation => self.may_fit_compiled(run)?.then_some(Change::Compile),
            Setting::Batch | Setting::Accumulation => self.batch(run)?,
            Setting::Checkpoints if is_training => self.checkpoints(run)?,
            Setting::Optimizer if is_training => self.optimizer(run)?,
            Setting::Checkpoints | Setting::Cards | Setting::Optimizer | Setting::ValidationGraph => None,
            Setting::Size => self.size(run)?,
        })
    }

    /// Compiling takes a minute, so it is tried only if the run would fit without all that fusion could save: what
    /// layers other than convolutions and products make.
    fn may_fit_compiled(&self, run: &Run) -> Result<bool> {
        let step = self.planner.step(run)?;
        let trace = &step.trace;
        let is_fusible = |buffer: &Buffer| {
            let family = buffer.layer.map_or("", |layer| &trace.sites.layers[layer].family);
            let is_product = matches!(family, "convolution" | "linear") && buffer.kind == Kind::Activation;
            matches!(buffer.kind, Kind::Activation | Kind::ActivationGradient) && !is_product
        };
        let kept = trace.levels(|buffer| buffer.kind.is_tensor() && !is_fusible(buffer)).map(|level| level.total).max();
        let all = trace.fullest().map_or(0, |level| level.total);
        let least = kept.unwrap_or(0).max((all as f64 * LEAST_COMPILED_SHARE) as u64);
        Ok(step.facts.compilation == Compilation::None
            && !run.torch_compile
            && least <= self.planner.usable(run, &step))
    }

    fn optimizer(&self, run: &Run) -> Result<Option<Change>> {
        let momentum_fits = || self.planner.passes(&Run { optimizer: Optimizer::SgdMomentum, ..run.clone() });
        Ok(match run.optimizer {
            Optimizer::Sgd => None,
            own if own != Optimizer::SgdMomentum && momentum_fits()? => Some(Change::Optimizer(Optimizer::SgdMomentum)),
            _ => Some(Change::Optimizer(Optimizer::Sgd)),
        })
    }

    fn validation_batch(&self, run: &Run) -> Result<Option<Change>> {
        let own = self.step.call_site.as_ref().and_then(|site| site.validation_batch);
        let given = run.val_batch.or(own).or(run.val_size.as_ref().map(|_| self.step.extent.batch)).unwrap_or(1);
        if given == 1 {
            return Ok(None);
        }
        let passes = |batch| self.planner.passes(&Run { val_batch: Some(batch), ..run.clone() });
        let mut batch = if passes(1)? { given / 2 } else { 1 };
        while batch > 1 && !passes(batch)? {
            batch /= 2;
        }
        Ok(Some(Change::ValidationBatch(batch)))
    }

    fn batch(&self, run: &Run) -> Result<Option<Change>> {
        let given = self.step.extent.batch;
        if given == 1 {
            return Ok(None);
        }
        let batches = Batches(run.clone());
        let Some(largest) = self.planner.largest(&batches, given, given - 1)? else {
            let least = if accepted(self.planner.step(&batches.run(1)))?.is_some() { 1 } else { 2 };
            return Ok((least < given).then_some(Change::Batch(least)));
        };
        if self.step.recipe.mode == Mode::Train && self.planner.workload.can_vary(Setting::Accumulation) {
            let target = given.saturating_mul(run.accumulate.unwrap_or(1));
            if let Ok(Some(summed)) = self.planner.accumulation(run, largest, target) {
                return Ok(Some(Change::AccumulatedBatch { batch: summed.batch, steps: summed.steps }));
            }
        }
        Ok(Some(Change::Batch(largest)))
    }

    fn checkpoints(&self, run: &Run) -> Result<Option<Change>> {
        let plan = self.planner.checkpoint_plan(run)?.filter(|plan| plan.blocks != run.checkpoint);
        Ok(plan.map(|plan| Change::Checkpoints { blocks: plan.blocks, recomputed: plan.recomputed }))
    }

    fn size(&self, run: &Run) -> Result<Option<Change>> {
        let shortest = self.step.extent.size.iter().copied().min().unwrap_or(0);
        let round = (shortest >= 4 * ROUND_MULTIPLE).then(|| self.planner.sizes(run, &[], ROUND_MULTIPLE).ok());
        let sizes = round.flatten().map_or_else(|| self.planner.sizes(run, &[], 1), Ok)?;
        let (least, most) = (sizes.number_at(SMALLEST_SIZE).max(1), sizes.number_at(1.0 - 1e-9));
        if sizes.is_fixed() || most < least {
            return Ok(None);
        }
        let number = self.planner.largest(&sizes, most, most)?.unwrap_or(least).max(least);
        let Run { input, label_size, .. } = sizes.run(number);
        Ok(Some(Change::Size { size: Size(sizes.size(number)), input, label_size }))
    }
}
