//! The known cards, and how much of each a framework's allocator can use.

use crate::error::{Error, Result};
use crate::run::Framework;
use crate::step::Architecture;

#[derive(Clone, Debug)]
pub(crate) struct Card {
    /// The short name for `--gpu`: `rtx3090`.
    pub id: String,
    /// The name for people: `GeForce RTX 3090`.
    pub name: String,
    pub architecture: Architecture,
    /// What CUDA reports as the card's memory.
    pub total: u64,
    /// Whether the memory is the system's RAM, as on a Jetson.
    pub shared: bool,
    /// Whether it is common enough to be suggested.
    pub usual: bool,
}

impl Card {
    /// What a working process holds outside the allocator: the CUDA context and the libraries.
    pub fn context(&self, _framework: Framework) -> u64 {
        0
    }

    /// What the framework's allocator may use when nothing else runs on the card.
    pub fn capacity(&self, _framework: Framework) -> u64 {
        self.total
    }
}

pub(crate) fn all() -> &'static [Card] {
    &[]
}

/// The card of this name, in any usual spelling. The error suggests near names.
pub(crate) fn find(name: &str) -> Result<Card> {
    Err(Error::option(format!("no card is called '{name}'")))
}

/// This machine's first card, if it has one. Only the command line calls this.
pub(crate) fn detect() -> Option<Card> {
    None
}
