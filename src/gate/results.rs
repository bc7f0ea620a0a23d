//! What the gate found, as values. The renderers put them into words.

use std::path::PathBuf;

use serde::Serialize;

use super::compare::Comparison;
use super::profile::Profile;
use crate::error::Error;
use crate::plan::{Report, Verdict};
use crate::run::Share;
use crate::units::Bytes;

/// The result of the whole gate.
#[derive(Debug)]
pub(crate) struct Results {
    pub status: Status,
    /// What the models were compared with: a revision, a baseline's path, or both.
    pub compared_with: Vec<String>,
    pub checks: Vec<CheckResult>,
    /// The models that the base has, and the gate no longer.
    pub removed: Vec<String>,
    /// What the paths are relative to.
    pub folder: PathBuf,
}

/// How a check, or the whole gate, came out. The worst one counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    #[default]
    Pass,
    Fail,
    /// It could not be analysed.
    Error,
}

/// The result of one check.
#[derive(Clone, Debug, Default)]
pub(crate) struct CheckResult {
    pub path: String,
    /// The scenario's name and the card; it tells the checks of one model apart.
    pub label: String,
    pub flags: String,
    pub budget: Option<Bytes>,
    /// `None` if the run could not be traced at all.
    pub report: Option<Report>,
    /// `None` if part of it could not.
    pub profile: Option<Profile>,
    pub problems: Vec<Problem>,
    pub notes: Vec<Note>,
    /// Whether there is a base, and the check is not in it.
    pub new: bool,
    pub base: Option<Comparison>,
}

/// A reason not to pass.
#[derive(Clone, Debug)]
pub(crate) enum Problem {
    /// The report's verdict is one that the check does not allow.
    Verdict(Verdict),
    OverBudget {
        device: Bytes,
        budget: Bytes,
    },
    MinBatch {
        batch: u64,
        verdict: Verdict,
    },
    Growth {
        before: Bytes,
        after: Bytes,
        growth: f64,
        allowed: Share,
    },
    /// A sentence about a node that could not be analysed.
    UnknownNode(String),
    NotAnalysed(Error),
    BaseNotAnalysed(Error),
}

/// Something that a reader of the result should know.
#[derive(Clone, Debug)]
pub(crate) enum Note {
    Tight,
    NoBase,
    BaseNotAnalysed(Error),
    /// The base's flags.
    OtherSettings(String),
    /// The growth is past its limit, and the baseline has the new figures.
    Accepted,
}

impl Results {
    pub(super) fn new(checks: Vec<CheckResult>) -> Self {
        let status = checks.iter().map(CheckResult::status).max().unwrap_or_default();
        Self { status, compared_with: Vec::new(), checks, removed: Vec::new(), folder: PathBuf::new() }
    }

    pub(super) fn count(&self, status: Status) -> usize {
        self.checks.iter().filter(|check| check.status() == status).count()
    }
}

impl CheckResult {
    pub fn status(&self) -> Status {
        self.problems.iter().map(Problem::status).max().unwrap_or_default()
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.report.as_ref()?.verdict
    }

    pub fn largest_batch(&self) -> Option<u64> {
        self.profile.as_ref()?.figures.largest_batch
    }
}

impl Problem {
    const NOT_ANALYSED: &str = "not-analysed";

    /// The stable name of the limit that is broken.
    pub fn rule(&self) -> &'static str {
        match self {
            Self::Verdict(Verdict::Oom) => "oom",
            Self::Verdict(Verdict::Tight) => "tight",
            Self::OverBudget { .. } => "budget",
            Self::MinBatch { .. } => "min-batch",
            Self::Growth { .. } => "max-growth",
            Self::Verdict(_) | Self::UnknownNode(_) | Self::NotAnalysed(_) | Self::BaseNotAnalysed(_) => {
                Self::NOT_ANALYSED
            }
        }
    }

    fn status(&self) -> Status {
        if self.rule() == Self::NOT_ANALYSED { Status::Error } else { Status::Fail }
    }
}
