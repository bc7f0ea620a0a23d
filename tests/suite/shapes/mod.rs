//! Loading models and working out their shapes, through `vramplan shapes`.

mod files;
mod inputs;
mod limits;
mod loading;
mod operators;
mod properties;
mod rebinding;

use std::collections::BTreeMap;

use crate::common::*;

/// Each tensor's shape as `2x3x4`, or `?`.
#[track_caller]
fn shapes(net: &Net, args: &[&str]) -> BTreeMap<String, String> {
    listed(&net.run("shapes", &[args, &["--format", "json"]].concat()))
}

#[track_caller]
fn listed(ran: &Ran) -> BTreeMap<String, String> {
    let spell = |shape: &serde_json::Value| match shape.as_array() {
        Some(axes) => axes.iter().map(ToString::to_string).collect::<Vec<_>>().join("x"),
        None => "?".to_owned(),
    };
    let tensors = ran.json()["tensors"].as_array().unwrap().clone();
    tensors.iter().map(|tensor| (tensor["name"].as_str().unwrap().to_owned(), spell(&tensor["shape"]))).collect()
}

/// One strided convolution.
fn stem(dims: &[i64]) -> Net {
    let mut net = Net::new();
    let x = net.input("x", dims);
    let y = net.conv("stem", &x, [8, 3, 3, 3], 2);
    net.output(&y).clone()
}

#[test]
fn lists_every_tensor() {
    let ran = stem(&[-1, 3, -1, -1]).run("shapes", &["--batch", "4", "--size", "33x64"]);
    let expected = "\
SHAPE      TYPE     SOURCE       NAME
8x3x3x3    float32  initializer  stem.weight
4x3x33x64  float32  input        x
4x8x17x32  float32  Conv         /stem/Conv_output_0
";
    assert_eq!((ran.code, &*ran.stdout), (0, expected));
}

#[test]
fn every_operator_without_a_rule_is_listed_and_nothing_else() {
    let mut net = Net::new();
    let x = net.input("x", &[1, 4]);
    let first = net.named("first", "acme.Magic", &[&x], &[]);
    let between = net.op("Relu", &[&first], &[]);
    let last = net.named("last", "NonZero", &[&between], &[]);
    let ran = net.output(&last).run("shapes", &["--format", "json"]);
    let nodes: Vec<_> = ran.json()["unknown"].as_array().unwrap().iter().map(|node| node["node"].clone()).collect();
    assert_eq!((ran.code, nodes), (2, vec!["first".into(), "last".into()]));
    assert_eq!(listed(&ran)[&between], "?");
}

#[test]
fn names_cannot_drive_the_terminal() {
    let mut net = Net::new();
    let x = net.input("x\u{1b}[2J\n", &[1]);
    assert!(net.output(&x).run("shapes", &[]).stdout.contains(r"x\u{1b}[2J\n"));
}
