//! The gate's comparison, for two files that are named outright.

use std::path::Path;

use super::config::{Check, Limits};
use super::judge::judge;
use super::profile::Profile;
use super::results::Results;
use crate::error::Result;
use crate::model::Model;
use crate::run::{Run, Share, Size};

/// Compares two files under one run.
pub(crate) fn diff(old: &Path, new: &Path, mut run: Run, max_growth: Option<Share>) -> Result<Results> {
    let (old, new) = (Model::open(old)?, Model::open(new)?);
    // A file that leaves its size open is run at the other's.
    let [old_size, new_size] =
        [&old, &new].map(|model| model.onnx().ok()?.shaper.file_size(&run).into_iter().collect::<Option<_>>());
    run.size = run.size.or(old_size.xor(new_size).map(Size).filter(|_| run.input.is_empty()));
    let before = Profile::of(&old, &run)?;
    let label = run.gpu.clone().unwrap_or_default();
    let check = Check { run, limits: Limits { max_growth, ..Limits::default() }, ..Check::default() };
    let path = new.name().to_owned();
    let mut result = judge(&path, &label, &check, &Ok(new));
    result.compare(&before, Some(old.name()), max_growth);
    Ok(Results { compared_with: vec![old.name().to_owned()], ..Results::new(vec![result]) })
}
