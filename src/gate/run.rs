//! One run of the gate, from its file to its results.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::base::Base;
use super::baseline::{Accepted, Baseline};
use super::config::Config;
use super::git::Revision;
use super::judge::judge;
use super::listing::{ListedModel, list};
use super::load::load;
use super::results::{CheckResult, Results};
use crate::error::{Error, Result};

const BASELINE_FILE: &str = "vramplan.baseline.json";

/// Runs the gate. With `update`, it also rewrites the baseline, whose path it then returns.
pub(crate) fn run(config_path: &Path, revision: Option<&str>, update: bool) -> Result<(Results, Option<PathBuf>)> {
    let config = Config::read(config_path).map_err(|error| error.at(config_path.display()))?;
    let folder = config_path.parent().unwrap_or(Path::new(""));
    let baseline_name = config.baseline.as_deref().unwrap_or(BASELINE_FILE);
    let baseline_path = folder.join(baseline_name);
    let baseline = match Baseline::read(&baseline_path) {
        // Rewriting it is the way out of a merge conflict, but must not destroy some other file.
        Err(_) if update && baseline_name.ends_with("baseline.json") => None,
        Ok(None) if !update && config.baseline.is_some() => {
            return Err(Error::io(format!("the baseline {} is missing", baseline_path.display()))
                .with_hint("write it with `vramplan gate --update-baseline`, and commit it"));
        }
        read => read?,
    };
    let compared_with =
        revision.into_iter().chain(baseline.as_ref().map(|_| baseline_name)).map(str::to_owned).collect();
    let base =
        Base { revision: revision.map(|name| Revision::open(folder, name)).transpose()?, baseline, accepts: update };

    let models = list(&config, folder)?;
    let mut departed = base.departed(&config_path.file_name().unwrap_or_default().to_string_lossy(), &config, &models);
    let judge_one = |listed: &ListedModel| {
        let (mut results, path) = (judge_model(listed, folder), &listed.path);
        let former = base.former_path(listed, &results, &departed);
        base.compare(listed, former.as_ref().unwrap_or(path), &mut results);
        (results, former)
    };
    let (results, renamed): (Vec<Vec<CheckResult>>, Vec<Option<String>>) = models.par_iter().map(judge_one).unzip();
    departed.retain(|path| !renamed.iter().flatten().any(|former| former == path));
    let (removed, folder) = (departed.into_iter().collect(), folder.to_owned());
    let results = Results { compared_with, removed, folder, ..Results::new(results.concat()) };
    if update {
        updated_baseline(&results, base.baseline.unwrap_or_default()).write(&baseline_path)?;
    }
    Ok((results, update.then_some(baseline_path)))
}

/// A check that could not be analysed keeps what was accepted before.
fn updated_baseline(results: &Results, old: Baseline) -> Baseline {
    let mut baseline = Baseline::default();
    for CheckResult { path, label, flags, profile, .. } in &results.checks {
        let fresh = profile.clone().map(|profile| Accepted { flags: flags.clone(), profile });
        if let Some(accepted) = fresh.or_else(|| old.get(path, label).cloned()) {
            baseline.insert(path, label, accepted);
        }
    }
    baseline
}

fn judge_model(listed: &ListedModel, folder: &Path) -> Vec<CheckResult> {
    let model = listed.failure.clone().map_or_else(|| load(&listed.path, &folder.join(&listed.path)), Err);
    listed.checks.par_iter().map(|(label, check)| judge(&listed.path, label, check, &model)).collect()
}
