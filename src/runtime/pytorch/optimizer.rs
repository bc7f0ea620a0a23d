//! The optimizers' state and temporaries (torch/optim). On CUDA they default to `foreach`, which holds
//! each temporary for all parameters at once.

use super::tensor::Tensor;
use super::torch::Torch;
use crate::error::{Error, Result};
use crate::kernels::layout::Layout;
use crate::run::{Optimizer, Run};
use crate::trace::Kind;
use crate::units::DType;

/// How many tensors of each parameter's size an optimizer holds.
struct Needs {
    state: &'static [&'static str],
    temporaries: usize,
    /// The temporaries with a `weight_decay`, which most add to a copy of the gradients.
    with_decay: usize,
    can_fuse: bool,
}

fn needs(optimizer: Optimizer) -> Needs {
    const MOMENTS: &[&str] = &["first moment", "second moment"];
    let (state, temporaries, with_decay, can_fuse): (&[&str], _, _, _) = match optimizer {
        Optimizer::Sgd => (&[], 0, 1, true),
        Optimizer::SgdMomentum | Optimizer::SgdNesterov => (&["momentum"], 0, 1, true),
        Optimizer::Adam | Optimizer::Adamw => (MOMENTS, 1, 1, true),
        Optimizer::Amsgrad => (&["first moment", "second moment", "largest second moment"], 1, 1, true),
        Optimizer::Adamax | Optimizer::Radam => (MOMENTS, 1, 1, false),
        Optimizer::Nadam => (MOMENTS, 1, 2, false),
        Optimizer::Rmsprop => (&["mean square"], 1, 2, false),
        Optimizer::RmspropMomentum => (&["mean square", "momentum"], 1, 2, false),
        Optimizer::Adagrad => (&["sum of squares"], 2, 2, true),
        Optimizer::Adadelta => (&["mean square", "mean square update"], 2, 3, false),
        // As timm.optim.Lion, since PyTorch has none.
        Optimizer::Lion => (&["momentum"], 1, 1, false),
    };
    Needs { state, temporaries, with_decay, can_fuse }
}

pub(super) struct Stepper {
    roles: &'static [&'static str],
    temporaries: usize,
    /// A fused optimizer with a step counter keeps one for each parameter on the card.
    counts_on_card: bool,
    state: Option<Vec<Tensor>>,
}

impl Stepper {
    pub fn new(torch: &Torch, run: &Run) -> Result<Self> {
        let Needs { state, temporaries, with_decay, can_fuse } = needs(run.optimizer);
        if run.fused_optimizer && !can_fuse {
            return Err(Error::option(format!("PyTorch has no fused {}", run.optimizer))
                .with_hint("leave out --fused-optimizer, or choose sgd, adam, adamw or adagrad"));
        }
        let temporaries = if run.weight_decay { with_decay } else { temporaries };
        let is_sgd = matches!(run.optimizer, Optimizer::Sgd | Optimizer::SgdMomentum | Optimizer::SgdNesterov);
        let mut stepper = Self {
            roles: state,
            temporaries: if run.fused_optimizer { 0 } else { temporaries },
            counts_on_card: run.fused_optimizer && !is_sgd,
            state: None,
        };
        // Adagrad makes its state in its constructor, and the others in their first step.
        if run.optimizer == Optimizer::Adagrad {
            stepper.state = Some(stepper.new_state(torch));
        }
        Ok(stepper)
    }

    pub fn step(&mut self, torch: &Torch) {
        if self.state.is_none() {
            self.state = Some(self.new_state(torch));
        }
        let mut temporaries = Vec::with_capacity(self.temporaries * torch.leaves.len());
        for leaf in (0..self.temporaries).flat_map(|_| &torch.leaves).filter(|leaf| leaf.grad.is_some()) {
            torch.work_on(leaf.layer, "optimizer.step");
            temporaries.push(torch.allocate(leaf.layout.clone(), leaf.dtype, Kind::Optimizer, "optimizer temporary"));
        }
        torch.work_on(None, "optimizer.step");
    }

    fn new_state(&self, torch: &Torch) -> Vec<Tensor> {
        let mut state = Vec::new();
        for leaf in &torch.leaves {
            torch.work_on(leaf.layer, "optimizer.step");
            if self.counts_on_card {
                state.push(torch.allocate(Layout::contiguous(&[]), DType::Float32, Kind::Optimizer, "step counter"));
            }
            state.extend(
                self.roles.iter().map(|role| torch.allocate(leaf.layout.clone(), leaf.dtype, Kind::Optimizer, role)),
            );
        }
        state
    }
}
