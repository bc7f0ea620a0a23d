//! The CI gate: checks the models that a file lists against their budgets, and against their past.

mod base;
mod baseline;
mod compare;
mod config;
mod files;
mod git;
mod judge;
mod profile;
pub(crate) mod render;
pub(crate) mod starter;

use std::io::Read;
use std::path::{Path, PathBuf};

use base::Base;
use baseline::{Accepted, Baseline};
use config::{Check, Limits};
pub(crate) use config::{Config, schema};
pub(crate) use files::replace;
use git::Revision;
use judge::Judgement;
pub(crate) use judge::Standing;
use profile::Profile;
use rayon::prelude::*;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::model::Model;
use crate::run::{Run, Share, Size};

pub(crate) const CONFIG_FILE: &str = "vramplan.yaml";
const BASELINE_FILE: &str = "vramplan.baseline.json";

/// The result of the whole gate.
#[derive(Debug, Serialize)]
pub(crate) struct Results {
    pub status: Standing,
    /// What the models were compared with: a revision, a baseline's path, or both.
    pub compared_with: Vec<String>,
    pub checks: Vec<Judgement>,
    /// The models that the base has, and the gate no longer.
    pub removed: Vec<String>,
    /// What the paths are relative to.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Results {
    fn new(checks: Vec<Judgement>) -> Self {
        let status = checks.iter().map(|check| check.status).max().unwrap_or_default();
        Self { status, compared_with: Vec::new(), checks, removed: Vec::new(), folder: PathBuf::new() }
    }
}

/// One file, with every check that any entry asks of it, each under its label.
struct Subject {
    path: String,
    checks: Vec<(String, Check)>,
    /// Why a glob gave no file.
    failure: Option<Error>,
}

/// Runs the gate. With `update`, it also rewrites the baseline, whose path it then returns.
pub(crate) fn run(config_path: &Path, revision: Option<&str>, update: bool) -> Result<(Results, Option<PathBuf>)> {
    let config = read_config(config_path)
        .and_then(|bytes| Config::parse(&bytes))
        .map_err(|error| error.at(config_path.display()))?;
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

    let subjects = subjects(&config, folder)?;
    let mut departed =
        base.departed(&config_path.file_name().unwrap_or_default().to_string_lossy(), &config, &subjects);
    let judge = |subject: &Subject| {
        let (mut judgements, path) = (subject.judge(folder), &subject.path);
        let former = base.former_path(subject, &judgements, &departed);
        base.compare(subject, former.as_ref().unwrap_or(path), &mut judgements);
        (judgements, former)
    };
    let (judgements, renamed): (Vec<Vec<Judgement>>, Vec<Option<String>>) = subjects.par_iter().map(judge).unzip();
    departed.retain(|path| !renamed.iter().flatten().any(|former| former == path));
    let (removed, folder) = (departed.into_iter().collect(), folder.to_owned());
    let results = Results { compared_with, removed, folder, ..Results::new(judgements.concat()) };
    if update {
        updated_baseline(&results, base.baseline.unwrap_or_default()).write(&baseline_path)?;
    }
    Ok((results, update.then_some(baseline_path)))
}

/// Compares two files under one run.
pub(crate) fn diff(old: &Path, new: &Path, mut run: Run, max_growth: Option<Share>) -> Result<Results> {
    let (old, new) = (Model::open(old)?, Model::open(new)?);
    // A file that leaves its size open is run at the other's.
    let [old_size, new_size] =
        [&old, &new].map(|model| model.shaper().file_size(&run).into_iter().collect::<Option<_>>());
    run.size = run.size.or(old_size.xor(new_size).map(Size).filter(|_| run.input.is_empty()));
    let before = Profile::of(&old, &run)?;
    let label = run.gpu.clone().unwrap_or_default();
    let check = Check { run, limits: Limits { max_growth, ..Limits::default() }, ..Check::default() };
    let path = new.name().to_owned();
    let mut judgement = Judgement::new(&path, &label, &check, &Ok(new));
    judgement.compare(&before, Some(old.name()), max_growth);
    Ok(Results { compared_with: vec![old.name().to_owned()], ..Results::new(vec![judgement]) })
}

fn read_config(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(config::MOST_BYTES + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => Error::io("no such file").with_hint("`vramplan init` writes a starter file"),
        _ => Error::io(format!("cannot be read: {error}")),
    })
}

fn subjects(config: &Config, folder: &Path) -> Result<Vec<Subject>> {
    let (mut subjects, mut count) = (Vec::<Subject>::new(), 0);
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
            let index = subjects.iter().position(|subject| subject.path == path).unwrap_or_else(|| {
                subjects.push(Subject { path, checks: Vec::new(), failure: failure.clone() });
                subjects.len() - 1
            });
            entry.checks.iter().for_each(|check| subjects[index].add(check));
        }
    }
    Ok(subjects)
}

impl Subject {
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

    fn judge(&self, folder: &Path) -> Vec<Judgement> {
        // It is loaded under the path that the file gives, so that reports are the same from any folder.
        let graph = self.failure.clone().map_or_else(|| crate::onnx::strip(&folder.join(&self.path)), Err);
        let model = graph.and_then(|graph| Model::from_bytes(&self.path, graph));
        self.checks.par_iter().map(|(label, check)| Judgement::new(&self.path, label, check, &model)).collect()
    }
}

/// A check that could not be analysed keeps what was accepted before.
fn updated_baseline(results: &Results, old: Baseline) -> Baseline {
    let mut baseline = Baseline::default();
    for Judgement { path, label, flags, profile, .. } in &results.checks {
        let fresh = profile.clone().map(|profile| Accepted { flags: flags.clone(), profile });
        if let Some(accepted) = fresh.or_else(|| old.get(path, label).cloned()) {
            baseline.insert(path, label, accepted);
        }
    }
    baseline
}
