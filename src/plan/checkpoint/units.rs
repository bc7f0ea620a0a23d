//! The ways to cut a network into pieces that a user can wrap in a checkpoint.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::recover::{Block, Network, Op};

/// Blocks nested deeper than this are too small to be worth a checkpoint each.
const DEEPEST: usize = 6;

/// One checkpoint: a block, or a run of sibling blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unit<'a> {
    pub first: &'a str,
    pub last: &'a str,
    pub layers: Range<usize>,
}

impl Unit<'_> {
    /// As `--checkpoint` takes it.
    pub fn spelling(&self) -> String {
        if self.first == self.last { self.first.to_owned() } else { format!("{}..{}", self.first, self.last) }
    }
}

/// The tree of a network's blocks.
pub(super) struct Tree<'a> {
    network: &'a Network,
    /// The blocks inside each block; the last entry holds the outermost ones.
    children: Vec<Vec<usize>>,
    /// Whether `--checkpoint` can name the block and no other: a module that runs twice has one name.
    nameable: Vec<bool>,
}

impl<'a> Tree<'a> {
    pub fn of(network: &'a Network) -> Self {
        let mut children = vec![Vec::new(); network.blocks.len() + 1];
        let mut calls: FxHashMap<&str, u32> = FxHashMap::default();
        for (index, block) in network.blocks.iter().enumerate() {
            children[block.parent.map_or(network.blocks.len(), |parent| parent.0 as usize)].push(index);
            *calls.entry(&block.name).or_default() += 1;
        }
        let is_plain =
            |name: &str| !name.is_empty() && !name.contains([',', '*', '?', '[', '{']) && !name.contains("..");
        let nameable = network.blocks.iter().map(|block| calls[&*block.name] == 1 && is_plain(&block.name)).collect();
        Self { network, children, nameable }
    }

    /// Cuts into whole blocks, from coarse to fine. The units of a cut are in order and do not overlap.
    pub fn cuts_into_blocks(&self) -> Vec<Vec<Unit<'a>>> {
        self.cuts(|siblings, units| {
            units.extend(siblings.iter().filter_map(|&block| self.unit(&[block])));
        })
    }

    /// Cuts that also join siblings: first only the layers that stand alone, as in a stem or a flat
    /// `Sequential`; then blocks too, in runs of about the square root of their number.
    pub fn cuts_into_runs(&self) -> Vec<Vec<Unit<'a>>> {
        let mut cuts = self.cuts(|siblings, units| {
            let most = siblings.len().isqrt().max(4) * 2;
            let stages = siblings.chunk_by(|&a, &b| self.is_single(a) && self.is_single(b) && !self.pools(a));
            units.extend(stages.flat_map(|stage| stage.chunks(most)).filter_map(|run| self.unit(run)));
        });
        cuts.extend(self.cuts(|siblings, units| {
            units.extend(siblings.chunks(siblings.len().isqrt().max(2)).filter_map(|run| self.unit(run)));
        }));
        cuts
    }

    fn cuts(&self, divide: impl Fn(&[usize], &mut Vec<Unit<'a>>)) -> Vec<Vec<Unit<'a>>> {
        let mut cuts: Vec<_> = (0..DEEPEST)
            .map(|depth| {
                let mut units = Vec::new();
                self.descend(self.network.blocks.len(), depth, &divide, &mut units);
                units
            })
            .collect();
        cuts.dedup();
        cuts
    }

    /// Hands `divide` each run of siblings that lies `depth` levels below `parent`, or cannot be opened.
    fn descend(
        &self,
        parent: usize,
        depth: usize,
        divide: &impl Fn(&[usize], &mut Vec<Unit<'a>>),
        units: &mut Vec<Unit<'a>>,
    ) {
        let opens = |block: usize| depth > 0 && self.is_worth_opening(block);
        for siblings in self.children[parent].chunk_by(|&a, &b| !opens(a) && !opens(b)) {
            match *siblings {
                [block] if opens(block) => self.descend(block, depth - 1, divide, units),
                _ => divide(siblings, units),
            }
        }
    }

    /// A block of a few single layers is best taken whole.
    fn is_worth_opening(&self, block: usize) -> bool {
        let inside = &self.children[block];
        inside.iter().any(|&child| !self.is_single(child)) || inside.len() > 12
    }

    fn block(&self, index: usize) -> &'a Block {
        &self.network.blocks[index]
    }

    fn is_single(&self, block: usize) -> bool {
        self.block(block).layers.len() <= 1
    }

    fn pools(&self, block: usize) -> bool {
        self.network.layers[self.block(block).layers.clone()].iter().any(|layer| matches!(layer.op, Op::Pool { .. }))
    }

    /// The checkpoint over a run of siblings, less those at its ends that cannot be named.
    fn unit(&self, run: &[usize]) -> Option<Unit<'a>> {
        let mut named = run.iter().filter(|&&block| self.nameable[block]).map(|&block| self.block(block));
        let first = named.next()?;
        let last = named.next_back().unwrap_or(first);
        let layers = first.layers.start..last.layers.end;
        (layers.len() > 1).then_some(Unit { first: &first.name, last: &last.name, layers })
    }
}
