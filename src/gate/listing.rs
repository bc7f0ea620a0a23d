//! The files that the gate's entries stand for, each with its checks.

use std::path::Path;

use super::config::{self, Check, Config};
use super::files;
use crate::error::{Error, Result};

/// One file, with every check that any entry asks of it, each under its label.
pub(super) struct ListedModel {
    pub path: String,
    pub checks: Vec<(String, Check)>,
    /// Why a glob gave no file.
    pub failure: Option<Error>,
}

pub(super) fn list(config: &Config, folder: &Path) -> Result<Vec<ListedModel>> {
    let (mut models, mut count) = (Vec::<ListedModel>::new(), 0);
    for entry in &config.entries {
        let (paths, failure) = match files::expand(folder, &entry.path) {
            Ok(paths) if !paths.is_empty() => (paths, None),
            Ok(_) => (vec![entry.path.clone()], Some(Error::io("no file matches this glob"))),
            Err(error) => (vec![entry.path.clone()], Some(error)),
        };
        count += paths.len() * entry.checks.len();
        if count > config::MOST_CHECKS {
            return Err(config::too_many_checks());
        }
        for path in paths {
            let index = models.iter().position(|listed| listed.path == path).unwrap_or_else(|| {
                models.push(ListedModel { path, checks: Vec::new(), failure: failure.clone() });
                models.len() - 1
            });
            for check in &entry.checks {
                models[index].add(check);
            }
        }
    }
    Ok(models)
}

impl ListedModel {
    /// Checks that would share a label are numbered.
    fn add(&mut self, check: &Check) {
        let parts: Vec<&str> = [&check.name, &check.run.gpu].into_iter().flatten().map(String::as_str).collect();
        let stem = if parts.is_empty() { "default".to_owned() } else { parts.join(" on ") };
        let is_twin = |other: &Check| (&other.name, &other.run.gpu) == (&check.name, &check.run.gpu);
        let twins = self.checks.iter().filter(|(_, other)| is_twin(other)).count();
        let mut label = if twins == 0 { stem } else { format!("{stem} ({})", twins + 1) };
        while self.checks.iter().any(|(taken, _)| *taken == label) {
            label.push('\'');
        }
        self.checks.push((label, check.clone()));
    }
}
