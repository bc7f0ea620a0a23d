//! The verdict on a run, its findings, searches and remedies.
//!
//! What is `pub` here is the library's API. Inside the crate, start from [`Planner`].

mod budget;
mod check;
mod findings;
mod holdings;
mod outcome;

pub use check::{Report, check};
pub use findings::Finding;
pub use outcome::{Peak, Verdict};

pub(crate) use budget::{Budget, Limit};
pub(crate) use check::{FailedAllocation, Scenario};
pub(crate) use holdings::{Breakdown, Moment, Part};
pub(crate) use outcome::{Outcome, Planner};
