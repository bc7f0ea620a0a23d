//! Every kind of guess, with what it assumes and what it costs. docs/guesses.md is generated from this list.

/// How the verdict allows for a kind of guess being wrong. The sentences are the manual's.
#[derive(Clone, Copy)]
enum Allowance {
    Nothing,
    /// The default margin grows by this share, for this reason.
    Margin(f64, &'static str),
    /// Whoever makes the guess gives it a cost, as this sentence describes.
    Own(&'static str),
}

use Allowance::{Margin, Nothing, Own};

const REPLAYED: Allowance = Own("The other reading is replayed.");
const NOT_MEASURED: &str = "This is an allowance, and is not measured.";
const FROM_TIMM: &str = "With `timed-plans` and `old-plans` together, no failure in timm's published runs is `fits`.";

/// The id, what is assumed, what settles it, and the allowance.
type Kind = (&'static str, &'static str, &'static str, Allowance);

#[rustfmt::skip]
const GROUPS: &[(&str, &[Kind])] = &[
    ("The card", &[
        ("typical-card", "With no card named, the kernels and the context are those of a recent one.", "`--gpu`", Nothing),
        ("which-card", "A name that several cards share, or that of a cloud's instance, means the card that the report gives.", "`--gpu`", Nothing),
        ("card-is-busy", "What other processes hold on this machine's card now stays there during the run.", "`--other-processes`", Nothing),
        ("host-memory", "On a Jetson, the free RAM that is given already leaves out the program's own.", "`--free-memory`", Nothing),
        ("windows", "On Windows, a run that does not fit may crawl instead of failing.", "", Nothing),
    ]),
    ("Any PyTorch process", &[
        ("nccl", "NCCL holds as much outside the allocator as it does between the cards of one machine.", "", Nothing),
        ("timed-plans", "The plans that win under `cudnn.benchmark` are the usual ones.", "", Margin(0.05, FROM_TIMM)),
        ("old-plans", "Before PyTorch 2.0, cuDNN asks for the workspaces that cuDNN 9 does.", "", Margin(0.05, FROM_TIMM)),
        ("torch-compile", "A compiled step needs no more than the eager one.", "[Recording it](compile.md)", Margin(0.1, "With the base margin, this covers the worst shortfall that was measured, 15% of `reserved`.")),
        ("compiled", "What Inductor settles by timing takes what its source suggests.", "", Margin(0.03, NOT_MEASURED)),
        ("cuda-graphs", "CUDA graphs keep one private pool for all that the compiled graphs allocate, and a copy of each input.", "", Margin(0.05, NOT_MEASURED)),
        ("allocator-settings", "The settings of the allocator that are not modelled change nothing.", "", Margin(0.03, NOT_MEASURED)),
        ("newer-release", "A later PyTorch behaves as the newest that is modelled.", "", Nothing),
    ]),
    ("The shapes of a file", &[
        ("batch-of-one", "A dynamic batch is 1.", "`--batch`", Nothing),
        ("input-shape", "Another input follows the main one, as the report says.", "`--input`", Nothing),
        ("resized-export", "The sizes of a fixed-size export follow the new input.", "An export with dynamic axes", Nothing),
        ("baked-size", "A constant that the exporter worked out from the size follows the new size.", "An export with dynamic axes", Nothing),
        ("upper-bounds", "A size that depends on the data is as large as it can be.", "", Nothing),
        ("costlier-branch", "An `If` that the data decides takes its costlier branch.", "", Nothing),
    ]),
    ("What an export does not record", &[
        ("loss", "The loss is the one that suits the outputs.", "`--loss`", Nothing),
        ("label-size", "Scores that are smaller than the input are compared with labels of their own size.", "`--label-size`", REPLAYED),
        ("label-length", "The labels of `--loss ctc` are half as long as the sequence.", "", Nothing),
        ("objects", "A training image has a [generous count of boxes](pytorch.md#detectors).", "`--objects`", Nothing),
        ("general-loss", "The `detection` loss stands for the detector's own.", "", Margin(0.08, "With the base margin, this covers the worst underestimate of [torchvision's detectors](accuracy.md#against-detectors-own-trainers).")),
        ("stored-type", "A file with fp16 or int8 weights is planned in fp32.", "`--precision`", Nothing),
        ("in-place-activations", "ReLU and LeakyReLU overwrite their input.", "`--activations`", Own("The other reading is replayed. A copy of ReLU only fragments the memory, so that is replayed only if the tensors take over 60% of the capacity.")),
        ("no-folded-norm", "A file with no norms never had any.", "`--folded-norm`", Own("The other reading is replayed if the network has residual blocks, grouped convolutions or gaps in a `Sequential`. Otherwise it is stated.")),
        ("folded-norm", "A file that has lost its evidence had a BatchNorm wherever it could.", "`--folded-norm`", Nothing),
        ("frozen-norm", "A stored scale and shift after a convolution are a frozen BatchNorm.", "", Nothing),
        ("no-dropout", "An export in eval mode hides no Dropout.", "`--dropout`", Margin(0.03, "A Dropout that leaves no sign in the file typically costs this much.")),
        ("modules-left-out", "Modules that the exporter lists and leaves out are like the rest.", "An export in training mode", Own("The margin grows by their share of the parameters.")),
        ("variable-lifetimes", "Under `no_grad`, the code [assigns its names again](pytorch.md#inference) and so lets go of its tensors early.", "`--lifetimes`", REPLAYED),
        ("unseen-modules", "In a file that names no modules, no call keeps a tensor longer than its next use.", "`--lifetimes short`", Margin(0.2, "It is measured on inference from files.")),
    ]),
    ("Keras", &[
        ("keras-version", "The version is the one that the names of the nodes show, or else Keras 3.", "`--keras`", Own("The other version is replayed if the names show none.")),
        ("xla", "XLA compiles the step, and fuses as estimated.", "`--no-xla`", Margin(0.10, "With the base margin, this covers the most that [XLA's own block](tensorflow.md#xla) has exceeded the estimate.")),
        ("xla-declined", "Keras turns XLA off for the layer that is named.", "", Nothing),
        ("dense-labels", "Labels are float32, in the shape of the output.", "`--sparse-labels`", Nothing),
        ("ctc-labels", "CTC labels are padded to half the length of the output.", "", Nothing),
        ("streamed-data", "The data reaches the card one batch at a time.", "`--fit-array`", Nothing),
        ("autotuning", "Autotuning only borrows what is free in the first step.", "", Nothing),
        ("converted", "A live model is as tf2onnx exports it, for the reason that is given.", "", Nothing),
        ("unrecognised-loss", "A loss with no rule is like the one that is planned.", "`--loss`", Nothing),
        ("step-data", "[A model's own step](keras.md#a-step-of-the-models-own) takes the data that the report names.", "`input`", Nothing),
        ("one-backward-pass", "The gradients of a model's own step are taken together.", "", Nothing),
        ("own-loop", "A script's own step under a `GradientTape` keeps little more than its networks and one usual loss.", "`--loss`", Margin(0.1, NOT_MEASURED)),
        ("eager-keras", "A model that runs eagerly keeps little more than its graph would.", "", Margin(0.15, NOT_MEASURED)),
        ("other-trials", "No trial of a tuner needs more than those that it picked in the recording, and those at the ends of its ranges.", "A `seed` for a random search", Nothing),
        ("mirrored", "Under `MirroredStrategy`, each card keeps two more copies of the weights for the exchange of gradients.", "", Margin(0.05, NOT_MEASURED)),
    ]),
    ("ONNX Runtime", &[
        ("usual-plans", "cuDNN chooses its usual plans.", "`--conv-workspace`", REPLAYED),
        ("weight-order", "The weights reach the arena in the order of their layers.", "`--weights-outside-arena`", Margin(0.05, "It is [measured](onnxruntime.md#accuracy) against ONNX Runtime's own arena.")),
        ("cpu-fallback", "The operators that the report names are left to the CPU.", "", Nothing),
        ("eval-export", "A file from training mode is exported again in eval mode before it is served.", "", Nothing),
    ]),
    ("Recordings", &[
        ("recorded-for-another-card", "A choice that PyTorch made for another card costs the same on this one.", "Recording again", Margin(0.1, NOT_MEASURED)),
        ("reads-free-memory", "The program's questions about free memory are answered for the card that it was recorded for.", "", Nothing),
        ("made-up-sizes", "Sizes that rest on activations are those of an untrained network.", "", Margin(0.03, NOT_MEASURED)),
        ("uncomputed-sizes", "Sizes that rest on tensors too large to compute are not far too small.", "", Margin(0.25, NOT_MEASURED)),
        ("cudnn-rnn", "cuDNN takes as much for recurrent layers as it was measured to take on an H100.", "", Margin(0.1, NOT_MEASURED)),
        ("streams", "All of the program's streams and memory pools share one cache.", "", Margin(0.03, NOT_MEASURED)),
        ("memory-fraction", "In a recording of version 1, the limit that the program sets on its own memory is not reached.", "Recording again", Margin(0.1, NOT_MEASURED)),
        ("ddp", "Every rank needs what the recorded one does.", "", Nothing),
        ("counts-cards", "A program that asks how many cards there are runs on a machine with one.", "`--gpus`", Nothing),
        ("stand-in-data", "A well-known data set that is missing has its usual shapes.", "A few files of the data", Nothing),
        ("unknown-feature", "A feature that only a later vramplan knows costs nothing.", "A later vramplan", Margin(0.1, NOT_MEASURED)),
        ("fullest-batch", "No batch is much fuller than those that were seen.", "`--steps`", Margin(0.1, NOT_MEASURED)),
        ("sample-of-data", "A training set that cannot fill one batch is a sample of the real one, so its samples are repeated.", "`--whole-data`", Nothing),
        ("no-validation", "In a recording of version 1, a validation that was not reached needs no more than training does.", "Recording again", Nothing),
        ("one-step", "A program that takes one step takes no second, which would also hold the optimizer's state.", "", Margin(0.1, NOT_MEASURED)),
        ("idle-optimizer", "In a recording of version 1, an optimizer that never took a step is not used later.", "Recording again", Margin(0.03, NOT_MEASURED)),
        ("length-of-run", "Memory that goes on growing does so for as many steps as the report says.", "", Nothing),
    ]),
];

fn find(id: &str) -> Option<&'static Kind> {
    GROUPS.iter().flat_map(|(_, kinds)| *kinds).find(|(known, ..)| *known == id)
}

/// What every guess of this kind adds to the margin.
pub(super) fn margin(id: &str) -> Option<f64> {
    debug_assert!(find(id).is_some(), "add `{id}` to guess/catalogue.rs");
    match find(id)? {
        (.., Margin(share, _)) => Some(*share),
        (.., Nothing | Own(_)) => None,
    }
}

/// The id of every kind.
pub fn ids() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().flat_map(|(_, kinds)| *kinds).map(|(id, ..)| *id)
}

/// The manual's tables, in Markdown.
pub fn tables() -> String {
    let mut text = String::new();
    for (heading, kinds) in GROUPS {
        text += &format!("\n## {heading}\n\n| Id | What is assumed | Settled by | Cost |\n| --- | --- | --- | --- |\n");
        for (id, assumes, settled_by, allowance) in *kinds {
            let cost = match allowance {
                Nothing => "None".to_owned(),
                Margin(share, reason) => format!("The margin grows by {:.0} points. {reason}", share * 100.0),
                Own(sentence) => (*sentence).to_owned(),
            };
            text += &format!("| `{id}` | {assumes} | {settled_by} | {cost} |\n");
        }
    }
    text
}
