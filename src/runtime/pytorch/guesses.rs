//! What a simulated PyTorch step takes for granted about the model's code.

use crate::guess::{Cost, Guess, OtherReading};
use crate::run::{Activations, Mode};
use crate::runtime::contract::Job;
use crate::trace::{Phase, Trace};

/// Without gradients the peak depends on how long the model's own variables live, which no export
/// records. This share is measured in docs/accuracy.md.
const UNSEEN_VARIABLES_MARGIN: f64 = 0.2;

/// `saves_by_overwriting` says that an activation ran in place, and would otherwise have kept its input.
pub(super) fn of(job: &Job<'_>, trace: &Trace, saves_by_overwriting: bool) -> Vec<Guess> {
    let mut guesses = Vec::new();
    if saves_by_overwriting && job.run.activations == Activations::Auto {
        let text = "LeakyReLU runs with inplace=True, which no export records (--activations says which it is)";
        let cost = Cost::Replayed(OtherReading::ActivationsCopy);
        guesses.push(Guess::new("in-place-activations", text).settled_by("--activations").costing(cost));
    }
    let peaks_in_validation =
        || trace.fullest().is_some_and(|level| trace.activity_at(level.event).phase == Phase::Validation);
    if job.run.mode == Mode::Infer || (job.validation.is_some() && peaks_in_validation()) {
        let text = "under no_grad, the model's code lets go of its tensors as most code does";
        guesses.push(Guess::new("variable-lifetimes", text).costing(Cost::Margin(UNSEEN_VARIABLES_MARGIN)));
    }
    if job.run.ddp {
        let text =
            "NCCL's buffers lie outside the allocator and are not counted (allow for them with --other-processes)";
        guesses.push(Guess::new("nccl", text).settled_by("--other-processes"));
    }
    guesses
}
