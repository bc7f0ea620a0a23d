//! What the models are compared with: a git revision, a baseline file, or both.

use std::collections::BTreeSet;
use std::path::Path;

use super::baseline::Baseline;
use super::compare::likeness;
use super::config::{Check, Config};
use super::git::Revision;
use super::judge::Judgement;
use super::profile::Profile;
use super::{Subject, files};
use crate::error::Result;

/// A new model is taken for a renamed one if they share this much of their layers.
const LEAST_LIKENESS: f64 = 0.5;

pub(super) struct Base {
    pub revision: Option<Revision>,
    pub baseline: Option<Baseline>,
    /// The baseline is being rewritten, so any growth is accepted.
    pub accepts: bool,
}

impl Base {
    pub fn exists(&self) -> bool {
        self.revision.is_some() || self.baseline.is_some()
    }

    fn has(&self, path: &str) -> bool {
        self.revision.as_ref().is_some_and(|revision| revision.has(path))
            || self.baseline.as_ref().is_some_and(|baseline| baseline.models.contains_key(path))
    }

    /// The models that were gated at the base and are no longer.
    pub fn departed(&self, config_name: &str, config: &Config, subjects: &[Subject]) -> BTreeSet<String> {
        let mut paths: BTreeSet<String> =
            self.baseline.iter().flat_map(|baseline| baseline.models.keys().cloned()).collect();
        if let Some(revision) = &self.revision {
            let old_bytes = revision.extract(config_name).ok().and_then(|file| super::read_config(file.path()).ok());
            let old = old_bytes.and_then(|bytes| Config::parse(&bytes).ok());
            for entry in old.iter().chain([config]).flat_map(|config| &config.entries) {
                paths.extend(files::select(revision.paths(), &entry.path));
                paths.extend(Some(files::tidy(&entry.path)).filter(|path| revision.has(path)));
            }
        }
        for subject in subjects {
            paths.remove(&subject.path);
        }
        paths
    }

    /// The departed model that a model without a past most resembles.
    pub fn former_path(
        &self,
        subject: &Subject,
        judgements: &[Judgement],
        departed: &BTreeSet<String>,
    ) -> Option<String> {
        if self.has(&subject.path) {
            return None;
        }
        let mut profiles = subject.checks.iter().zip(judgements);
        let ((label, check), new) = profiles.find_map(|(check, judged)| Some((check, judged.profile.as_ref()?)))?;
        let score = |path: &String| {
            let old = match self.revision.as_ref().filter(|revision| revision.has(path)) {
                Some(revision) => Profile::of(&revision.model(path).ok()?, &check.run).ok()?,
                None => self.baseline.as_ref()?.get(path, label)?.profile.clone(),
            };
            // Between equally alike models, one with the same file name has only moved.
            Some((likeness(&old, new), Path::new(path).file_name() == Path::new(&subject.path).file_name()))
        };
        let scored = departed.iter().rev().filter_map(|path| Some((score(path)?, path)));
        let best = scored.max_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        best.filter(|((likeness, _), _)| *likeness >= LEAST_LIKENESS).map(|(_, path)| path.clone())
    }

    /// Compares each check of a model with the model at `old_path`.
    pub fn compare(&self, subject: &Subject, old_path: &str, judgements: &mut [Judgement]) {
        let revision = self.revision.as_ref().filter(|revision| revision.has(old_path));
        let old_model = revision.map(|revision| revision.model(old_path));
        for ((_, check), judgement) in
            subject.checks.iter().zip(judgements).filter(|(_, judged)| judged.profile.is_some())
        {
            let old = old_model.as_ref().map(|model| Profile::of(model.as_ref().map_err(Clone::clone)?, &check.run));
            self.compare_one(check, old_path, old, judgement);
        }
    }

    fn compare_one(&self, check: &Check, old_path: &str, from_git: Option<Result<Profile>>, judgement: &mut Judgement) {
        let accepted = |path: &str| self.baseline.as_ref()?.get(path, &judgement.label);
        let (stored, current) = (accepted(old_path), accepted(&judgement.path));
        let is_accepted = self.accepts || current.map(|current| &current.profile) == judgement.profile.as_ref();
        let most_growth = check.limits.max_growth.filter(|_| !is_accepted);
        let renamed = (old_path != judgement.path).then_some(old_path);
        match (from_git, stored) {
            (Some(Ok(old)), _) => judgement.compare(&old, renamed, most_growth),
            (Some(Err(error)), None) => judgement.cannot_compare(&error, most_growth),
            (_, Some(stored)) => {
                judgement.compare(&stored.profile, renamed, most_growth);
                if stored.flags != check.flags {
                    judgement.notes.push(format!("The baseline was made with other settings: {}", stored.flags));
                }
            }
            (None, None) => {
                judgement.new = self.exists();
                if most_growth.is_some() && !self.exists() {
                    judgement.notes.push(
                        "Growth was not checked: give --base, or write a baseline with --update-baseline.".to_owned(),
                    );
                }
            }
        }
        let growth = judgement.base.as_ref().map_or(0.0, |base| base.growth);
        if is_accepted && check.limits.max_growth.is_some_and(|most| growth > most.0) {
            judgement.notes.push("The baseline accepts this growth.".to_owned());
        }
    }
}
