//! What a simulated PyTorch step takes for granted about the model's code.

use crate::guess::{Cost, Guess};
use crate::run::{Activations, Mode};
use crate::runtime::contract::Job;
use crate::trace::{Phase, Trace};
use crate::units::Bytes;

/// Without gradients the peak depends on how long the model's own variables live, which no export
/// records. This share is measured in docs/accuracy.md.
const UNSEEN_VARIABLES_MARGIN: f64 = 0.2;

/// `spared` is what the step would keep in addition if LeakyReLU did not work in place.
pub(super) fn of(job: &Job<'_>, trace: &Trace, spared: u64) -> Vec<Guess> {
    let mut guesses = Vec::new();
    if spared > 0 && job.run.activations == Activations::Auto {
        let share = spared as f64 / trace.fullest().map_or(1, |level| level.total) as f64;
        let text = format!(
            "LeakyReLU runs with inplace=True; without it the step keeps {} more (say which with --activations)",
            Bytes(spared)
        );
        guesses.push(Guess::new("in-place-activations", text).settled_by("--activations").costing(Cost::Margin(share)));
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
