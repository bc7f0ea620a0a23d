use serde_json::json;

use super::nets::{MIB, dense, findings, json, list, number, partly_known, plain, run, unet};
use crate::common::{Net, vramplan};

const RUN: &str = "--batch 4 --size 256 --conv-workspace none";

#[test]
fn the_verdict_and_the_exit_status_follow_the_limit() {
    let net = plain(2, 64);
    let free = json(&net, "check", RUN);
    let (tensors, reserved) = (number(&free["peak"]["tensors"]), number(&free["peak"]["reserved"]));
    for (memory, margin, verdict, code) in [
        (reserved * 2, "5%", "fits", 0),
        (reserved, "0", "fits", 0),
        (reserved, "40%", "tight", 0),
        (tensors - 1, "0", "oom", 1),
    ] {
        let ran = run(&net, "check", &format!("{RUN} --memory {memory} --margin {margin} --format json"));
        let report = ran.json();
        assert_eq!((report["verdict"].as_str(), ran.code), (Some(verdict), code), "{memory} {margin}");
        assert_eq!(report["peak"], free["peak"], "a run that fails has the peaks of one with no limit");
        assert_eq!(report["failure"].is_object(), verdict == "oom");
    }
}

#[test]
fn the_parts_add_up_to_the_device_peak() {
    for framework in ["pytorch", "tensorflow"] {
        let report = json(&unet(2, 16), "check", &format!("--batch 2 --size 128 --gpu t4 --framework {framework}"));
        let parts: u64 = report["breakdown"].as_object().unwrap().values().map(number).sum();
        assert_eq!(parts, number(&report["peak"]["device"]));
    }
}

#[test]
fn with_no_card_it_names_the_smallest_that_hold_the_run() {
    let (net, args) = (plain(2, 64), "--batch 16 --size 640");
    let ran = run(&net, "check", &format!("{args} --format json"));
    let report = ran.json();
    assert_eq!((ran.code, &report["verdict"], list(&report["cards"]).len()), (0, &json!(null), 3));
    assert!(report["assumptions"].to_string().contains("compute capability 8.6"));
    for card in list(&report["cards"]) {
        assert_eq!(json(&net, "check", &format!("{args} --gpu {}", card["gpu"].as_str().unwrap()))["verdict"], "fits");
    }
}

#[test]
fn the_capacity_is_the_card_less_what_the_report_deducts() {
    let args = "--size 64 --gpu rtx3070 --framework tensorflow --other-processes 1GiB";
    let report = json(&plain(1, 8), "check", args);
    let [total, context, reserve, others] =
        ["total", "context", "reserve", "other_processes"].map(|part| number(&report["limit"][part]));
    assert_eq!((total, reserve, others), (8192 * MIB, 1536 * MIB, 1024 * MIB));
    assert_eq!(number(&report["capacity"]), total - context - reserve - others);
    assert_eq!(json(&plain(1, 8), "check", "--size 64 --gpu rtx3070 --memory 123456789")["capacity"], 123456789);
}

#[test]
fn a_jetson_never_fits_on_its_nominal_size() {
    let net = plain(1, 64);
    let small = run(&net, "check", "--size 64 --gpu jetson-nano");
    assert!(small.code == 2 && small.stdout.contains("--free-memory"), "{small:#?}");
    assert_eq!(json(&net, "check", "--size 4096 --gpu jetson-nano")["verdict"], "oom");
    assert_eq!(json(&net, "check", "--size 64 --gpu jetson-nano --memory 1GiB")["verdict"], "fits");
    run(&net, "batch", "--size 64 --gpu jetson-nano").refused(&["--free-memory"]);
}

#[test]
fn a_graph_that_is_partly_known_never_passes() {
    let net = partly_known();
    for args in ["", "--memory 100GiB"] {
        let ran = run(&net, "check", &format!("{args} --format json"));
        let report = ran.json();
        assert_eq!((ran.code, report["verdict"].as_str()), (2, Some("unknown")));
        let nodes: Vec<_> = findings(&report, "unknown-operator").iter().map(|finding| &finding["layer"]).collect();
        assert_eq!(nodes, ["first_mystery", "second_mystery"]);
    }
    assert_eq!(json(&net, "check", "--memory 100MiB --batch 64")["verdict"], "oom");
    for command in ["batch", "size"] {
        run(&net, command, "--memory 10GiB").refused(&["first_mystery", "second_mystery"]);
    }
    for command in ["sweep", "tensors"] {
        assert_eq!(run(&net, command, "--memory 10GiB").code, 2);
    }
}

#[test]
fn the_largest_activations_are_named() {
    let report = json(&unet(2, 64), "check", "--size 1024 --memory 2GiB");
    let largest = findings(&report, "large-activation")[0];
    assert_eq!((&largest["shape"], number(&largest["bytes"])), (&json!([1, 192, 1024, 1024]), 768 * MIB));
    assert!(list(&json(&unet(2, 64), "check", "--size 64 --memory 2GiB")["findings"]).is_empty());
}

