//! The changes that can make a run fit: what each does to the run, and the code that applies it.

use crate::cards::Architecture;
use crate::error::Result;
use crate::model::Step;
use crate::plan::batch::Batches;
use crate::plan::outcome::Planner;
use crate::plan::search::{Family, accepted};
use crate::run::{Framework, Mode, Optimizer, Precision, Run};
use crate::units::spell;

/// The first cards with bfloat16 kernels.
const AMPERE: Architecture = Architecture(80);

/// A smaller size is a round one where the axes are long enough to spare it.
const ROUND_MULTIPLE: u64 = 16;

/// A size below this share of the given length is another task, not a remedy.
const SMALLEST_SIZE: f64 = 0.125;

/// One kind of change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lever {
    ExpandableSegments,
    NoMemoryGrowth,
    StreamData,
    FusedOptimizer,
    ValidationBatch,
    MixedPrecision,
    Batch,
    Checkpointing,
    LighterOptimizer,
    Size,
}

/// A lever, pulled.
#[derive(Clone, Debug)]
pub(super) struct Change {
    pub lever: Lever,
    pub run: Run,
    pub words: String,
    pub code: String,
}

impl Lever {
    /// From the one that disturbs the training least to the one that disturbs it most.
    pub const ALL: [Self; 10] = [
        Self::ExpandableSegments,
        Self::NoMemoryGrowth,
        Self::StreamData,
        Self::FusedOptimizer,
        Self::ValidationBatch,
        Self::MixedPrecision,
        Self::Batch,
        Self::Checkpointing,
        Self::LighterOptimizer,
        Self::Size,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ExpandableSegments => "expandable-segments",
            Self::NoMemoryGrowth => "no-memory-growth",
            Self::StreamData => "stream-data",
            Self::FusedOptimizer => "fused-optimizer",
            Self::ValidationBatch => "smaller-validation-batch",
            Self::MixedPrecision => "mixed-precision",
            Self::Batch => "smaller-batch",
            Self::Checkpointing => "checkpointing",
            Self::LighterOptimizer => "lighter-optimizer",
            Self::Size => "smaller-size",
        }
    }

    /// Whether it is pulled only as far as the run needs.
    pub fn is_graded(self) -> bool {
        matches!(self, Self::ValidationBatch | Self::Batch | Self::Checkpointing | Self::LighterOptimizer | Self::Size)
    }

    /// Whether it changes where tensors go, and not which there are.
    pub fn is_placement(self) -> bool {
        matches!(self, Self::ExpandableSegments | Self::NoMemoryGrowth)
    }
}

/// Pulls levers for a run that does not fit, and for variants of it.
pub(super) struct Puller<'a> {
    pub planner: &'a Planner<'a>,
    /// The step of the run that does not fit.
    pub step: &'a Step,
}

/// A changed run, the change in words, and the code for it.
type Pulled = Option<(Run, String, String)>;

