//! Holds one run of one model against its limits and its base.

use serde::Serialize;

use super::compare::Comparison;
use super::config::Check;
use super::profile::{Analysis, Peaks, Profile};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::plan::{Finding, Verdict};
use crate::report::check::headline;
use crate::run::{Run, Share};
use crate::units::Bytes;

/// How a check, or the whole gate, came out. The worst one counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Standing {
    #[default]
    Pass,
    Fail,
    /// It could not be analysed.
    Error,
}

/// A reason not to pass.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Problem {
    /// `oom`, `tight`, `budget`, `min-batch`, `max-growth` or `not-analysed`.
    pub rule: &'static str,
    pub message: String,
}

const NOT_ANALYSED: &str = "not-analysed";

/// The result of one check.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Judgement {
    pub path: String,
    /// The scenario's name and the card; it tells the checks of one model apart.
    pub label: String,
    pub flags: String,
    pub status: Standing,
    pub verdict: Option<Verdict>,
    pub batch: Option<u64>,
    pub size: Option<Vec<u64>>,
    pub peak: Option<Peaks>,
    pub largest_batch: Option<u64>,
    pub budget: Option<Bytes>,
    pub problems: Vec<Problem>,
    /// What the comparison rests on, or why there was none.
    pub notes: Vec<String>,
    /// Whether there is a base, and the check is not in it.
    pub new: bool,
    pub base: Option<Comparison>,
    pub findings: Vec<Finding>,
    pub assumptions: Vec<String>,
    #[serde(skip)]
    pub profile: Option<Profile>,
}

impl Judgement {
    /// Applies every limit but `max-growth`.
    pub fn new(path: &str, label: &str, check: &Check, model: &Result<Model>) -> Self {
        let (path, label, flags) = (path.to_owned(), label.to_owned(), check.flags.clone());
        let mut judgement = Self { path, label, flags, budget: check.limits.budget, ..Self::default() };
        let analysis = model.as_ref().map_err(Error::clone).and_then(|model| Analysis::new(model, &check.run));
        if let Err(error) = analysis.and_then(|analysis| judgement.weigh(check, analysis)) {
            judgement.cannot(&error);
        }
        judgement
    }

    fn weigh(&mut self, check: &Check, analysis: Analysis) -> Result<()> {
        let Analysis { planner, report, profile } = &analysis;
        let peak = Peaks::from(report.peak);
        (self.verdict, self.peak) = (report.verdict, Some(peak));
        (self.batch, self.size) = (Some(report.scenario.run.batch), Some(report.scenario.run.size.clone()));
        self.largest_batch = profile.as_ref().and_then(|profile| profile.figures.largest_batch);
        self.assumptions = report.assumptions().map(str::to_owned).collect();
        self.findings = report.findings.clone();
        self.profile = profile.clone();

        match report.verdict {
            Some(Verdict::Oom) => self.fail("oom", headline(report)),
            Some(Verdict::Tight) if check.limits.fail_on_tight => self.fail("tight", headline(report)),
            Some(Verdict::Tight) => self.notes.push(headline(report)),
            Some(Verdict::Unknown) => {
                self.fail(NOT_ANALYSED, headline(report));
                analysis.gaps().for_each(|gap| self.fail(NOT_ANALYSED, gap.to_owned()));
            }
            _ => {}
        }
        if let Some(budget) = check.limits.budget.filter(|&budget| peak.device > budget) {
            let excess = Bytes(peak.device.0 - budget.0);
            self.fail("budget", format!("Takes {} on the device, {excess} over its budget of {budget}.", peak.device));
        }
        if let Some(least) = check.limits.min_batch.filter(|_| report.verdict != Some(Verdict::Unknown)) {
            let verdict = planner.outcome(&Run { batch: Some(least), ..check.run.clone() })?.verdict;
            if let Some(verdict) = verdict.filter(|&verdict| verdict != Verdict::Fits) {
                let largest = self.largest_batch.map(|largest| format!("; the largest that fits is {largest}"));
                self.fail(
                    "min-batch",
                    format!("Batch {least} must fit, and is {verdict}{}.", largest.unwrap_or_default()),
                );
            }
        }
        Ok(())
    }

    /// `old_path` is given if it differs.
    pub fn compare(&mut self, old: &Profile, old_path: Option<&str>, most_growth: Option<Share>) {
        let Some(new) = &self.profile else { return };
        let comparison = Comparison::new(old, new, old_path.map(str::to_owned));
        let (before, after) = (old.figures.peak.allocated, new.figures.peak.allocated);
        if let Some(most) = most_growth.filter(|most| comparison.growth > most.0) {
            let growth = super::render::percent(comparison.growth);
            self.fail(
                "max-growth",
                format!("The allocated peak went from {before} to {after}: {growth}, and {most} is allowed."),
            );
        }
        self.base = Some(comparison);
    }

    /// The old model gave no figures. That matters only where growth is limited.
    pub fn cannot_compare(&mut self, error: &Error, most_growth: Option<Share>) {
        let sentence = format!("The base could not be analysed: {error}.");
        if most_growth.is_some() { self.fail(NOT_ANALYSED, sentence) } else { self.notes.push(sentence) }
    }

    fn cannot(&mut self, error: &Error) {
        let message = error.to_string();
        self.fail(NOT_ANALYSED, message.strip_prefix(&format!("{}: ", self.path)).unwrap_or(&message).to_owned());
    }

    fn fail(&mut self, rule: &'static str, message: String) {
        self.status = self.status.max(if rule == NOT_ANALYSED { Standing::Error } else { Standing::Fail });
        self.problems.push(Problem { rule, message });
    }
}
