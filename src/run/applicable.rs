//! Which options mean something for a framework and a mode.

use super::{Activations, Framework, Mode, Run};
use crate::error::{Error, Result};

impl Run {
    /// Refuses an option that would change nothing, so that nobody believes it was counted.
    /// The optimizer and the loss are let through in inference, where shared defaults often set them.
    pub(crate) fn refuse_unused(&self, framework: Framework) -> Result<()> {
        let pytorch = [
            ("--channels-last", self.channels_last),
            ("--weight-decay", self.weight_decay),
            ("--ddp", self.ddp),
            ("--expandable-segments", self.expandable_segments),
            ("--activations", self.activations != Activations::Auto),
        ];
        let tensorflow = [
            ("--keras", self.keras.is_some()),
            ("--no-xla", self.no_xla),
            ("--memory-growth", self.memory_growth),
            ("--fit-array", !self.fit_array.is_empty()),
        ];
        let training = [
            ("--freeze", !self.freeze.is_empty()),
            ("--accumulate", self.accumulate.is_some()),
            ("--checkpoint", !self.checkpoint.is_empty()),
            ("--ema", self.ema),
            ("--ddp", self.ddp),
            ("--val-batch", self.val_batch.is_some()),
            ("--val-size", self.val_size.is_some()),
        ];
        let first_given =
            |options: &[(&'static str, bool)]| options.iter().find(|(_, given)| *given).map(|(flag, _)| *flag);
        let foreign = if framework == Framework::Pytorch { first_given(&tensorflow) } else { first_given(&pytorch) };
        if let Some(flag) = foreign {
            return Err(Error::option(format!("{flag} does not apply to a {framework} run"))
                .with_hint("leave it out, or set --framework if the file's producer is misleading"));
        }
        match first_given(&training).filter(|_| self.mode == Mode::Infer) {
            Some(flag) => {
                Err(Error::option(format!("{flag} does not apply to --mode infer")).with_hint("leave one of them out"))
            }
            None => Ok(()),
        }
    }

    /// Whether the user says that the model has no Dropout beyond what its file shows.
    pub(crate) fn denies_dropout(&self) -> bool {
        self.dropout == ["none"]
    }

    /// The run that gives the validation pass its shapes, if there is such a pass.
    pub(crate) fn validation(&self) -> Option<Self> {
        (self.val_batch.is_some() || self.val_size.is_some()).then(|| {
            let mut run = Self {
                batch: self.val_batch.or(self.batch),
                size: self.val_size.clone().or(self.size.clone()),
                ..self.clone()
            };
            for shape in run.input.iter_mut().map(|input| &mut input.shape) {
                for (axis, batch) in shape.iter_mut().zip(self.val_batch) {
                    *axis = batch;
                }
            }
            run
        })
    }
}
