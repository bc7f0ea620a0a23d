//! Decides which old model each of today's is, and which old check.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxBuildHasher;

use crate::gate::config::Check;
use crate::gate::matching::Matching;
use crate::gate::paths::shared_end;
use crate::gate::profile::{Footprint, Profile};

/// A new model is taken for a renamed one if they share this much of their layers.
const MIN_SIMILARITY: f64 = 0.5;

/// Only the models that no key has paired are held against each other one by one. Past this many comparisons they
/// are left "not compared", so that the time stays linear in the number of models.
const MAX_COMPARISONS: usize = 40_000;

/// What a model can be known by.
pub(super) struct Identity<'a> {
    pub path: &'a str,
    pub real_path: &'a str,
    pub fingerprint: Option<&'a str>,
    /// Of each of its checks.
    pub flags: Vec<&'a str>,
    /// Of its first check that could be analysed.
    pub profile: Option<&'a Profile>,
}

pub(super) struct ModelPairs {
    /// For each new model.
    pub partners: Vec<Option<Partner>>,
    /// The old models that have no partner.
    pub gone: Vec<usize>,
}

pub(super) struct Partner {
    pub old: usize,
    /// A smaller model among those that are gone, which the new one resembles too.
    pub rival: Option<usize>,
}

pub(super) fn pair_models(old: &[Identity], new: &[Identity]) -> ModelPairs {
    let mut matching = Matching::new(old, new);
    matching.pair_equal(|model| Some(model.path));
    matching.pair_equal(|model| Some(model.real_path));
    let moved = matching.unpaired_new();

    // A model whose folder has moved keeps the end of its path.
    let deepest = moved.iter().map(|&index| new[index].path.split('/').count()).max().unwrap_or(0);
    for parts in (1..=deepest).rev() {
        matching.pair_unique(|model| Some((end_of(model.path, parts), model.fingerprint?)));
    }
    matching.pair_unique(|model| model.fingerprint);
    for parts in (1..=deepest).rev() {
        matching.pair_unique(|model| Some(end_of(model.path, parts)));
    }
    matching.pair_equal(|model| Some((model.fingerprint?, &model.flags)));
    matching.pair_equal(|model| model.fingerprint);
    matching.pair_unique(|model| Some(without_version(model.path)));
    // A baseline may have no fingerprints, and a model that is exported again may have other names inside.
    matching.pair_equal(|model| Some(model.profile?.layers.iter().map(Footprint::shapes).collect::<Vec<_>>()));
    matching.pair_unique(|model| Some(without_version(Path::new(model.path).file_name()?.to_str()?)));

    let [old_layers, new_layers] = [old, new].map(|models| models.iter().map(Layers::of).collect::<Vec<_>>());
    pair_most_similar(&mut matching, &old_layers, &new_layers);
    // A model that is wider throughout shares no weight's shape with its old self.
    matching.pair_unique(|model| Some(model.profile?.layers.iter().map(|layer| &layer.op).collect::<Vec<_>>()));

    let gone = matching.unpaired_old();
    let mut partners: Vec<_> =
        (0..new.len()).map(|index| matching.partner(index).map(|old| Partner { old, rival: None })).collect();
    let is_too_many = moved.len().saturating_mul(gone.len()) > MAX_COMPARISONS;
    let allocated = |index: usize| old[index].profile.map(|profile| profile.figures.peak.allocated);
    let smallest =
        gone.iter().copied().filter(|&index| allocated(index).is_some()).min_by_key(|&index| allocated(index));
    for index in moved {
        let Some(partner) = &mut partners[index] else { continue };
        let is_unchanged = new[index].fingerprint.is_some() && new[index].fingerprint == old[partner.old].fingerprint;
        let is_smaller = |other: &usize| allocated(*other) < allocated(partner.old);
        let shared_parts = |other: usize| shared_end(old[other].path, new[index].path);
        let is_plausible = |&other: &usize| {
            shared_parts(other) > shared_parts(partner.old)
                || (!is_unchanged && old_layers[other].resembles(&new_layers[index]))
        };
        partner.rival = if is_too_many {
            smallest.filter(is_smaller).filter(|_| !is_unchanged)
        } else {
            gone.iter().copied().filter(is_smaller).find(is_plausible)
        };
    }
    ModelPairs { partners, gone }
}

fn end_of(path: &str, parts: usize) -> Vec<&str> {
    path.rsplit('/').take(parts).collect()
}

/// `clf_v2.onnx` and `clf.onnx` give the same.
fn without_version(path: &str) -> String {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[-_. ]?[vV]?[0-9]+").expect("a valid pattern"));
    VERSION.replace_all(path, "").into_owned()
}

fn pair_most_similar(matching: &mut Matching<Identity>, old_layers: &[Layers], new_layers: &[Layers]) {
    let (old, new) = (matching.unpaired_old(), matching.unpaired_new());
    if old.len().saturating_mul(new.len()) > MAX_COMPARISONS {
        return;
    }
    let mut candidates = Vec::new();
    for &old in &old {
        for &new in &new {
            let similarity = overlap(&old_layers[old].weights, &new_layers[new].weights);
            if similarity >= MIN_SIMILARITY {
                candidates.push((similarity, old, new));
            }
        }
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (_, old, new) in candidates {
        matching.pair(old, new);
    }
}

/// A model's layers as sorted hashes, which are quick to compare.
struct Layers {
    /// Of each operation with the shape of its weight.
    weights: Vec<u64>,
    operations: Vec<u64>,
}

impl Layers {
    fn of(model: &Identity) -> Self {
        let layers = || model.profile.iter().flat_map(|profile| &profile.layers);
        let mut weights: Vec<_> = layers().map(|layer| FxBuildHasher.hash_one((&layer.op, &layer.weight))).collect();
        let mut operations: Vec<_> = layers().map(|layer| FxBuildHasher.hash_one(&layer.op)).collect();
        weights.sort_unstable();
        operations.sort_unstable();
        Self { weights, operations }
    }

    fn resembles(&self, other: &Self) -> bool {
        overlap(&self.weights, &other.weights) >= MIN_SIMILARITY || self.operations == other.operations
    }
}

/// From 0 to 1: how much two sorted lists have in common.
fn overlap(a: &[u64], b: &[u64]) -> f64 {
    let (mut i, mut j, mut shared) = (0, 0, 0);
    while i < a.len() && j < b.len() {
        match a[i].cmp(&b[j]) {
            Ordering::Less => i += 1,
            Ordering::Greater => j += 1,
            Ordering::Equal => (i, j, shared) = (i + 1, j + 1, shared + 1),
        }
    }
    2.0 * f64::from(shared) / (a.len() + b.len()).max(1) as f64
}

/// For each new check its old one, and then the old checks that are gone.
pub(super) fn pair_checks(old: &[&Check], new: &[&Check]) -> (Vec<Option<usize>>, Vec<usize>) {
    let mut matching = Matching::new(old, new);
    matching.pair_equal(|check| Some((&check.name, check.run_key())));
    matching.pair_equal(|check| Some((&check.name, check.card())));
    // Then a scenario that has a new name, one that has a new card, and one that has changed in some other way.
    matching.pair_equal(|check| Some(check.run_key()));
    matching.pair_equal(|check| Some(&check.name));
    matching.pair_unique(|check| Some((check.card(), check.run.mode.to_string())));
    matching.pair_unique(|check| Some(check.run.mode.to_string()));
    ((0..new.len()).map(|index| matching.partner(index)).collect(), matching.unpaired_old())
}
