//! The changes to a run that can make it fit.

use super::{ConvWorkspace, InputShape, Mode, Optimizer, Precision, Run, Size};

/// Something about a run that a search or a remedy varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    ExpandableSegments,
    MemoryGrowth,
    Session(SessionOption),
    FitArrays,
    FusedOptimizer,
    ValidationGraph,
    ValidationBatch,
    Precision,
    Compilation,
    Batch,
    Accumulation,
    Checkpoints,
    Cards,
    Optimizer,
    Size,
}

/// An option of an ONNX Runtime session that saves memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionOption {
    NoMemoryPattern,
    ExactArena,
    WeightsOutsideArena,
    NoWorkspace,
}

impl SessionOption {
    fn set(self, run: &mut Run) {
        match self {
            Self::NoMemoryPattern => run.no_memory_pattern = true,
            Self::ExactArena => run.exact_arena = true,
            Self::WeightsOutsideArena => run.weights_outside_arena = true,
            Self::NoWorkspace => run.conv_workspace = ConvWorkspace::None,
        }
    }

    pub fn is_set(self, run: &Run) -> bool {
        let mut with_it = run.clone();
        self.set(&mut with_it);
        with_it == *run
    }

    /// Its stable name in JSON, and the same in words.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::NoMemoryPattern => ("no-memory-pattern", "no memory pattern"),
            Self::ExactArena => ("exact-arena", "an arena that grows by what is asked"),
            Self::WeightsOutsideArena => ("weights-outside-arena", "the weights outside the arena"),
            Self::NoWorkspace => ("no-conv-workspace", "slower convolutions with no workspace"),
        }
    }
}

impl Setting {
    /// Whether a remedy changes it only as far as the run needs.
    pub fn is_graded(self) -> bool {
        matches!(self, Self::ValidationBatch | Self::Batch | Self::Checkpoints | Self::Optimizer | Self::Size)
    }

    /// Whether it decides where tensors go, and not which there are.
    pub fn is_placement(self) -> bool {
        matches!(self, Self::ExpandableSegments | Self::MemoryGrowth | Self::Session(_))
    }
}

/// A new value for one setting.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    ExpandableSegments,
    NoMemoryGrowth,
    Session(SessionOption),
    StreamData,
    FusedOptimizer,
    ValidationWithoutGraph,
    ValidationBatch(u64),
    Precision(Precision),
    Compile,
    Batch(u64),
    /// A smaller batch, whose gradients are summed over `steps` to keep the update as it was.
    AccumulatedBatch {
        batch: u64,
        steps: u64,
    },
    /// `recomputed` is the share of the forward pass that runs twice.
    Checkpoints {
        blocks: Vec<String>,
        recomputed: f64,
    },
    /// The same update, shared out among `cards` that each take `batch`.
    MoreCards {
        cards: u64,
        batch: u64,
    },
    Optimizer(Optimizer),
    /// The shapes that `--input` and `--label-size` gave follow the size.
    Size {
        size: Size,
        input: Vec<InputShape>,
        label_size: Option<Size>,
    },
}

impl Change {
    pub fn apply(&self, run: &mut Run) {
        match self {
            Self::ExpandableSegments => run.expandable_segments = true,
            Self::NoMemoryGrowth => run.memory_growth = false,
            Self::Session(option) => option.set(run),
            // A script's own arrays are not in the run, and an empty one overrules them.
            Self::StreamData if run.fit_array.is_empty() => run.fit_array.push(crate::units::Bytes(0)),
            Self::StreamData => run.fit_array.clear(),
            Self::FusedOptimizer => run.fused_optimizer = true,
            Self::ValidationWithoutGraph => run.val_no_grad = true,
            Self::ValidationBatch(batch) => run.val_batch = Some(*batch),
            Self::Precision(precision) => run.precision = *precision,
            Self::Compile => run.torch_compile = true,
            Self::Batch(batch) => run.batch = Some(*batch),
            Self::AccumulatedBatch { batch, steps } => (run.batch, run.accumulate) = (Some(*batch), Some(*steps)),
            Self::Checkpoints { blocks, .. } => run.checkpoint.clone_from(blocks),
            Self::MoreCards { batch, .. } => (run.batch, run.ddp) = (Some(*batch), true),
            Self::Optimizer(optimizer) => run.optimizer = *optimizer,
            Self::Size { size, input, label_size } => {
                (run.size, run.input, run.label_size) = (Some(size.clone()), input.clone(), label_size.clone());
            }
        }
    }

