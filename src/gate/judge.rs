//! Holds one run of one model against its limits.

use super::compare::Comparison;
use super::config::Check;
use super::profile::{Analysis, Profile};
use super::results::{CheckResult, Note, Problem};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::plan::Verdict;
use crate::run::{Run, Share};

/// Applies every limit but `max-growth`.
pub(super) fn judge(path: &str, label: &str, check: &Check, model: &Result<Model>) -> CheckResult {
    let (path, label, flags) = (path.to_owned(), label.to_owned(), check.flags.clone());
    let mut result = CheckResult { path, label, flags, budget: check.limits.budget, ..CheckResult::default() };
    let analysis = model.as_ref().map_err(Error::clone).and_then(|model| Analysis::new(model, &check.run));
    if let Err(error) = analysis.and_then(|analysis| result.apply_limits(check, analysis)) {
        result.problems.push(Problem::NotAnalysed(error));
    }
    result
}

impl CheckResult {
    fn apply_limits(&mut self, check: &Check, analysis: Analysis) -> Result<()> {
        let (verdict, device) = (analysis.report.verdict, analysis.report.peak.device);
        match verdict {
            Some(Verdict::Tight) if !check.limits.fail_on_tight => self.notes.push(Note::Tight),
            Some(verdict @ (Verdict::Oom | Verdict::Tight)) => self.problems.push(Problem::Verdict(verdict)),
            Some(Verdict::Unknown) => {
                self.problems.push(Problem::Verdict(Verdict::Unknown));
                self.problems.extend(analysis.gaps().map(|gap| Problem::UnknownNode(gap.to_owned())));
            }
            Some(Verdict::Fits) | None => {}
        }
        if let Some(budget) = check.limits.budget.filter(|&budget| device > budget) {
            self.problems.push(Problem::OverBudget { device, budget });
        }
        (self.report, self.profile) = (Some(analysis.report), analysis.profile);
        if let Some(batch) = check.limits.min_batch.filter(|_| verdict != Some(Verdict::Unknown)) {
            let verdict = analysis.planner.outcome(&Run { batch: Some(batch), ..check.run.clone() })?.verdict;
            if let Some(verdict) = verdict.filter(|&verdict| verdict != Verdict::Fits) {
                self.problems.push(Problem::MinBatch { batch, verdict });
            }
        }
        Ok(())
    }

    /// `old_path` is given if it differs.
    pub(super) fn compare(&mut self, old: &Profile, old_path: Option<&str>, most_growth: Option<Share>) {
        let Some(new) = &self.profile else { return };
        let comparison = Comparison::new(old, new, old_path.map(str::to_owned));
        let (before, after) = (old.figures.peak.allocated, new.figures.peak.allocated);
        if let Some(allowed) = most_growth.filter(|most| comparison.growth > most.0) {
            self.problems.push(Problem::Growth { before, after, growth: comparison.growth, allowed });
        }
        self.base = Some(comparison);
    }

    /// The old model gave no figures. That matters only where growth is limited.
    pub(super) fn cannot_compare(&mut self, error: &Error, most_growth: Option<Share>) {
        match most_growth {
            Some(_) => self.problems.push(Problem::BaseNotAnalysed(error.clone())),
            None => self.notes.push(Note::BaseNotAnalysed(error.clone())),
        }
    }
}
