//! Pairs the items of an old list with those of a new one, in passes from the surest evidence to the weakest.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffTag, capture_diff_slices};

pub(super) struct Matching<'a, T> {
    old: &'a [T],
    new: &'a [T],
    /// For each new item, the index of its old self.
    partners: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

/// What [`Matching::align`] compares.
#[derive(PartialEq, Eq, Hash)]
enum Slot<K> {
    Free(K),
    /// The index of the old item. A pair from an earlier pass stays in both lists, and matches only itself.
    Paired(usize),
}

impl<'a, T> Matching<'a, T> {
    pub fn new(old: &'a [T], new: &'a [T]) -> Self {
        Self { old, new, partners: vec![None; new.len()], is_taken: vec![false; old.len()] }
    }

    pub fn partner(&self, new: usize) -> Option<usize> {
        self.partners[new]
    }

    pub fn unpaired_old(&self) -> Vec<usize> {
        (0..self.old.len()).filter(|&old| !self.is_taken[old]).collect()
    }

    pub fn unpaired_new(&self) -> Vec<usize> {
        (0..self.new.len()).filter(|&new| self.partners[new].is_none()).collect()
    }

    /// Does nothing if either of the two has a partner already.
    pub fn pair(&mut self, old: usize, new: usize) {
        if !self.is_taken[old] && self.partners[new].is_none() {
            (self.partners[new], self.is_taken[old]) = (Some(old), true);
        }
    }

    /// Pairs items with equal keys, keeping their order.
    pub fn align<K: Eq + Hash>(&mut self, key: impl Fn(&'a T) -> K) {
        let slot = |item, old: Option<usize>| old.map_or_else(|| Slot::Free(key(item)), Slot::Paired);
        let old: Vec<_> =
            self.old.iter().enumerate().map(|(old, item)| slot(item, self.is_taken[old].then_some(old))).collect();
        let new: Vec<_> = self.new.iter().zip(&self.partners).map(|(item, &partner)| slot(item, partner)).collect();
        for step in capture_diff_slices(Algorithm::Myers, &old, &new) {
            if let (DiffTag::Equal, old, new) = step.as_tag_tuple() {
                for (old, new) in old.zip(new) {
                    self.pair(old, new);
                }
            }
        }
    }

    /// Pairs items with equal keys, wherever they have moved. An item without a key is left alone.
    pub fn pair_equal<K: Eq + Hash>(&mut self, key: impl Fn(&'a T) -> Option<K>) {
        for (old, new) in self.groups(key) {
            for (old, new) in old.into_iter().zip(new) {
                self.pair(old, new);
            }
        }
    }

    /// Pairs two items if no other that is still unpaired has their key.
    pub fn pair_unique<K: Eq + Hash>(&mut self, key: impl Fn(&'a T) -> Option<K>) {
        for (old, new) in self.groups(key) {
            if let ([old], [new]) = (&old[..], &new[..]) {
                self.pair(*old, *new);
            }
        }
    }

    /// For each key, the unpaired old and new items that have it.
    fn groups<K: Eq + Hash>(&self, key: impl Fn(&'a T) -> Option<K>) -> Vec<(Vec<usize>, Vec<usize>)> {
        let mut groups: FxHashMap<K, (Vec<usize>, Vec<usize>)> = FxHashMap::default();
        for old in self.unpaired_old() {
            if let Some(key) = key(&self.old[old]) {
                groups.entry(key).or_default().0.push(old);
            }
        }
        for new in self.unpaired_new() {
            if let Some(group) = key(&self.new[new]).and_then(|key| groups.get_mut(&key)) {
                group.1.push(new);
            }
        }
        groups.into_values().collect()
    }
}
