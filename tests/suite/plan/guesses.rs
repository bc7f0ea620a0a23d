//! What a verdict rests on: its guesses, their other readings, what it covers, and the options that it ignores.

use serde_json::{Value, json};

use super::nets::{json, list, number, plain, run};
use crate::common::{Net, ints, vramplan};

fn guess<'a>(report: &'a Value, id: &str) -> &'a Value {
    list(&report["guesses"]).iter().find(|guess| guess["id"] == id).unwrap_or(&Value::Null)
}

/// Eight convolutions, with whatever `after` makes of each one's result and its input.
fn chain(after: impl Fn(&mut Net, &str, &str) -> String) -> Net {
    let mut net = Net::new();
    let mut x = net.input("x", &[-1, 16, 64, 64]);
    for index in 0..8 {
        let y = net.conv(&format!("conv{index}"), &x, [16, 16, 3, 3], 1);
        x = after(&mut net, &y, &x);
    }
    let y = net.conv("head", &x, [2, 16, 1, 1], 1);
    net.output(&y).clone()
}

fn largest(net: &Net, flags: &str) -> u64 {
    number(&json(net, "batch", &format!("--memory 1GiB {flags}"))["batch"])
}

/// `fits` ends where it ends under the costlier reading, and no sooner. From there the run is `tight`.
fn holds_under_the_costlier_reading(net: &Net, id: &str, likelier: &str, costlier: &str) {
    let (open, cheap, dear) = (largest(net, ""), largest(net, likelier), largest(net, costlier));
    assert!(open == dear && dear < cheap * 9 / 10, "{open} {cheap} {dear}");

    let flags = format!("--memory 1GiB --batch {cheap}");
    let (report, settled) = (json(net, "check", &flags), json(net, "check", &format!("{flags} {likelier}")));
    assert_eq!((&report["verdict"], &settled["verdict"]), (&json!("tight"), &json!("fits")));
    assert_eq!((&report["peak"], &report["margin"]), (&settled["peak"], &settled["margin"]));
    assert_eq!(guess(&settled, id), &Value::Null);

    let reading = &guess(&report, id)["other_reading"];
    let direct = json(net, "check", &format!("{flags} {costlier}"));
    assert_eq!((&reading["peak"], &reading["verdict"]), (&direct["peak"], &direct["verdict"]));
    assert_eq!(reading["flags"], json!(costlier.split(' ').collect::<Vec<_>>()));
    let text = run(net, "check", &flags).stdout;
    assert!(
        text.split("\n\n").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ").contains(costlier),
        "{text}"
    );
}

#[test]
fn leaky_relu_may_copy() {
    let net = chain(|net, y, _| net.op("LeakyRelu", &[y], &[]));
    holds_under_the_costlier_reading(&net, "in-place-activations", "--activations in-place", "--activations copy");
}

#[test]
fn a_residual_network_without_norms_may_have_been_fused() {
    let net = chain(|net, y, x| {
        let sum = net.op("Add", &[y, x], &[]);
        net.op("Relu", &[&sum], &[])
    });
    holds_under_the_costlier_reading(&net, "no-folded-norm", "--folded-norm none", "--folded-norm all");
}

#[test]
fn grouped_convolutions_and_gaps_in_a_sequential_suggest_fusing_too() {
    let decides =
        |net: &Net| guess(&json(net, "check", ""), "no-folded-norm")["other_reading"]["decides_verdict"].clone();
    let grouped = chain(|net, y, _| {
        let weight = net.weight(&format!("{y}.weight"), &[16, 1, 1, 1]);
        net.op("Conv", &[y, &weight], &[ints("kernel_shape", &[1, 1]), crate::common::int("group", 16)])
    });
    let numbered = |activation: u32| {
        let mut net = Net::new();
        let x = net.input("x", &[1, 4, 8, 8]);
        let y = net.conv("body/body.0", &x, [4, 4, 3, 3], 1);
        let y = net.named(&format!("/body/body.{activation}/Relu"), "Relu", &[&y], &[]);
        net.output(&y).clone()
    };
    assert_eq!([grouped, numbered(2), numbered(1)].map(|net| decides(&net)), [true, true, false]);
}

