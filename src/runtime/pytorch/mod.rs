//! A run as PyTorch makes it: the usual training loop over a small model of the framework.

mod autograd;
mod forward;
mod loss;
mod ops;
mod optimizer;
mod program;
mod repeat;
mod tensor;
mod torch;
mod training;
mod weights;

use super::{Job, Traced};
use crate::error::Result;
use crate::run::{Activations, Mode};
use crate::trace::Phase;
use crate::units::Bytes;
use training::Session;

/// Without gradients the peak depends on how long the model's own variables live, which no export
/// records. With the base margin, this covers the largest measured underestimate (docs/accuracy.md).
const UNSEEN_NAMES_DOUBT: f64 = 0.2;

pub(super) fn trace(job: &Job<'_>) -> Result<Traced> {
    let mut session = Session::start(job)?;
    session.run();
    // Taken while the model is still alive, so that what lasts is never freed.
    let trace = session.torch.writer.take().finish()?;
    let mut traced = Traced { trace, ..Traced::default() };
    let spared = session.module.spared_by_in_place;
    if spared > 0 && job.run.activations == Activations::Auto {
        traced.doubt = spared as f64 / traced.trace.fullest().0 as f64;
        traced.assumptions.push(format!(
            "LeakyReLU runs with inplace=True; without it the step keeps {} more (say which with --activations)",
            Bytes(spared)
        ));
    }
    let peaks_in_validation = || traced.trace.activity_at(traced.trace.fullest().1).phase == Phase::Validation;
    if job.run.mode == Mode::Infer || (job.validation.is_some() && peaks_in_validation()) {
        traced.doubt += UNSEEN_NAMES_DOUBT;
        traced.assumptions.push("under no_grad, the model's code lets go of its tensors as most code does".to_owned());
    }
    if job.run.ddp {
        traced.assumptions.push(
            "NCCL's buffers lie outside the allocator and are not counted (allow for them with --other-processes)"
                .to_owned(),
        );
    }
    let reason = || "its inputs do not have the form that PyTorch's operation takes".to_owned();
    traced.unknown = session.module.unknown.iter().map(|&layer| (layer, reason())).collect();
    Ok(traced)
}
