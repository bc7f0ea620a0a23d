//! The choices that hold for a whole step, and what the report says about them.

use crate::cards::Architecture;
use crate::error::{Error, Result};
use crate::graph::{Graph, Source};
use crate::run::{ConvWorkspace, Keras, Mode, Precision};
use crate::runtime::Job;
use crate::units::DType;

/// With the base margin, these cover the most that XLA's own block has exceeded this one (`docs/tensorflow.md`).
const XLA_TRAINING_DOUBT: f64 = 0.25;
const XLA_INFERENCE_DOUBT: f64 = 0.4;

pub(super) struct Settings {
    pub keras: Keras,
    /// The version that the file's names show, if they are Keras's.
    exported_by: Option<Keras>,
    pub xla: bool,
    /// The type of activations.
    pub compute: DType,
    /// The type of variables.
    pub stored: DType,
    pub architecture: Architecture,
    pub workspaces: bool,
    /// Autotuning frees all that it takes before the operation runs, so it leaves a mark only on a pool that grows.
    pub autotunes: bool,
}

impl Settings {
    pub fn new(job: &Job<'_>) -> Result<Self> {
        let run = job.run;
        let exported_by = exporting_version(job.graph);
        let keras = run.keras.or(exported_by).unwrap_or(Keras::Three);
        let xla = keras == Keras::Three && !run.no_xla;
        if keras == Keras::Three && run.fused_optimizer && run.mode == Mode::Train && !xla {
            return Err(Error::option("--fused-optimizer: Keras 3 has no optimizers that update in place")
                .with_hint("leave it out, or add --keras 2 if the model is trained with Keras 2"));
        }
        let (compute, stored) = match run.precision {
            Precision::Fp32 => (DType::Float32, DType::Float32),
            Precision::AmpFp16 => (DType::Float16, DType::Float32),
            Precision::AmpBf16 => (DType::Bfloat16, DType::Float32),
            Precision::Fp16 => (DType::Float16, DType::Float16),
            Precision::Bf16 => (DType::Bfloat16, DType::Bfloat16),
        };
        let workspaces = run.conv_workspace == ConvWorkspace::Auto;
        let autotunes = workspaces && run.memory_growth;
        Ok(Self { keras, exported_by, xla, compute, stored, architecture: job.architecture, workspaces, autotunes })
    }

    /// Whether the file came from Keras, and not from another framework's version of the network.
    pub fn is_keras_file(&self) -> bool {
        self.exported_by.is_some()
    }

    /// Keras wraps the optimizer in a `LossScaleOptimizer` under `mixed_float16`, and only then.
    pub fn scales_loss(&self) -> bool {
        (self.compute, self.stored) == (DType::Float16, DType::Float32)
    }

    pub fn doubt(&self, mode: Mode) -> f64 {
        match (self.xla, mode) {
            (false, _) => 0.0,
            (true, Mode::Train) => XLA_TRAINING_DOUBT,
            (true, Mode::Infer) => XLA_INFERENCE_DOUBT,
        }
    }

    pub fn assumptions(&self, job: &Job<'_>) -> Vec<String> {
        let mut notes = Vec::new();
        if job.run.keras.is_none() {
            notes.push(match self.exported_by {
                Some(version) => format!("Keras {version}, from the names of the nodes (--keras)."),
                None => "Keras 3, as the names of the nodes show no version (--keras).".to_owned(),
            });
        }
        if self.xla {
            notes.push(
                "XLA compiles the step, as Keras 3 does on a GPU, and takes its intermediates as one block. \
                 What it fuses is an estimate, so the margin is wider (--no-xla for jit_compile=False)."
                    .to_owned(),
            );
        }
        if job.run.mode == Mode::Train {
            notes.push("Labels are float32, in the shape of the output.".to_owned());
        }
        if job.run.fit_array.is_empty() {
            notes.push(
                "Batches come from a generator or tf.data; NumPy arrays go whole to the card (--fit-array).".to_owned(),
            );
        }
        if self.workspaces && !self.autotunes {
            notes.push("Autotuning borrows what is free in the first step, so MaxInUse can show more.".to_owned());
        }
        notes
    }
}

/// The two versions call TensorFlow under different names, which the exporter keeps.
fn exporting_version(graph: &Graph) -> Option<Keras> {
    const SIGNS: [(&str, Keras); 10] = [
        ("/convolution", Keras::Three),
        ("/conv_transpose", Keras::Three),
        ("/MaxPool2d", Keras::Three),
        ("/Cast/ReadVariableOp", Keras::Three),
        ("/Conv1D", Keras::Two),
        ("/Conv2D", Keras::Two),
        ("/Conv3D", Keras::Two),
        ("/FusedBatchNorm", Keras::Two),
        ("/MatMul/ReadVariableOp", Keras::Two),
        ("/Tensordot/ReadVariableOp", Keras::Two),
    ];
    // A layer may itself be called `Conv2D_1` or `convolution_a`, so a sign must be a whole part of the name.
    let ends_part = |rest: &str| rest.is_empty() || rest.starts_with(['/', ':', 'V']) || rest.starts_with("_weights");
    let shows = |name: &str, sign: &str| name.rfind(sign).is_some_and(|at| ends_part(&name[at + sign.len()..]));
    let names = graph.nodes.iter().flat_map(|node| {
        let inputs = node.inputs.iter().flatten().map(|&input| graph.value(input));
        let weights = inputs.filter(|value| matches!(value.source, Source::Initializer(_)));
        weights.map(|weight| &weight.name).chain([&node.name])
    });
    names.into_iter().find_map(|name| SIGNS.iter().find(|(sign, _)| shows(name, sign))).map(|&(_, version)| version)
}