    /// Its stable name in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ExpandableSegments => "expandable-segments",
            Self::NoMemoryGrowth => "no-memory-growth",
            Self::Session(option) => option.names().0,
            Self::StreamData => "stream-data",
            Self::FusedOptimizer => "fused-optimizer",
            Self::ValidationWithoutGraph => "validation-without-graph",
            Self::ValidationBatch(_) => "smaller-validation-batch",
            Self::Precision(_) => "mixed-precision",
            Self::Batch(_) | Self::AccumulatedBatch { .. } => "smaller-batch",
            Self::Compile => "compile",
            Self::Checkpoints { .. } => "checkpointing",
            Self::MoreCards { .. } => "more-cards",
            Self::Optimizer(_) => "lighter-optimizer",
            Self::Size { .. } => "smaller-size",
        }
    }

    /// What it costs in results or in speed. `None` if it costs nothing worth a word.
    pub fn cost(&self) -> Option<&'static str> {
        match self {
            Self::Precision(_) => Some("results differ by rounding"),
            Self::Compile => Some("the first steps wait for the compiler"),
            Self::ValidationBatch(_) => Some("validation is a little slower"),
            Self::Batch(_) => Some("it is slower, and in training each update sees fewer samples"),
            Self::AccumulatedBatch { .. } => Some("it is a little slower, and batch norm sees fewer samples"),
            Self::Checkpoints { .. } => Some("each step is slower, by up to a third"),
            Self::MoreCards { .. } => Some("batch norm sees fewer samples, unless it is synchronised"),
            Self::Optimizer(_) => Some("the training converges differently"),
            Self::Size { .. } => Some("the network sees less detail or less context"),
            _ => None,
        }
    }

    pub fn in_words(&self, mode: Mode) -> String {
        match self {
            Self::ExpandableSegments => "expandable segments".to_owned(),
            Self::NoMemoryGrowth => "no memory growth".to_owned(),
            Self::Session(option) => option.names().1.to_owned(),
            Self::StreamData => "the data set kept on the host".to_owned(),
            Self::FusedOptimizer => "a fused optimizer".to_owned(),
            Self::ValidationWithoutGraph => "validation under no_grad".to_owned(),
            Self::ValidationBatch(batch) => format!("validation batch {batch}"),
            Self::Precision(precision) if mode == Mode::Train => format!("mixed precision ({precision})"),
            Self::Precision(precision) => format!("half precision ({precision})"),
            Self::Compile => "torch.compile".to_owned(),
            Self::Batch(batch) => format!("batch {batch}"),
            Self::AccumulatedBatch { batch, steps } => format!("batch {batch}, accumulated {steps} times"),
            Self::Checkpoints { blocks, recomputed } => {
                let (count, percent) = (blocks.len(), (recomputed * 100.0).max(1.0));
                let plural = if count == 1 { "" } else { "s" };
                format!("{count} checkpoint{plural}, redoing {percent:.0}% of the forward pass")
            }
            Self::MoreCards { cards, batch } => format!("{cards} cards, with batch {batch} on each"),
            Self::Optimizer(Optimizer::Sgd) => "plain SGD".to_owned(),
            Self::Optimizer(Optimizer::SgdMomentum) => "SGD with momentum".to_owned(),
            Self::Optimizer(optimizer) => optimizer.to_string(),
            Self::Size { size, .. } => format!("size {size}"),
        }
    }
}
