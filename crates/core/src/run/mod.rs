//! The description of a run. Each option is declared here once, with where it applies. Flags, the gate's keys,
//! Python's keywords and the page's controls all come from it.

mod applicable;
mod change;
mod choices;
mod options;
mod values;

use clap::Args;

pub use change::{Change, SessionOption, Setting};
pub use choices::{
    Activations, ConvWorkspace, FoldedNorm, Framework, GraphOptimization, InputLayout, Keras, Lifetimes, Loss, Mode,
    Optimizer, Precision,
};
use options::{ANY, ONNX_RUNTIME_ONLY, PYTORCH_ONLY, TENSORFLOW_ONLY, declare_run};
pub use options::{RunOption, Scope};
pub use values::{InputShape, Share, Size, Version};

use crate::units::Bytes;

const DATA: &str = "Data";
const CARD: &str = "Card";
const TRAINING: &str = "Training";
const PYTORCH: &str = "PyTorch";
const TENSORFLOW: &str = "TensorFlow";
const ONNX_RUNTIME: &str = "ONNX Runtime";
const READING: &str = "Reading the file";

// Each line ends with where the option applies.
declare_run! {
    /// Samples per step on one GPU.
    #[arg(skip)]
    batch: Option<u64> => ANY.on_programs(),

    /// The spatial axes of the input.
    #[arg(skip)]
    size: Option<Size> => ANY.on_programs(),

    /// The whole shape of one input, such as mask=2x1x512x512. Repeatable
    #[arg(long, value_name = "NAME=SHAPE", help_heading = DATA)]
    input: Vec<InputShape> => ANY,

    /// The card, in any usual spelling; `vramplan gpus` lists them. Or `none` [default: this machine's]
    #[arg(long, value_name = "NAME", help_heading = CARD)]
    gpu: Option<String> => ANY.on_programs(),

    /// What the framework's allocator may use, such as 10GiB. Nothing more is deducted
    #[arg(long, value_name = "SIZE", value_parser = values::memory, help_heading = CARD)]
    memory: Option<Bytes> => ANY.on_programs(),

    /// What nvidia-smi or, on a Jetson, `free` shows as free. The context and the framework's reserve come off it
    #[arg(long, value_name = "SIZE", value_parser = values::memory, conflicts_with_all = ["memory", "other_processes"], help_heading = CARD)]
    free_memory: Option<Bytes> => ANY.on_programs(),

    /// The card runs under Windows or WSL, which keep more of it [default: as this machine's card does]
    #[arg(long, help_heading = CARD)]
    windows: bool => ANY.on_programs(),

    /// Memory on the card that a desktop or other processes hold
    #[arg(long, value_name = "SIZE", value_parser = values::memory, conflicts_with = "memory", help_heading = CARD)]
    other_processes: Option<Bytes> => ANY.on_programs(),

    /// The share of memory to keep free, such as 5% [default: from the measured error]
    #[arg(long, value_name = "SHARE", help_heading = CARD)]
    margin: Option<Share> => ANY.on_programs(),

    /// Whether to count cuDNN's convolution workspaces. For ONNX Runtime, `staged` gives each a copy of all its tensors
    #[arg(long, value_enum, default_value_t, help_heading = CARD)]
    conv_workspace: ConvWorkspace => ANY.on_programs(),

    /// The framework that runs the network [default: from the file's producer]
    #[arg(long, value_enum, ignore_case = true, help_heading = TRAINING)]
    framework: Option<Framework> => ANY,

    /// Training or inference. ONNX Runtime only infers
    #[arg(default_value_ifs = [("framework", "onnxruntime", "infer"), ("framework", "ort", "infer")])]
    #[arg(long, value_enum, default_value_t, help_heading = TRAINING)]
    mode: Mode => ANY,

    /// amp-* is autocast or Keras's mixed policy; fp16 and bf16 convert the whole model
    #[arg(long, value_enum, ignore_case = true, default_value_t, help_heading = TRAINING)]
    precision: Precision => ANY.imposed(),

    /// The optimizer
    #[arg(long, value_enum, ignore_case = true, default_value_t, help_heading = TRAINING)]
    optimizer: Optimizer => ANY.unread_in_inference(),

    /// The optimizer updates in place: PyTorch's fused=True, or Keras's optimizers before 2.11
    #[arg(long, help_heading = TRAINING)]
    fused_optimizer: bool => ANY.idle_in_inference().imposed(),

    /// The loss, applied to every output [default: from the outputs]
    #[arg(long, value_enum, ignore_case = true, help_heading = TRAINING)]
    loss: Option<Loss> => ANY.unread_in_inference(),

    /// The most boxes in one training image, after any mosaic, for a detector's loss [default: stated in the report]
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = TRAINING)]
    objects: Option<u64> => PYTORCH_ONLY.idle_in_inference(),

    /// The size of per-pixel labels, if the loss resizes the output to them [default: the output's]
    #[arg(long, value_name = "SIZE", help_heading = TRAINING)]
    label_size: Option<Size> => PYTORCH_ONLY.idle_in_inference(),

    /// Layers whose weights are not trained: a name, or a pattern with *, such as 'encoder.*'. Repeatable
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', help_heading = TRAINING)]
    freeze: Vec<String> => ANY.refused_in_inference(),

    /// Batches whose gradients are summed before each update
    #[arg(long, value_name = "STEPS", value_parser = values::positive, help_heading = TRAINING)]
    accumulate: Option<u64> => ANY.refused_in_inference().imposed(),

    /// Blocks that are recomputed in the backward pass, such as 'layer1.*'. Repeatable
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', help_heading = TRAINING)]
    checkpoint: Vec<String> => ANY.refused_in_inference().imposed(),

    /// A moving average of the weights is kept on the card
    #[arg(long, help_heading = TRAINING)]
    ema: bool => ANY.refused_in_inference(),

    /// The batch of a validation pass between training steps [default with --val-size: --batch]
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = TRAINING)]
    val_batch: Option<u64> => ANY.refused_in_inference().imposed(),

    /// The size of a validation pass between training steps [default with --val-batch: --size]
    #[arg(long, value_name = "SIZE", help_heading = TRAINING)]
    val_size: Option<Size> => ANY.refused_in_inference(),

    /// A program's validation runs under torch.no_grad(), as a file's always does
    #[arg(long, help_heading = PYTORCH)]
    val_no_grad: bool => PYTORCH_ONLY.imposed(),

    /// PyTorch's release, from 1.6 on, such as 1.12 [default: the newest that is modelled]
    #[arg(long, value_name = "VERSION", help_heading = PYTORCH)]
    framework_version: Option<Version> => PYTORCH_ONLY,

    /// torch.backends.cudnn.benchmark is True
    #[arg(long, help_heading = PYTORCH)]
    cudnn_benchmark: bool => PYTORCH_ONLY,

    /// The model runs under torch.compile. A program is recorded so; a file keeps eager mode's figures, with a wider margin
    #[arg(long, visible_alias = "compile", help_heading = PYTORCH)]
    torch_compile: bool => PYTORCH_ONLY.imposed(),

    /// The model and its input use torch.channels_last
    #[arg(long, help_heading = PYTORCH)]
    channels_last: bool => PYTORCH_ONLY.imposed(),

    /// The optimizer has a weight_decay, which costs most of them a copy of the gradients
    #[arg(long, help_heading = PYTORCH)]
    weight_decay: bool => PYTORCH_ONLY.idle_in_inference(),

    /// The model is wrapped in DistributedDataParallel; figures are for each GPU
    #[arg(long, help_heading = PYTORCH)]
    ddp: bool => PYTORCH_ONLY.refused_in_inference().imposed(),

    /// The allocator runs with expandable_segments:True
    #[arg(long, help_heading = PYTORCH)]
    expandable_segments: bool => PYTORCH_ONLY.on_programs(),

    /// The Keras version [default: from the node names]
    #[arg(long, value_enum, help_heading = TENSORFLOW)]
    keras: Option<Keras> => TENSORFLOW_ONLY,

    /// Keras 3 runs operation by operation: jit_compile=False
    #[arg(long, help_heading = TENSORFLOW)]
    no_xla: bool => TENSORFLOW_ONLY,

    /// Each label is the number of a class, as for sparse_categorical_crossentropy
    #[arg(long, help_heading = TENSORFLOW)]
    sparse_labels: bool => TENSORFLOW_ONLY,

    /// The allocator grows on demand: set_memory_growth
    #[arg(long, help_heading = TENSORFLOW)]
    memory_growth: bool => TENSORFLOW_ONLY,

    /// The size of an array passed to fit(), which is copied whole to the card. Repeatable
    #[arg(long, value_name = "SIZE", value_parser = values::memory, help_heading = TENSORFLOW)]
    fit_array: Vec<Bytes> => TENSORFLOW_ONLY,

    /// The session's graph_optimization_level
    #[arg(long, value_enum, default_value_t, help_heading = ONNX_RUNTIME)]
    graph_optimization: GraphOptimization => ONNX_RUNTIME_ONLY,

    /// The session has enable_mem_pattern = False
    #[arg(long, help_heading = ONNX_RUNTIME)]
    no_memory_pattern: bool => ONNX_RUNTIME_ONLY,

    /// The arena grows by just what is asked for: kSameAsRequested
    #[arg(long, help_heading = ONNX_RUNTIME)]
    exact_arena: bool => ONNX_RUNTIME_ONLY,

    /// The weights bypass the arena: session.use_device_allocator_for_initializers
    #[arg(long, help_heading = ONNX_RUNTIME)]
    weights_outside_arena: bool => ONNX_RUNTIME_ONLY,

    /// Where the channel axis of the inputs is [default: from the first layers]
    #[arg(long, value_enum, help_heading = READING)]
    input_layout: Option<InputLayout> => ANY,

    /// Whether BatchNorm layers were folded into the convolutions
    #[arg(long, value_enum, default_value_t, help_heading = READING)]
    folded_norm: FoldedNorm => ANY,

    /// Layers that a Dropout follows, which an export in eval mode leaves out; or `none`. Repeatable
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', help_heading = READING)]
    dropout: Vec<String> => ANY.idle_in_inference(),

    /// Whether activations overwrite their input (inplace=True), which no export records
    #[arg(long, value_enum, default_value_t, help_heading = READING)]
    activations: Activations => PYTORCH_ONLY,

    /// How long the model's code keeps its tensors under no_grad, which no export records
    #[arg(long, value_enum, default_value_t, help_heading = READING)]
    lifetimes: Lifetimes => PYTORCH_ONLY,
}

/// [`Run`] as flags, with one batch and one size. A sweep takes lists of them instead.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct RunFlags {
    /// Samples per step on one GPU [default: the file's; 1 if it is dynamic]
    #[arg(long, value_name = "N", value_parser = values::positive, help_heading = DATA)]
    batch: Option<u64>,

    /// The spatial axes: 1024, 512x768 or 96x128x160 [default: the file's]
    #[arg(long, value_name = "SIZE", help_heading = DATA)]
    size: Option<Size>,

    #[command(flatten)]
    rest: Run,
}

impl Run {
    /// A copy of this run with some options changed, as in `run.with(|run| run.batch = Some(64))`.
    #[must_use]
    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut run = self.clone();
        change(&mut run);
        run
    }
}

impl From<RunFlags> for Run {
    fn from(flags: RunFlags) -> Self {
        Self { batch: flags.batch, size: flags.size, ..flags.rest }
    }
}
