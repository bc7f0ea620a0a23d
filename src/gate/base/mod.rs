//! What the models are compared with: a git revision, a baseline file, or both.

mod baseline;
mod git;
mod history;
mod pairing;
mod past;
mod revision;

pub(super) use baseline::{Baseline, BaselineFile};
pub(super) use history::History;
pub(super) use past::{Counterpart, Counterparts, OldCheck};
