//! How much memory a run may use, and where that figure comes from.

use serde::Serialize;

use crate::cards::{self, Architecture, Breakdown, Card, Overhead};
use crate::error::{Error, Result};
use crate::run::Run;
use crate::units::Bytes;

/// The value of `--gpu` that asks for no card, even on a machine that has one.
const NO_CARD: &str = "none";

/// The card that a run is planned for, and what its allocator may use.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    pub card: Option<Card>,
    pub architecture: Architecture,
    /// What the process holds outside the allocator.
    pub context: u64,
    /// `None` is no limit.
    pub capacity: Option<u64>,
    /// How the capacity follows from the card; `None` if it was given outright.
    pub limit: Option<Limit>,
}

/// The card's total, and what comes off it before the allocator gets any.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Limit {
    pub total: Bytes,
    /// The driver's share and the CUDA context.
    pub context: Bytes,
    /// What the framework leaves alone.
    pub reserve: Bytes,
    pub other_processes: Bytes,
}

impl Budget {
    /// The card that the run names. One that gives neither a card nor `--memory` gets the one from `fallback`.
    pub fn card_of(run: &Run, fallback: impl FnOnce() -> Option<Card>) -> Result<Option<Card>> {
        match run.gpu.as_deref() {
            Some(name) if name.eq_ignore_ascii_case(NO_CARD) => Ok(None),
            Some(name) => cards::find(name).map(Some),
            None if run.memory.is_some() => Ok(None),
            None => Ok(fallback()),
        }
    }

    pub fn new(run: &Run, overhead: &dyn Overhead, card: Option<Card>) -> Result<Self> {
        validate(run, card.as_ref())?;
        let (architecture, context) = match &card {
            Some(card) => (card.architecture, card.context()),
            None => cards::find(cards::TYPICAL).map(|card| (card.architecture, card.context()))?,
        };
        let mut budget = Self { card, architecture, context, capacity: run.memory.map(|bytes| bytes.0), limit: None };
        if let (None, Some(card)) = (run.memory, &budget.card) {
            let other_processes = run.other_processes.unwrap_or_default();
            if other_processes.0 > card.total {
                return Err(Error::option(format!(
                    "--other-processes {other_processes} is more than the {} that the {} has",
                    Bytes(card.total),
                    card.name
                )));
            }
            let Breakdown { total, driver, system, context, libraries, reserve, usable } = card.breakdown(overhead);
            // On a Jetson the system's share is a guess, and `oom` is sure only if the run overflows without it.
            budget.capacity = Some((usable.0 + system.0).saturating_sub(other_processes.0));
            let context = Bytes(driver.0 + context.0 + libraries.0);
            budget.limit = Some(Limit { total, context, reserve, other_processes });
        }
        Ok(budget)
    }

    /// Whether the capacity is only a ceiling: the system's RAM, of which an unknown part is free.
    pub fn is_nominal(&self) -> bool {
        self.limit.is_some() && self.card.as_ref().is_some_and(|card| card.shared)
    }
}

fn validate(run: &Run, card: Option<&Card>) -> Result<()> {
    let has_limit = card.is_some() || run.memory.is_some();
    match (run.margin, run.memory, run.other_processes) {
        (Some(margin), ..) if !(0.0..1.0).contains(&margin.0) => {
            Err(Error::option(format!("--margin {margin} leaves no memory to use"))
                .with_hint("give a share from 0 to below 100%, such as 5%"))
        }
        (_, Some(Bytes(0)), _) => Err(Error::option("--memory is 0").with_hint("give a size such as 10GiB")),
        (_, Some(_), Some(_)) => Err(Error::option("--other-processes cannot be used with --memory")
            .with_hint("--memory is what the allocator may use, so take the other processes off it")),
        (_, _, Some(_)) if !has_limit => {
            Err(Error::option("--other-processes needs a card").with_hint("name one with --gpu"))
        }
        _ => Ok(()),
    }
}
