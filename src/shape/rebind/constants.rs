//! Reads tensors that were made to the input's measure: expansions, anchors, grids and masks.

use rustc_hash::FxHashSet;

use super::slice::concat_axis;
use super::study::Study;
use super::{Adapter, Length, Pattern, Stretch};
use crate::graph::{Graph, Node, Source, Value, ValueId};

/// What a value is made of. One made of several has the last nature among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Nature {
    /// Computed by the program, and folded by the exporter.
    Folded,
    /// Learnt, so its size is part of the network.
    Weight,
    Data,
}

pub(super) fn natures(graph: &Graph) -> Vec<Nature> {
    // The dynamo exporter lists the module's own tensors, as `target='blocks.0.pos_embed'`.
    let signature = graph.metadata.iter().find(|(key, _)| key.ends_with("graph_signature"));
    let listed: Option<FxHashSet<&str>> = signature.map(|(_, text)| text.split('\'').skip(1).step_by(2).collect());
    let is_folded = |name: &str| listed.as_ref().map_or_else(|| is_named_after_a_node(name), |own| !own.contains(name));
    let own = |value: &Value| match &value.source {
        Source::Initializer(stored) if !stored.shape.is_empty() && !is_folded(&value.name) => Nature::Weight,
        Source::Initializer(_) | Source::Constant(_) => Nature::Folded,
        Source::Input { .. } | Source::Node(_) => Nature::Data,
    };
    let mut natures: Vec<Nature> = graph.values.iter().map(own).collect();
    for node in &graph.nodes {
        let inputs = node.inputs.iter().flatten().filter(|_| node.op != "Shape");
        let nature = inputs.map(|input| natures[input]).max().unwrap_or(Nature::Folded);
        for output in node.outputs.iter().flatten() {
            natures[output] = nature;
        }
    }
    natures
}

/// Weights are named by their path, `blocks.0.pos_embed`. Folded results keep their node's name:
/// `/head/Concat_output_0` from the TorchScript exporter, `unsqueeze_3` or `cat` from dynamo.
fn is_named_after_a_node(name: &str) -> bool {
    const MAKERS: [&str; 24] = [
        "val",
        "cat",
        "stack",
        "unsqueeze",
        "transpose",
        "permute",
        "view",
        "expand",
        "repeat",
        "clone",
        "full",
        "zeros",
        "ones",
        "zeros_like",
        "ones_like",
        "arange",
        "linspace",
        "masked_fill",
        "where",
        "add",
        "sub",
        "mul",
        "div",
        "_to_copy",
    ];
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_');
    name.starts_with('/') || MAKERS.contains(&stem)
}

/// An `Expand` or a `Tile` whose target was another tensor's shape.
pub(super) fn expand(study: &Study, node: &Node) -> Option<Adapter> {
    let (data, target, output) = (node.input(0)?, node.input(1)?, node.output(0)?);
    let (from, to) = (study.shape(data), study.shape(output));
    let given = study.exported.elements(target)?.len();
    let length = |axis: usize| {
        let is_written = (axis + given).checked_sub(to.len()).is_none_or(|index| study.is_written(target, index));
        let own = (axis + from.len()).checked_sub(to.len());
        match own.filter(|&own| from[own] > 1 || study.varies(data, own)) {
            _ if !is_written => None,
            Some(own) if from[own] > 0 => Some(Length { times: to[axis] / from[own], ..Length::of(data, own) }),
            _ => {
                let namesake = study.namesake(output, axis).filter(|_| axis == 0 || (axis > 1 && to[axis] > 1));
                Some(study.partner(output, axis).or(namesake).unwrap_or(Length::fixed(to[axis])))
            }
        }
    };
    // Small results may be parts of a shape, and must keep their elements.
    let is_number = study.exported.elements(output).is_some() && study.natures[data] == Nature::Folded;
    (!is_number).then(|| Adapter::one((0..to.len()).map(length).collect()))
}

/// A `zeros_like`: a blank tensor with the batch and the size of earlier ones.
pub(super) fn blank(study: &Study, node: &Node) -> Option<Adapter> {
    let output = node.output(0).filter(|&output| study.shape(output).len() > 2)?;
    let shape = study.shape(output);
    if !(0..shape.len()).all(|axis| node.input(0).is_some_and(|target| study.is_written(target, axis))) {
        return None;
    }
    let pattern: Pattern = (0..shape.len()).map(|axis| study.namesake(output, axis)).collect();
    pattern[2..].iter().all(Option::is_some).then(|| Adapter::one(pattern))
}

/// For a node that fails in a probe: stretches its constant operands along with its data.
pub(super) fn stretch<'g>(study: &mut Study<'g>, node: &'g Node) -> Option<Adapter> {
    let along = concat_axis(study, node);
    if along.is_none() && !matches!(node.op.as_str(), "Add" | "Sub" | "Mul" | "Div" | "Sum" | "Min" | "Max" | "Where") {
        return None;
    }
    let nature = |value: ValueId| study.natures[value];
    let operands = || node.inputs.iter().flatten().copied();
    let guide =
        operands().filter(|&operand| nature(operand) == Nature::Data).max_by_key(|&data| study.shape(data).len())?;
    let guide_shape = study.shape(guide);
    let mut follows_size = false;
    let mut stretch = |operand: ValueId| {
        let (shape, is_weight) = (study.shape(operand), nature(operand) == Nature::Weight);
        let mut length = |axis: usize| {
            let other = (axis + guide_shape.len()).checked_sub(shape.len()).filter(|&other| Some(other) != along)?;
            let broadcasts = shape[axis] == 1 && along.is_none();
            // A class token is repeated for each sample. A position embedding fixes the size.
            let by_batch = study.follows_batch(guide, other);
            let follows = shape[axis] == guide_shape[other] && study.is_baked(guide, other) && (by_batch || !is_weight);
            follows_size |= follows && !broadcasts && !by_batch;
            (follows && !broadcasts).then(|| Length::of(guide, other))
        };
        let pattern: Pattern = (0..shape.len()).map(&mut length).collect();
        pattern.iter().any(Option::is_some).then_some(Stretch { operand, pattern, is_weight })
    };
    let stretches: Vec<Stretch> =
        operands().filter(|&operand| nature(operand) != Nature::Data).filter_map(&mut stretch).collect();
    if follows_size {
        study.guess("A stored grid, mask or list of anchors was taken to be rebuilt for each size", node);
    }
    (!stretches.is_empty()).then_some(Adapter::Operands(stretches))
}