#[test]
fn a_tensor_past_the_card_or_past_32_bit_indices_is_named() {
    let report = json(&plain(1, 64), "check", "--batch 32 --size 1024 --memory 4GiB");
    for rule in ["tensor-exceeds-card", "too-many-elements"] {
        let first = findings(&report, rule)[0];
        assert_eq!((&first["layer"], &first["shape"]), (&json!("block0.0"), &json!([32, 64, 1024, 1024])), "{rule}");
    }
    assert!(findings(&json(&plain(1, 64), "check", "--batch 31 --size 1024"), "too-many-elements").is_empty());
}

#[test]
fn a_dense_layer_that_no_batch_cures_is_named() {
    let report = json(&dense(16384), "check", "--memory 2GiB");
    let finding = findings(&report, "large-weights")[0];
    assert_eq!((&report["verdict"], &finding["layer"]), (&json!("oom"), &json!("fc")));
    // The weight, its gradient, Adam's two moments, and the square root that its update takes.
    assert_eq!(number(&finding["bytes"]), 5 * 1024 * MIB);
}

#[test]
fn fragmentation_is_blamed_only_if_the_tensors_would_fit() {
    for framework in ["pytorch", "tensorflow"] {
        let at = |memory: u64| {
            let args = format!(
                "check models/keras_unet.onnx --size 1024 --framework {framework} --memory {memory} --margin 0"
            );
            vramplan(&args.split(' ').chain(["--no-remedies", "--format", "json"]).collect::<Vec<_>>()).json()
        };
        let peak = at(1 << 40)["peak"].clone();
        // Just above the live tensors nothing is spare; further up, some limit is enough but badly divided.
        let limits = (0..40).map(|percent| number(&peak["tensors"]) / 100 * (101 + percent));
        let split = limits.map(at).find(|report| !findings(report, "fragmentation").is_empty()).expect(framework);
        let [in_use, requested, hole] =
            ["in_use", "requested", "largest_free"].map(|field| number(&split["failure"][field]));
        assert!(in_use + requested <= number(&split["capacity"]) && hole < requested, "{split}");
        assert!(findings(&at(number(&peak["tensors"]) - 1), "fragmentation").is_empty());
    }
}

#[test]
fn limits_that_make_no_sense_are_refused() {
    for (args, word) in [
        ("--memory 1GiB --margin 100%", "--margin"),
        ("--memory 0", "--memory"),
        ("--other-processes 1GiB", "--gpu"),
        ("--gpu t4 --other-processes 1TiB", "--other-processes"),
    ] {
        run(&plain(1, 8), "check", &format!("--size 64 {args}")).refused(&[word]);
    }
}

#[test]
fn a_result_is_shown_in_its_own_shape_whatever_its_kernel_works_in() {
    let mut net = Net::new();
    let x = net.input("x", &[4, 3, 64, 64]);
    let x = net.conv("stem", &x, [8, 3, 3, 3], 1);
    let [scale, shift] = ["norm.weight", "norm.bias"].map(|name| net.weight(name, &[8]));
    let x = net.named("/norm/InstanceNormalization", "InstanceNormalization", &[&x, &scale, &shift], &[]);
    let weight = net.weight("mix.weight", &[64, 128]);
    let y = net.named("/mix/MatMul", "MatMul", &[&x, &weight], &[]);
    net.output(&y);
    let alive = json(&net, "tensors", "--conv-workspace none");
    let output = |layer: &str| {
        let found =
            list(&alive["tensors"]).iter().find(|tensor| tensor["layer"] == layer && tensor["role"] == "output");
        found.map(|tensor| &tensor["shape"])
    };
    assert_eq!((output("norm"), output("mix")), (Some(&json!([4, 8, 64, 64])), Some(&json!([4, 8, 64, 128]))));
}

#[test]
fn a_module_that_is_called_twice_is_one_finding() {
    let mut net = Net::new();
    let weight = net.weight("stem.weight", &[64, 3, 1, 1]);
    for input in ["a", "b"] {
        let x = net.input(input, &[4, 3, 64, 64]);
        let y = net.op("Conv", &[&x, &weight], &[]);
        net.last().name = "/stem/Conv".into();
        net.output(&y);
    }
    let alive = json(&net, "tensors", "--loss mse");
    let outputs = list(&alive["tensors"]).iter().filter(|it| it["layer"] == "stem" && it["role"] == "output");
    assert_eq!(outputs.count(), 2);
    let report = json(&net, "check", "--loss mse");
    let mut messages: Vec<_> = findings(&report, "large-activation").iter().map(|found| &found["message"]).collect();
    assert!(messages.iter().any(|message| message.to_string().contains("stem: output")), "{messages:?}");
    let count = messages.len();
    messages.dedup();
    assert_eq!(messages.len(), count);
}
