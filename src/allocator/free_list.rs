//! Free blocks in best-fit order: by size, then by address.

use std::collections::BTreeSet;

use super::blocks::BlockId;

/// Up to this many holes, a sorted vector is faster than a tree. Most networks stay below it.
const FEW: usize = 256;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Ord, PartialOrd)]
pub(super) struct Hole {
    pub size: u64,
    pub address: u64,
    pub id: BlockId,
}

impl Hole {
    /// Sorts before every hole of at least `size`.
    fn least(size: u64) -> Self {
        Self { size, address: 0, id: BlockId::FIRST }
    }

    /// The order as one number, which compares without a branch.
    fn rank(&self) -> u128 {
        u128::from(self.size) << 64 | u128::from(self.address)
    }
}

#[derive(Debug)]
pub(super) enum FreeList {
    Few(Vec<Hole>),
    Many(BTreeSet<Hole>),
}

impl Default for FreeList {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

fn position(holes: &[Hole], hole: Hole) -> usize {
    holes.partition_point(|other| other.rank() < hole.rank())
}

impl FreeList {
    pub fn insert(&mut self, hole: Hole) {
        match self {
            Self::Few(holes) if holes.len() < FEW => holes.insert(position(holes, hole), hole),
            Self::Few(holes) => *self = Self::Many(holes.iter().copied().chain([hole]).collect()),
            Self::Many(holes) => _ = holes.insert(hole),
        }
    }

    /// The hole must be in the list.
    pub fn remove(&mut self, hole: Hole) {
        match self {
            Self::Few(holes) => _ = holes.remove(position(holes, hole)),
            Self::Many(holes) => _ = holes.remove(&hole),
        }
    }

    /// Removes the smallest hole of at least `size`.
    pub fn take_best(&mut self, size: u64) -> Option<BlockId> {
        match self {
            Self::Few(holes) => {
                let best = holes.partition_point(|hole| hole.size < size);
                (best < holes.len()).then(|| holes.remove(best).id)
            }
            Self::Many(holes) => {
                let best = *holes.range(Hole::least(size)..).next()?;
                holes.take(&best).map(|hole| hole.id)
            }
        }
    }

    /// The holes of at least `size`, smallest first.
    pub fn at_least(&self, size: u64) -> impl Iterator<Item = Hole> {
        let (few, many) = match self {
            Self::Few(holes) => (&holes[holes.partition_point(|hole| hole.size < size)..], None),
            Self::Many(holes) => (&[][..], Some(holes.range(Hole::least(size)..))),
        };
        few.iter().chain(many.into_iter().flatten()).copied()
    }

    pub fn largest(&self) -> u64 {
        let last = match self {
            Self::Few(holes) => holes.last(),
            Self::Many(holes) => holes.last(),
        };
        last.map_or(0, |hole| hole.size)
    }
}