#[test]
fn a_plain_network_is_told_what_folded_norms_would_cost_and_does_not_pay_it() {
    let (net, flags) = (plain(3, 16), "--size 64 --batch 32");
    let (report, folded) = (json(&net, "check", flags), json(&net, "check", &format!("{flags} --folded-norm all")));
    let stated = guess(&report, "no-folded-norm");
    assert_eq!((&stated["other_reading"]["peak"], &stated["settled_by"]), (&folded["peak"], &json!("--folded-norm")));
    let cost = vramplan::Bytes(number(&folded["peak"]["allocated"])).to_string();
    assert!(stated["text"].as_str().unwrap().contains(&cost), "{stated}");
    assert_eq!(largest(&net, "--size 64"), largest(&net, "--size 64 --folded-norm none"));
}

#[test]
fn the_margin_is_the_base_and_what_each_guess_adds() {
    let models = ["models/resnet50.onnx", "tests/data/faults/keras3_small.onnx"];
    for (model, mode) in models.into_iter().flat_map(|model| [(model, "train"), (model, "infer")]) {
        let report = vramplan(&["check", model, "--size", "224", "--mode", mode, "--format", "json"]).json();
        let added: f64 = list(&report["guesses"]).iter().map(|guess| guess["margin"].as_f64().unwrap()).sum();
        assert!((report["margin"].as_f64().unwrap() - 0.05 - added).abs() < 1e-6, "{report}");
        assert_eq!(guess(&report, "no-dropout").is_null(), mode == "infer", "{model}");
        let sentences: Vec<_> = list(&report["guesses"]).iter().map(|guess| guess["text"].clone()).collect();
        assert_eq!(list(&report["assumptions"]), sentences);
    }
}

#[test]
fn every_answer_says_near_its_top_what_it_covers() {
    let net = plain(1, 8);
    for command in ["check", "batch", "size", "sweep", "tensors"] {
        let text = run(&net, command, "--memory 1GiB --size 64 --loss mse").stdout;
        let opening = text.split("\n\n").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        for words in ["One network, one forward and backward pass", "mse loss", "vramplan check -- python train.py"] {
            assert!(opening.contains(words), "{command}: {text}");
        }
    }
    let covers = json(&net, "check", "--size 64 --mode infer")["covers"].clone();
    assert!(covers.as_str().unwrap().starts_with("One network and one forward pass."), "{covers}");
    assert!(run(&net, "check", "--size 64 --format html").stdout.contains("One network, one forward"));
}

#[test]
fn an_option_that_changes_nothing_gets_a_warning() {
    let net = plain(1, 8);
    let cases = [
        ("--mode infer", "--weight-decay"),
        ("--mode infer", "--fused-optimizer"),
        ("--framework tensorflow --keras 3", "--fused-optimizer"),
    ];
    for (flags, ignored) in cases {
        for command in ["check", "batch", "size", "sweep", "tensors"] {
            let ran = run(&net, command, &format!("--memory 1GiB --size 64 {flags} {ignored}"));
            assert!(
                ran.code == 0 && ran.stderr.starts_with(&format!("warning: {ignored} changes nothing")),
                "{ran:#?}"
            );
        }
        let [with, without] = [ignored, ""].map(|more| json(&net, "check", &format!("--size 64 {flags} {more}")));
        assert_eq!((&with["peak"], list(&with["warnings"]).len()), (&without["peak"], 1));
        assert_eq!(without["warnings"], json!([]));
    }
}

#[cfg(unix)]
#[test]
fn memory_alone_does_not_read_this_machines_card() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("nvidia-smi");
    std::fs::write(&program, "#!/bin/sh\necho 'Tesla T4, 15360, 0, GPU-a, 7.5'\n").unwrap();
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755)).unwrap();
    let card = |flags: &[&str]| {
        let mut command = crate::common::command();
        command.env("PATH", folder.path()).env_remove("CUDA_VISIBLE_DEVICES");
        command.args(["check", "models/unet.onnx", "--size", "64", "--format", "json"]).args(flags);
        crate::common::finish(&mut command, b"").json()["gpu"].clone()
    };
    assert!(card(&[]).as_str().unwrap().contains("T4"));
    assert_eq!(card(&["--memory", "8GiB"]), Value::Null);
}
