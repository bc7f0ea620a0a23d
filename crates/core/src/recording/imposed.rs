//! The changes that a run's options make to a program that is recorded.

use serde::Serialize;

use crate::run::Run;

/// It serializes to the recorder's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Imposed {
    pub batch: Option<u64>,
    val_batch: Option<u64>,
    precision: Option<String>,
    checkpoint: Vec<String>,
    channels_last: bool,
    val_no_grad: bool,
    /// How many batches are summed makes no difference to memory.
    accumulates: bool,
    fused_optimizer: bool,
    compiles: bool,
    ddp: bool,
}

impl Imposed {
    /// A command that has a place for the batch gets it there.
    pub fn by(run: &Run, has_place_for_batch: bool) -> Self {
        Self {
            batch: run.batch.filter(|_| !has_place_for_batch),
            val_batch: run.val_batch,
            precision: run.is_given("precision").then(|| run.precision.to_string()),
            checkpoint: run.checkpoint.clone(),
            channels_last: run.channels_last,
            val_no_grad: run.val_no_grad,
            accumulates: run.accumulate.is_some_and(|steps| steps > 1),
            fused_optimizer: run.fused_optimizer,
            compiles: run.torch_compile,
            ddp: run.ddp,
        }
    }

    /// ` with amp-fp16 and checkpoints`, or nothing. It leaves out the batch.
    pub fn in_words(&self) -> String {
        let switches = [
            (!self.checkpoint.is_empty(), "checkpoints"),
            (self.channels_last, "channels last"),
            (self.val_no_grad, "validation under no_grad"),
            (self.accumulates, "accumulation"),
            (self.fused_optimizer, "a fused optimizer"),
            (self.compiles, "torch.compile"),
            (self.ddp, "DistributedDataParallel"),
        ];
        let switches = switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, words)| words.to_owned());
        let val_batch = self.val_batch.map(|batch| format!("validation batch {batch}"));
        let words: Vec<_> = self.precision.clone().into_iter().chain(val_batch).chain(switches).collect();
        if words.is_empty() { String::new() } else { format!(" with {}", words.join(" and ")) }
    }
}
