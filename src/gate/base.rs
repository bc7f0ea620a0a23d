//! What the models are compared with: a git revision, a baseline file, or both.

use std::collections::BTreeSet;
use std::path::Path;

use super::baseline::Baseline;
use super::compare::similarity;
use super::config::{Check, Config};
use super::files;
use super::git::Revision;
use super::listing::ListedModel;
use super::profile::Profile;
use super::results::{CheckResult, Note};
use crate::error::Result;

/// A new model is taken for a renamed one if they share this much of their layers.
const LEAST_SIMILARITY: f64 = 0.5;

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
    pub fn departed(&self, config_name: &str, config: &Config, models: &[ListedModel]) -> BTreeSet<String> {
        let mut paths: BTreeSet<String> =
            self.baseline.iter().flat_map(|baseline| baseline.models.keys().cloned()).collect();
        if let Some(revision) = &self.revision {
            let old = revision.extract(config_name).and_then(|file| Config::read(file.path())).ok();
            for entry in old.iter().chain([config]).flat_map(|config| &config.entries) {
                paths.extend(files::select(revision.paths(), &entry.path));
                paths.extend(Some(files::tidy(&entry.path)).filter(|path| revision.has(path)));
            }
        }
        for listed in models {
            paths.remove(&listed.path);
        }
        paths
    }

    /// The departed model that a model without a past most resembles.
    pub fn former_path(
        &self,
        listed: &ListedModel,
        results: &[CheckResult],
        departed: &BTreeSet<String>,
    ) -> Option<String> {
        if self.has(&listed.path) {
            return None;
        }
        let mut profiles = listed.checks.iter().zip(results);
        let ((label, check), new) = profiles.find_map(|(check, judged)| Some((check, judged.profile.as_ref()?)))?;
        let score = |path: &String| {
            let old = match self.revision.as_ref().filter(|revision| revision.has(path)) {
                Some(revision) => Profile::of(&revision.model(path).ok()?, &check.run).ok()?,
                None => self.baseline.as_ref()?.get(path, label)?.profile.clone(),
            };
            // Between equally alike models, one with the same file name has only moved.
            Some((similarity(&old, new), Path::new(path).file_name() == Path::new(&listed.path).file_name()))
        };
        let scored = departed.iter().rev().filter_map(|path| Some((score(path)?, path)));
        let best = scored.max_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        best.filter(|((similarity, _), _)| *similarity >= LEAST_SIMILARITY).map(|(_, path)| path.clone())
    }

    /// Compares each check of a model with the model at `old_path`.
    pub fn compare(&self, listed: &ListedModel, old_path: &str, results: &mut [CheckResult]) {
        let revision = self.revision.as_ref().filter(|revision| revision.has(old_path));
        let old_model = revision.map(|revision| revision.model(old_path));
        for ((_, check), result) in listed.checks.iter().zip(results).filter(|(_, judged)| judged.profile.is_some()) {
            let old = old_model.as_ref().map(|model| Profile::of(model.as_ref().map_err(Clone::clone)?, &check.run));
            self.compare_one(check, old_path, old, result);
        }
    }

    fn compare_one(&self, check: &Check, old_path: &str, from_git: Option<Result<Profile>>, result: &mut CheckResult) {
        let accepted = |path: &str| self.baseline.as_ref()?.get(path, &result.label);
        let (stored, current) = (accepted(old_path), accepted(&result.path));
        let is_accepted = self.accepts || current.map(|current| &current.profile) == result.profile.as_ref();
        let most_growth = check.limits.max_growth.filter(|_| !is_accepted);
        let renamed = (old_path != result.path).then_some(old_path);
        match (from_git, stored) {
            (Some(Ok(old)), _) => result.compare(&old, renamed, most_growth),
            (Some(Err(error)), None) => result.cannot_compare(&error, most_growth),
            (_, Some(stored)) => {
                result.compare(&stored.profile, renamed, most_growth);
                if stored.flags != check.flags {
                    result.notes.push(Note::OtherSettings(stored.flags.clone()));
                }
            }
            (None, None) => {
                result.new = self.exists();
                if most_growth.is_some() && !self.exists() {
                    result.notes.push(Note::NoBase);
                }
            }
        }
        let growth = result.base.as_ref().map_or(0.0, |base| base.growth);
        if is_accepted && check.limits.max_growth.is_some_and(|most| growth > most.0) {
            result.notes.push(Note::Accepted);
        }
    }
}
