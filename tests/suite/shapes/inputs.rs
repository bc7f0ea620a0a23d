//! How `--batch`, `--size` and `--input` reach the inputs.

use super::{shapes, stem};
use crate::common::*;

#[test]
fn a_transpose_before_the_first_convolution_means_channels_last() {
    let mut net = Net::new();
    // No axis is short enough to give the channels away.
    let x = net.input("x", &[-1, 16, 16, 16]);
    let turned = net.op("Transpose", &[&x], &[ints("perm", &[0, 3, 1, 2])]);
    let y = net.conv("stem", &turned, [8, 16, 1, 1], 1);
    assert_eq!(shapes(net.output(&y), &["--size", "20x30"])["x"], "1x20x30x16");
    assert_eq!(net.run("shapes", &["--format", "json"]).json()["tensors"][1]["layout"], "channels-last");
    net.run("shapes", &["--size", "20x30", "--input-layout", "channels-first"]).refused(&["30 channels"]);
}

#[test]
fn the_first_convolution_gives_dynamic_channels() {
    assert_eq!(shapes(&stem(&[-1, -1, -1, -1]), &["--size", "10"])["x"], "1x3x10x10");
}

#[test]
fn other_inputs_follow_the_main_one() {
    let mut net = stem(&[1, 3, 64, 64]);
    let cases = [
        ("level", vec![1, 8, 16, 16], "4x8x32x48"),
        ("mask", vec![1, 64, 64], "4x128x192"),
        ("template", vec![1, 3, 27, 27], "4x3x27x27"),
        ("style", vec![1, 8, 1, 1], "4x8x1x1"),
        ("labels", vec![1, 10], "4x10"),
        ("table", vec![5, 10], "5x10"),
    ];
    for (name, dims, _) in &cases {
        net.input(name, dims);
    }
    let found = shapes(&net, &["--batch", "4", "--size", "128x192"]);
    for (name, _, expected) in cases {
        assert_eq!(found[name], expected, "{name}");
    }
}

#[test]
fn batch_and_size_overrule_a_whole_shape() {
    let net = stem(&[-1, 3, -1, -1]);
    assert_eq!(shapes(&net, &["--input", "x=2x3x10x12"])["x"], "2x3x10x12");
    assert_eq!(shapes(&net, &["--input", "x=2x3x10x12", "--batch", "5"])["x"], "5x3x10x12");
}

#[test]
fn what_is_missing_or_wrong_is_asked_for() {
    let mut net = stem(&[-1, 3, -1, -1]);
    net.run("shapes", &[]).refused(&["'x' (?x3x?x?)", "--size 512x512"]);
    net.run("shapes", &["--size", "8x8x8"]).refused(&["2 spatial axes"]);
    net.run("shapes", &["--input", "y=1x3"]).refused(&["no input 'y'", "are: x"]);
    net.run("shapes", &["--input", "x=8x8"]).refused(&["4 axes"]);
    net.input("points", &[-1, -1]);
    net.run("shapes", &["--size", "8"]).refused(&["--input points=SHAPE"]);
}

#[test]
fn a_size_that_does_not_suit_names_the_node_and_both_shapes() {
    let mut net = stem(&[-1, 3, -1, -1]);
    let scales = net.floats(&[1.0, 1.0, 2.0, 2.0]);
    let up = net.op("Resize", &["/stem/Conv_output_0", "", &scales], &[]);
    net.named("skip", "Concat", &["x", &up], &[int("axis", 1)]);
    net.run("shapes", &["--size", "9"]).refused(&["'skip'", "1x3x9x9", "1x8x10x10"]);
}
