//! The verdict on a run, its findings, searches and remedies.
//!
//! What is `pub` here is the library's API. Inside the crate, start from [`Planner`].

mod batch;
mod budget;
mod check;
mod checkpoint;
mod findings;
mod holdings;
mod outcome;
mod remedies;
mod search;
mod size;
mod sweep;
mod tensors;
mod timeline;

pub use batch::{LargestBatch, largest_batch};
pub use check::{Report, check};
pub use findings::Finding;
pub use outcome::{Peak, Verdict};
pub use remedies::Remedy;
pub use size::{Axis, LargestSize, largest_size};
pub use sweep::{Sweep, SweepRun, sweep};

pub(crate) use budget::Budget;
pub(crate) use check::{FailedAllocation, Scenario};
pub(crate) use holdings::{Breakdown, Moment, Part};
pub(crate) use outcome::{Outcome, Planner};
pub(crate) use sweep::MOST_CELLS;
pub(crate) use tensors::{At, Grouping, Inventory};
pub(crate) use timeline::{Point, Timeline};
