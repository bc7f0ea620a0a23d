//! Options for what a file cannot know, and the margin that their absence costs.

use super::{around, kept};
use crate::common::vramplan;

#[test]
fn leaky_relu_is_read_as_in_place() {
    let net = around(|net, x| net.op("LeakyRelu", &[x], &[]));
    assert_eq!((kept(&net, &[]), kept(&net, &["--activations", "copy"])), (0.0, 1.0));
}

#[test]
fn the_margin_is_wider_where_the_file_says_less() {
    let margin = |args: &[&str]| {
        vramplan(&[&["check", "--gpu", "a100", "--size", "64", "--format", "json"], args].concat()).json()["margin"]
            .as_f64()
            .unwrap()
    };
    assert_eq!(margin(&["models/unet.onnx"]), 0.05);
    assert_eq!(margin(&["models/resnet50.onnx"]), 0.08);
    assert_eq!(margin(&["models/resnet50.onnx", "--dropout", "none"]), 0.05);
    assert_eq!(margin(&["models/resnet50.onnx", "--mode", "infer"]), 0.25);
}

#[test]
fn an_option_that_would_change_nothing_is_refused() {
    let cases: [(&[&str], &[&str]); 7] = [
        (&["--freeze", "layr1"], &["--freeze 'layr1'", "nearest name is 'layer1"]),
        (&["--freeze", "*"], &["nothing to train"]),
        (&["--checkpoint", "layer9"], &["--checkpoint 'layer9'"]),
        (&["--checkpoint", "layer3..layer1"], &["'layer1' runs before 'layer3'"]),
        (&["--no-xla"], &["--no-xla", "pytorch"]),
        (&["--mode", "infer", "--ema"], &["--ema", "--mode infer"]),
        (&["--optimizer", "rmsprop", "--fused-optimizer"], &["no fused rmsprop"]),
    ];
    for (args, words) in cases {
        vramplan(&[&["check", "models/resnet50.onnx", "--gpu", "none"], args].concat()).refused(words);
    }
}

#[test]
fn a_size_past_64_bits_is_an_error() {
    vramplan(&["check", "models/unet.onnx", "--gpu", "none", "--batch", "4000000000", "--size", "16384"])
        .refused(&["unet.onnx"]);
}
