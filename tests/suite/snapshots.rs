//! The exit code, the text and the JSON of every command. `INSTA_UPDATE=always cargo test snapshots` accepts a change.

use std::fmt::Write;

use crate::common::vramplan;

/// What the command prints in each of `formats`. An empty format stands for no `--format` at all.
fn transcript(command: &str, formats: &[&str]) -> String {
    let mut transcript = String::new();
    for format in formats {
        let mut args: Vec<&str> = command.split(' ').collect();
        if !format.is_empty() {
            args.extend(["--format", format]);
        }
        let ran = vramplan(&args);
        writeln!(transcript, "$ vramplan {}\nexit {}\n{}", args.join(" "), ran.code, ran.stdout).unwrap();
        if !ran.stderr.is_empty() {
            writeln!(transcript, "standard error:\n{}", ran.stderr).unwrap();
        }
    }
    transcript
}

macro_rules! snapshots {
    ($formats:expr; $($name:ident: $command:literal,)*) => {$(
        #[test]
        fn $name() {
            insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
                insta::assert_snapshot!(stringify!($name), transcript($command, &$formats));
            });
        }
    )*};
}

snapshots! { ["text", "json"];
    check_fits: "check models/resnet50.onnx --gpu t4 --batch 32",
    check_tight: "check models/unet.onnx --memory 7GiB --gpu rtx3090 --batch 2 --size 768 --margin 40%",
    check_oom: "check models/unet.onnx --gpu rtx3070 --batch 2 --size 1024",
    check_without_a_card: "check models/detector.onnx --gpu none --batch 16 --size 640",
    check_inference: "check models/unet3d.onnx --gpu t4 --mode infer --precision fp16 --size 96",
    check_training_options: "check tests/data/plan/classic_unet.training.onnx --gpu a100-40gb --batch 4 --size 512 \
        --precision amp-bf16 --checkpoint down.* --accumulate 2 --ema --ddp --val-size 768 --channels-last",
    check_jetson: "check models/unet.onnx --gpu orin-nano-8gb --size 256",
    check_keras_2: "check models/keras_unet.onnx --gpu rtx3070 --size 1024",
    check_keras_3: "check tests/data/tensorflow/unet_bn_keras3.onnx --gpu t4 --size 256 --batch 8",
    check_keras_inference: "check tests/data/tensorflow/small_cnn.onnx --gpu t4 --batch 64 --mode infer",
    batch_on_one_card: "batch models/unet.onnx --gpu t4 --size 512 --target-batch 64",
    batch_on_several_cards: "batch models/keras_unet.onnx --gpu t4,rtx4090 --size 256",
    batch_when_none_fits: "batch models/unet.onnx --gpu t4 --memory 2GiB --size 1024",
    size_in_two_dimensions: "size models/unet.onnx --gpu rtx3070 --batch 4",
    size_with_a_held_axis: "size models/unet3d.onnx --gpu rtx3090 --batch 2 --size 64x128x128 --hold depth",
    tensors_at_the_peak: "tensors models/unet.onnx --gpu none --batch 2 --size 512 --top 6",
    tensors_at_the_failure: "tensors models/keras_unet.onnx --gpu rtx3070 --size 1024 --at failure --top 6",
    tensors_by_block: "tensors models/resnet50.onnx --gpu t4 --batch 64 --by block --top 6",
    tensors_under_xla: "tensors tests/data/tensorflow/small_cnn_keras3.onnx --gpu t4 --batch 64 --top 6",
    shapes_of_a_file: "shapes tests/data/faults/keras3_small.onnx --batch 4",
    explain_pytorch: "explain tests/data/explain/pytorch.log",
    explain_tensorflow: "explain tests/data/explain/tensorflow.log",
    explain_with_the_model: "explain tests/data/explain/tensorflow.log --model models/keras_unet.onnx",
    gpus_compared: "gpus gtx1080 rtx3070",
    diff_of_two_files: "diff tests/data/tensorflow/atrous_net.onnx tests/data/tensorflow/unet_bn.onnx --gpu t4 --batch 8 \
        --size 128 --max-growth 5%",
}

snapshots! { ["text", "json", "csv", "markdown"];
    sweep_of_a_grid: "sweep models/unet.onnx --gpu rtx3070 --batch 1,4 --size 250,512,1024",
}

snapshots! { ["text", "json", "markdown", "github", "junit"];
    gate_of_a_file: "gate tests/data/released/4bcc5c5/vramplan.yaml",
}

snapshots! { [""];
    gpus_listed: "gpus",
    refusal_of_a_size: "check models/unet.onnx --gpu t4 --size 250",
    refusal_of_a_card: "check models/unet.onnx --gpu rtx3071 --size 256",
    refusal_of_another_frameworks_option: "check models/keras_unet.onnx --gpu t4 --size 256 --ddp",
    refusal_of_a_file: "check README.md --gpu t4",
    refusal_to_strip_in_place: "strip models/unet.onnx --output models/unet.onnx",
    refusal_to_replace_a_gate_file: "init tests/data/released/4bcc5c5 --gpu t4",
}
