//! Matches the layers of two versions of a model, and finds those whose memory changed.
//!
//! Exporters renumber nodes freely, so structure comes first and names only break ties.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::profile::{Figures, Footprint, Profile};
use crate::units::Bytes;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Comparison {
    /// The old model's path, if it is another.
    pub path: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    /// Of the allocated peak: 0.05 is 5% more.
    pub growth: f64,
    /// The layers that changed, the largest change first.
    pub layers: Vec<Change>,
    /// The name of the first of them to run, which is where a new shape starts.
    pub first_change: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Change {
    pub layer: String,
    /// Bytes more than before.
    pub change: i64,
    pub old: Option<Footprint>,
    pub new: Option<Footprint>,
}

impl Comparison {
    pub fn new(old: &Profile, new: &Profile, path: Option<String>) -> Self {
        let mut layers = changes(&old.layers, &new.layers);
        let first_change = layers.first().map(|change| change.layer.clone());
        let (before, after) = (old.figures.peak.allocated.0, new.figures.peak.allocated.0);
        // What explains the direction of the change comes before what works against it.
        layers.sort_by_key(|layer| {
            ((layer.change < 0) != (after < before), std::cmp::Reverse(layer.change.unsigned_abs()))
        });
        let growth = (after as f64 - before as f64) / before.max(1) as f64;
        Self { path, figures: old.figures.clone(), growth, layers, first_change }
    }
}

fn structure(layer: &Footprint) -> (&str, &str, &str, Bytes) {
    (&layer.op, &layer.weight, &layer.output, layer.bytes)
}

/// From 0 to 1: how much of their sequence of layers two models share.
pub(super) fn similarity(old: &Profile, new: &Profile) -> f64 {
    let mut matching = Matching::new(&old.layers, &new.layers);
    matching.align(|layer| (&layer.op, &layer.weight));
    2.0 * matching.partner.iter().flatten().count() as f64 / (old.layers.len() + new.layers.len()).max(1) as f64
}

/// In the new model's order, then the layers that are gone.
fn changes(old: &[Footprint], new: &[Footprint]) -> Vec<Change> {
    let mut unordered = Matching::new(old, new);
    unordered.pair_anywhere(structure);
    if old.len() == new.len() && !unordered.partner.contains(&None) {
        return Vec::new();
    }
    let mut matching = Matching::new(old, new);
    if !old.iter().map(|layer| &layer.op).eq(new.iter().map(|layer| &layer.op)) {
        // From the surest evidence to the least. Each pass fills the gaps that the last one left.
        matching.align(|layer| layer);
        matching.align(structure);
        matching.pair_anywhere(structure);
        matching.align(|layer| (&layer.op, &layer.weight));
        matching.pair_anywhere(|layer| (&layer.name, &layer.op));
    }
    matching.align(|layer| &layer.op);

    let kept = new.iter().zip(&matching.partner).map(|(new, partner)| (partner.map(|index| &old[index]), Some(new)));
    let gone = old.iter().zip(&matching.taken).filter(|(_, taken)| !**taken).map(|(old, _)| (Some(old), None));
    let change = |(old, new): (Option<&Footprint>, Option<&Footprint>)| {
        let [before, after] =
            [old, new].map(|layer| layer.map_or(0, |layer| layer.bytes.0.min(i64::MAX as u64) as i64));
        let layer = new.or(old).filter(|_| before != after)?.name.clone();
        Some(Change { layer, change: after - before, old: old.cloned(), new: new.cloned() })
    };
    kept.chain(gone).filter_map(change).collect()
}

struct Matching<'a> {
    old: &'a [Footprint],
    new: &'a [Footprint],
    /// For each new layer, the index of its old self.
    partner: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl<'a> Matching<'a> {
    fn new(old: &'a [Footprint], new: &'a [Footprint]) -> Self {
        Self { old, new, partner: vec![None; new.len()], taken: vec![false; old.len()] }
    }

    fn pair(&mut self, old: usize, new: usize) {
        (self.partner[new], self.taken[old]) = (Some(old), true);
    }

    /// Pairs unmatched layers with equal keys, keeping their order.
    fn align<K: Eq + Hash>(&mut self, key: impl Fn(&'a Footprint) -> K) {
        // Layers that are paired already stay in both lists, as anchors that only match each other.
        let old_keys =
            (0..self.old.len()).map(|index| if self.taken[index] { Err(index) } else { Ok(key(&self.old[index])) });
        let new_keys = self.partner.iter().zip(self.new).map(|(partner, layer)| partner.map_or(Ok(key(layer)), Err));
        let (old_keys, new_keys): (Vec<_>, Vec<_>) = (old_keys.collect(), new_keys.collect());
        for step in capture_diff_slices(Algorithm::Myers, &old_keys, &new_keys) {
            if let (DiffTag::Equal, old, new) = step.as_tag_tuple() {
                for (old, new) in old.zip(new) {
                    self.pair(old, new);
                }
            }
        }
    }

    /// Pairs unmatched layers with equal keys, wherever they have moved.
    fn pair_anywhere<K: Eq + Hash>(&mut self, key: impl Fn(&'a Footprint) -> K) {
        let mut waiting: FxHashMap<K, VecDeque<usize>> = FxHashMap::default();
        for (index, layer) in self.old.iter().enumerate().filter(|&(index, _)| !self.taken[index]) {
            waiting.entry(key(layer)).or_default().push_back(index);
        }
        for (index, layer) in self.new.iter().enumerate() {
            if self.partner[index].is_none()
                && let Some(old) = waiting.get_mut(&key(layer)).and_then(VecDeque::pop_front)
            {
                self.pair(old, index);
            }
        }
    }
}
