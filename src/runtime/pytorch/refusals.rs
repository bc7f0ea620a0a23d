//! The runs that PyTorch itself stops with an error, however much memory there is.

use crate::error::{Error, Result};
use crate::network::{Layer, Op};
use crate::run::Mode;
use crate::runtime::contract::Job;
use crate::units::{element_count, spell};

/// `_verify_batch_size` in torch/nn/functional.py. Statistics need more than one value.
pub(super) fn check(job: &Job<'_>) -> Result<()> {
    let network = job.network;
    let input = |layer: &Layer| network.tensor(*layer.inputs.first()?).shape_in(job.shapes);
    let has_one_value = |layer: &&Layer| {
        job.run.mode == Mode::Train
            && layer.op == Op::BatchNorm
            && input(layer).is_some_and(|shape| shape.len() > 1 && element_count(shape) == Some(shape[1]))
            // A norm that is only assumed must not rule out a run.
            && !network.assumed_norms.contains(&layer.node)
    };
    for layer in network.layers.iter().filter(has_one_value) {
        // Code that freezes a norm often puts it in eval mode too, where it takes no statistics.
        let frozen = network.frozen(&job.run.freeze)?;
        if layer.inputs.get(1).is_some_and(|scale| frozen[scale]) {
            continue;
        }
        let shape = spell(input(layer).unwrap_or_default());
        return Err(Error::shape(format!(
            "layer '{}': PyTorch cannot train BatchNorm on one value for each channel, and its input is {shape}",
            layer.name
        ))
        .with_hint("use --batch 2 or more; if the layer is kept in eval mode, name it in --freeze"));
    }
    Ok(())
}