impl Puller<'_> {
    /// Pulls a lever as little as makes `run` fit, or else all the way. `None` if it does not apply.
    pub fn pull(&self, lever: Lever, run: &Run) -> Option<Change> {
        let pulled = match lever {
            Lever::ValidationBatch => self.validation_batch(run),
            Lever::Batch => self.batch(run),
            Lever::Checkpointing => self.checkpointing(run),
            Lever::LighterOptimizer => self.optimizer(run),
            Lever::Size => self.size(run),
            _ => Ok(self.switch(lever, run.clone())),
        };
        // An error says that the framework lacks the option, or that the network refuses the change.
        pulled.ok().flatten().map(|(run, words, code)| Change { lever, run, words, code })
    }

    fn is_pytorch(&self) -> bool {
        self.step.framework == Framework::Pytorch
    }

    fn code<T>(&self, pytorch: T, keras: T) -> T {
        if self.is_pytorch() { pytorch } else { keras }
    }

    fn switch(&self, lever: Lever, mut run: Run) -> Pulled {
        let training = run.mode == Mode::Train;
        let (words, code) = match lever {
            Lever::ExpandableSegments if self.is_pytorch() && !run.expandable_segments => {
                run.expandable_segments = true;
                ("expandable segments", r#"os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True""#.into())
            }
            Lever::NoMemoryGrowth if run.memory_growth => {
                run.memory_growth = false;
                ("no memory growth", "tf.config.experimental.set_memory_growth(gpu, False)".into())
            }
            Lever::StreamData if !run.fit_array.is_empty() => {
                run.fit_array.clear();
                let code =
                    r#"with tf.device("CPU"): data = tf.data.Dataset.from_tensor_slices((x, y)).batch(batch_size)"#;
                ("the data set kept on the host", code.into())
            }
            Lever::FusedOptimizer if training && !run.fused_optimizer => {
                run.fused_optimizer = true;
                ("a fused optimizer", self.optimizer_code(&run)?)
            }
            Lever::MixedPrecision if run.precision == Precision::Fp32 => {
                let code;
                (run.precision, code) = self.lower_precision(training);
                let words = if training { "mixed precision" } else { "half precision" };
                return Some((run.clone(), format!("{words} ({})", run.precision), code.to_owned()));
            }
            _ => return None,
        };
        Some((run, words.to_owned(), code))
    }

    fn lower_precision(&self, training: bool) -> (Precision, &'static str) {
        match (self.is_pytorch(), training) {
            (false, _) => (Precision::AmpFp16, r#"keras.mixed_precision.set_global_policy("mixed_float16")"#),
            (true, false) => (Precision::Fp16, "outputs = model.half()(inputs.half())"),
            (true, true) if self.planner.budget.architecture >= AMPERE => {
                (Precision::AmpBf16, r#"with torch.autocast("cuda", torch.bfloat16): loss = criterion(model(x), y)"#)
            }
            (true, true) => (
                Precision::AmpFp16,
                r#"with torch.autocast("cuda", torch.float16): loss = criterion(model(x), y)  # and a GradScaler"#,
            ),
        }
    }

    /// The line that makes the run's optimizer; `None` for those that have no fused form.
    fn optimizer_code(&self, run: &Run) -> Option<String> {
        let (class, settings) = match run.optimizer {
            Optimizer::Sgd => ("SGD", ""),
            Optimizer::SgdMomentum => ("SGD", ", momentum=0.9"),
            Optimizer::SgdNesterov => ("SGD", ", momentum=0.9, nesterov=True"),
            Optimizer::Adam => ("Adam", ""),
            Optimizer::Amsgrad => ("Adam", ", amsgrad=True"),
            Optimizer::Adamw if self.is_pytorch() => ("AdamW", ""),
            _ => return None,
        };
        let (fused, legacy) = if run.fused_optimizer { (", fused=True", "legacy.") } else { ("", "") };
        Some(self.code(
            format!("torch.optim.{class}(model.parameters(), lr{settings}{fused})"),
            format!("keras.optimizers.{legacy}{class}(lr{settings})"),
        ))
    }

    fn optimizer(&self, run: &Run) -> Result<Pulled> {
        if run.mode != Mode::Train || run.optimizer == Optimizer::Sgd {
            return Ok(None);
        }
        let with = |optimizer| Run { optimizer, ..run.clone() };
        let keeps_momentum =
            run.optimizer != Optimizer::SgdMomentum && self.planner.passes(&with(Optimizer::SgdMomentum))?;
        let (run, words) = match keeps_momentum {
            true => (with(Optimizer::SgdMomentum), "SGD with momentum"),
            false => (with(Optimizer::Sgd), "plain SGD"),
        };
        Ok(self.optimizer_code(&run).map(|code| (run, words.to_owned(), code)))
    }

    fn validation_batch(&self, run: &Run) -> Result<Pulled> {
        let given = run.val_batch.or(run.val_size.as_ref().map(|_| self.step.shapes.batch)).unwrap_or(1);
        let at = |batch| Run { val_batch: Some(batch), ..run.clone() };
        if given == 1 {
            return Ok(None);
        }
        let mut batch = if self.planner.passes(&at(1))? { given / 2 } else { 1 };
        while batch > 1 && !self.planner.passes(&at(batch))? {
            batch /= 2;
        }
        let code = self.code(
            format!("DataLoader(validation_set, batch_size={batch})"),
            format!("model.fit(..., validation_batch_size={batch})"),
        );
        Ok(Some((at(batch), format!("validation batch {batch}"), code)))
    }

    fn batch(&self, run: &Run) -> Result<Pulled> {
        let given = self.step.shapes.batch;
        if given == 1 {
            return Ok(None);
        }
        let batches = Batches(run.clone());
        let largest = self.planner.largest(&batches, given, given - 1)?;
        let target = given.saturating_mul(run.accumulate.unwrap_or(1));
        let summed = largest.and_then(|largest| self.planner.accumulation(run, largest, target).ok().flatten());
        let Some(summed) = summed else {
            let takes_one = largest.is_some() || accepted(self.planner.step(&batches.run(1)))?.is_some();
            let batch = largest.unwrap_or(if takes_one { 1 } else { 2 });
            let code = self
                .code(format!("DataLoader(data, batch_size={batch})"), format!("model.fit(..., batch_size={batch})"));
            return Ok((batch < given).then(|| (batches.run(batch), format!("batch {batch}"), code)));
        };
        let (batch, steps) = (summed.batch, summed.steps);
        let code = self.code(
            format!(
                "(loss / {steps}).backward()  # at batch_size={batch}; step() and zero_grad() every {steps} batches"
            ),
            format!(
                "model.compile(Optimizer(lr, gradient_accumulation_steps={steps}))  # Keras 3; fit(batch_size={batch})"
            ),
        );
        let run = Run { accumulate: Some(steps), ..batches.run(batch) };
        Ok(Some((run, format!("batch {batch}, accumulated {steps} times"), code)))
    }

    fn checkpointing(&self, run: &Run) -> Result<Pulled> {
        let plan = if run.mode == Mode::Train { self.planner.checkpoint_plan(run)? } else { None };
        let Some(plan) = plan.filter(|plan| plan.blocks != run.checkpoint) else { return Ok(None) };
        let count =
            if plan.blocks.len() == 1 { "1 checkpoint".into() } else { format!("{} checkpoints", plan.blocks.len()) };
        let words = format!("{count}, redoing {:.0}% of the forward pass", (plan.recomputed * 100.0).max(1.0));
        // A JSON list of strings is also a Python one.
        let names = serde_json::Value::from(plan.blocks.clone());
        let code = match (self.is_pytorch(), plan.blocks.iter().any(|block| block.contains(".."))) {
            (true, false) => format!(
                "for m in map(model.get_submodule, {names}): m.forward = partial(checkpoint, m.forward, use_reentrant=False)"
            ),
            (true, true) => {
                "x = checkpoint(part, x, use_reentrant=False)  # in forward(), for each first..last".to_owned()
            }
            (false, _) => "x = tf.recompute_grad(part)(x)  # for each first..last".to_owned(),
        };
        Ok(Some((Run { checkpoint: plan.blocks, ..run.clone() }, words, code)))
    }

    fn size(&self, run: &Run) -> Result<Pulled> {
        let shortest = self.step.shapes.size.iter().copied().min().unwrap_or(0);
        let round = (shortest >= 4 * ROUND_MULTIPLE).then(|| self.planner.sizes(run, &[], ROUND_MULTIPLE).ok());
        let sizes = round.flatten().map_or_else(|| self.planner.sizes(run, &[], 1), Ok)?;
        let (least, most) = (sizes.number_at(SMALLEST_SIZE).max(1), sizes.number_at(1.0 - 1e-9));
        if sizes.is_fixed() || most < least {
            return Ok(None);
        }
        let number = self.planner.largest(&sizes, most, most)?.unwrap_or(least).max(least);
        let size = sizes.size(number);
        let listed = size.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
        let code = match (self.is_pytorch(), size.len()) {
            (true, _) => format!("x = F.interpolate(x, [{listed}])  # or crop, before x.cuda()"),
            (false, 2) => format!("x = tf.image.resize(x, [{listed}])  # or crop, in the input pipeline"),
            (false, _) => format!("keras.Input([{listed}, channels])  # and crop the data to match"),
        };
        Ok(Some((sizes.run(number), format!("size {}", spell(&size)), code)))
    }
}
