//! TensorFlow and Keras: measured peaks, the U-Net that ran out of memory, and each option.

use crate::common::{Net, Ran, int, ints, repo, text, vramplan};
use serde_json::{Value, json};

const UNET: &str = "models/keras_unet.onnx";
/// The `Limit` in the U-Net's log.
const UNET_LIMIT: &str = "--memory 6427901952";
const MIB: u64 = 1 << 20;

fn fixture(name: &str) -> String {
    format!("tests/data/tensorflow/{name}.onnx")
}

fn run(command: &str, model: &str, flags: &str) -> Ran {
    let words: Vec<&str> = [command, model, "--format", "json"].into_iter().chain(flags.split_whitespace()).collect();
    vramplan(&words)
}

fn check(model: &str, flags: &str) -> Value {
    run("check", model, flags).json()
}

fn tensors(model: &str, flags: &str) -> u64 {
    check(model, flags)["peak"]["tensors"].as_u64().unwrap()
}

/// The tensors that are alive at the peak.
fn listed(model: &str, flags: &str) -> Vec<Value> {
    run("tensors", model, flags).json()["tensors"].as_array().unwrap().clone()
}

/// A channels-last input of four channels, as tf2onnx hands it to the first convolution.
fn exported() -> (Net, String) {
    let mut net = Net::at_opset(15);
    net.model.producer_name = "tf2onnx".into();
    let x = net.input("input", &[-1, -1, -1, 4]);
    let x = net.named("model/conv2d/Conv2D__6", "Transpose", &[&x], &[ints("perm", &[0, 3, 1, 2])]);
    (net, x)
}

fn conv(net: &mut Net, layer: &str, x: &str, weight: [i64; 4], padding: &[onnx_protobuf::AttributeProto]) -> String {
    let kernel = net.weight(&format!("model/{layer}/Conv2D/ReadVariableOp:0"), &weight);
    net.named(&format!("model/{layer}/Conv2D"), "Conv", &[x, &kernel], padding)
}

fn tensors_of(net: &Net, flags: &str) -> u64 {
    let words: Vec<&str> = ["--format", "json"].into_iter().chain(flags.split_whitespace()).collect();
    net.run("check", &words).json()["peak"]["tensors"].as_u64().unwrap()
}

#[test]
fn peaks_match_those_measured_in_tensorflow() {
    let mut errors = Vec::new();
    for row in csv::Reader::from_path(repo("measure/tensorflow/peaks.csv")).unwrap().records() {
        let row = row.unwrap();
        let (name, flags, measured) = (&row[0], &row[1], row[2].parse::<f64>().unwrap());
        for model in [fixture(name), fixture(&format!("{name}_trained"))].iter().filter(|model| repo(model).exists()) {
            let report = check(model, &format!("{flags} --conv-workspace none"));
            let error = report["peak"]["tensors"].as_f64().unwrap() / measured - 1.0;
            assert!((-0.05..0.1).contains(&error), "{model} {flags}: {:+.1}%", error * 100.0);
            errors.push(error.abs());
        }
    }
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() > 50 && errors[errors.len() / 2] < 0.01, "{errors:?}");
}

#[test]
fn three_convolutions_add_up_by_hand() {
    let (mut net, mut x) = exported();
    for (layer, weight) in [("conv2d", [16, 4, 3, 3]), ("conv2d_1", [32, 16, 3, 3]), ("conv2d_2", [1, 32, 3, 3])] {
        x = conv(&mut net, layer, &x, weight, &[text("auto_pad", "SAME_UPPER")]);
        if layer != "conv2d_2" {
            x = net.named(&format!("model/{layer}/Relu"), "Relu", &[&x], &[]);
        }
    }
    net.output(&x);
    let channel = 4 * 128 * 128 * 4;
    let weights = 4 * (9 * (16 * 4 + 32 * 16 + 32) + 16 + 32 + 1);
    let inference = weights + (4 + 16 + 32) * channel;
    assert_eq!(tensors_of(&net, "--batch 4 --size 128 --mode infer"), inference);
    // Two slots, the labels, the gradients of the output and of the widest activation, and a few small ones.
    let training = inference + 2 * weights + (1 + 1 + 32) * channel;
    let found = tensors_of(&net, "--batch 4 --size 128 --loss mse --fused-optimizer");
    assert!((training..training + 2048).contains(&found), "{found} is not {training}");
}

#[test]
fn only_a_folded_zero_padding_makes_a_copy() {
    let peak = |attributes: &[_]| {
        let (mut net, x) = exported();
        let y = conv(&mut net, "conv2d", &x, [8, 4, 3, 3], attributes);
        tensors_of(net.output(&y), "--size 64 --mode infer")
    };
    let pads = ints("pads", &[1, 1, 1, 1]);
    let same = peak(&[text("auto_pad", "SAME_UPPER")]);
    assert_eq!(peak(std::slice::from_ref(&pads)), same);
    assert_eq!(peak(&[pads, text("auto_pad", "NOTSET")]), same + 66 * 66 * 4 * 4);
}

#[test]
fn the_unet_fails_where_its_log_says() {
    let report = check(UNET, &format!("--size 1024 {UNET_LIMIT}"));
    let failure = &report["failure"];
    assert_eq!(report["verdict"], "oom");
    assert_eq!(
        (&failure["at"]["layer"], &failure["at"]["operation"]),
        (&json!("conv2d_20"), &json!("Conv2DBackpropInput"))
    );
    assert_eq!(failure["shape"], json!([1, 128, 1024, 1024]));
    let in_use = failure["in_use"].as_f64().unwrap();
    assert!((in_use / 5_546_784_512.0 - 1.0).abs() < 0.02, "{in_use}");
    assert!(report["peak"]["tensors"].as_u64().unwrap() < 6_427_901_952 * 85 / 100);
    assert_eq!(check(UNET, &format!("--size 512 {UNET_LIMIT}"))["verdict"], "fits");
}

#[test]
fn the_unets_tensors_match_tensorflows_at_full_size() {
    let found = tensors(UNET, "--size 1024 --fused-optimizer") as f64;
    assert!((found / 5_409_745_116.0 - 1.0).abs() < 0.01, "{found}");
}

#[test]
fn folded_norms_come_back_under_their_keras_names() {
    for (model, flags) in [("unet_bn", ""), ("unet_bn_keras3", "--no-xla")] {
        let flags = format!("--size 128 --batch 4 {flags}");
        let alive = listed(&fixture(model), &flags);
        for name in ["conv2d_3/kernel", "conv2d_3/output", "batch_normalization_3: weight", "conv2d_transpose_1/kernel"]
        {
            assert!(alive.iter().any(|tensor| tensor["name"] == name), "{model}: {name}");
        }
        let mut layers = alive.iter().filter_map(|tensor| tensor["layer"].as_str());
        assert_eq!(layers.find(|layer| layer.contains("__") || layer.contains('/')), None);
        let without = tensors(&fixture(model), &format!("{flags} --folded-norm none"));
        assert!(without < tensors(&fixture(model), &flags) * 9 / 10, "{model}");
    }
}

#[test]
fn the_version_is_read_from_the_names_unless_given() {
    let [two, three] = ["unet_bn", "unet_bn_keras3"].map(fixture);
    let flags = "--size 128 --batch 4 --no-xla";
    assert!(tensors(&three, flags) > tensors(&two, flags) * 5 / 4);
    assert_eq!(tensors(&two, &format!("{flags} --keras 3")), tensors(&three, flags));
    assert_eq!(tensors(&three, &format!("{flags} --keras 2")), tensors(&two, flags));
}

#[test]
fn xla_asks_for_one_block_and_widens_the_margin() {
    let (model, flags) = (fixture("unet_bn_keras3"), "--size 256 --batch 8 --memory 1GiB");
    let (compiled, plain) = (check(&model, flags), check(&model, &format!("{flags} --no-xla")));
    assert_eq!(compiled["failure"]["at"]["operation"], "XlaLaunch");
    assert!(compiled["failure"]["requested"].as_u64().unwrap() > 1024 * MIB);
    assert!(plain["failure"]["requested"].as_u64().unwrap() <= 128 * MIB);
    assert!(compiled["margin"].as_f64().unwrap() > plain["margin"].as_f64().unwrap() + 0.05);
}

#[test]
fn arrays_passed_to_fit_stay_on_the_card() {
    let with_arrays = tensors(UNET, "--size 128 --fit-array 1GiB --fit-array 256MiB");
    assert_eq!(with_arrays, tensors(UNET, "--size 128") + 1280 * MIB);
}

#[test]
fn a_larger_validation_pass_sets_the_peak() {
    let report = check(UNET, "--size 128 --val-size 1024");
    let inference = tensors(UNET, "--size 1024 --mode infer");
    let slots_and_labels = 2 * 124_126_740 + 4 * MIB;
    assert_eq!(report["peak"]["tensors"], inference + slots_and_labels);
}

#[test]
fn a_recomputed_region_keeps_only_its_input() {
    for (model, flags) in [("unet_bn", ""), ("unet_bn_keras3", "--no-xla"), ("unet_bn_keras3", "")] {
        let flags = format!("--size 256 --batch 8 {flags}");
        let is_kept = |flags: &str| {
            let alive = listed(&fixture(model), flags);
            alive.iter().any(|tensor| tensor["layer"] == "conv2d_2" && tensor["kind"] == "activation")
        };
        let checkpointed = format!("{flags} --checkpoint conv2d_2..activation_3");
        assert!(is_kept(&flags) && !is_kept(&checkpointed), "{model} {flags}");
        assert!(tensors(&fixture(model), &checkpointed) < tensors(&fixture(model), &flags));
    }
}

#[test]
fn an_input_gradient_needs_its_result_twice_on_a_gpu() {
    let alive = listed(UNET, "--size 1024 --conv-workspace none --gpu gtx1080 --memory 100GiB");
    let large = |tensor: &&Value| tensor["bytes"].as_u64().unwrap() >= 512 * MIB;
    assert!(
        alive.iter().filter(large).any(|tensor| tensor["role"] == "result buffer" && tensor["kind"] == "temporary")
    );
}

#[test]
fn autotuning_enlarges_only_a_pool_that_grows() {
    let is_autotuning = |tensor: &Value| tensor["role"] == "autotuning";
    assert!(listed(UNET, "--size 512 --memory-growth").iter().any(is_autotuning));
    assert!(!listed(UNET, "--size 512").iter().any(is_autotuning));
}

#[test]
fn what_keras_lacks_is_refused() {
    run("check", UNET, "--size 64 --optimizer radam").refused(&["--optimizer radam", "Keras"]);
    run("check", UNET, "--size 64 --optimizer lion --fused-optimizer").refused(&["--fused-optimizer", "lion"]);
    run("check", UNET, "--size 64 --keras 3 --no-xla --fused-optimizer").refused(&["--fused-optimizer", "Keras 3"]);
    run("check", UNET, "--size 64 --freeze *").refused(&["--freeze", "no weight"]);
}

#[test]
fn an_opaque_call_is_named_and_never_fits() {
    let (mut net, x) = exported();
    let x = conv(&mut net, "conv2d", &x, [8, 4, 1, 1], &[]);
    let y = net.named("model/grouped/PartitionedCall", "PartitionedCall", &[&x], &[]);
    let ran = net.output(&y).run("check", &["--size", "64", "--memory", "8GiB", "--format", "json"]);
    assert_eq!((ran.code, &ran.json()["verdict"]), (2, &json!("unknown")));
    assert!(ran.stdout.contains("grouped/PartitionedCall"), "{ran:#?}");
}

#[test]
fn a_size_past_64_bits_is_an_error() {
    for flags in ["", "--keras 3"] {
        run("check", UNET, &format!("--size 33554432 {flags}")).refused(&["too large"]);
    }
}

fn guess(report: &Value, id: &str) -> Option<String> {
    report["guesses"].as_array().unwrap().iter().find(|guess| guess["id"] == id).map(|guess| guess["text"].to_string())
}

#[test]
fn augmentation_layers_get_a_verdict_and_turn_xla_off() {
    let report = check("tests/data/faults/keras3_augmented.onnx", "--batch 32 --gpu t4");
    assert_eq!(report["verdict"], "fits");
    assert!(guess(&report, "xla-declined").unwrap().contains("random_rotation"));
}

#[test]
fn cudnn_keeps_a_reserve_for_a_recurrent_layer_and_declines_xla() {
    for (op, gates, reserve) in [("LSTM", 4, 5), ("GRU", 3, 6)] {
        let mut net = Net::at_opset(15);
        let x = net.input("x", &[-1, 50, 8]);
        let x = net.op("Transpose", &[&x], &[ints("perm", &[1, 0, 2])]);
        let (w, r) = (net.weight("w", &[1, gates * 32, 8]), net.weight("r", &[1, gates * 32, 32]));
        let y = net.named("text/reader/Rnn", op, &[&x, &w, &r], &[int("hidden_size", 32)]);
        net.output(&y);
        let flags = ["--framework=tensorflow", "--keras=3", "--batch=16", "--loss=mse", "--format=json"];
        let kept = |mode: &str| {
            let alive = net.run("tensors", &[&flags[..], &[mode]].concat()).json();
            let tensors = alive["tensors"].as_array().unwrap();
            tensors
                .iter()
                .find(|tensor| tensor["role"] == "gates and states of each step")
                .map(|found| found["bytes"].clone())
        };
        assert_eq!((kept("--mode=train"), kept("--mode=infer")), (Some(json!(reserve * 16 * 50 * 32 * 4)), None));
        assert!(guess(&net.run("check", &flags).json(), "xla-declined").is_some());
    }
}

#[test]
fn less_usual_operators_keep_what_their_gradients_need() {
    let image = 8 * 32 * 32 * 4;
    // The convolution's result and its gradient are there in any case.
    for (op, attributes, least) in [
        ("Identity", vec![], 2),
        ("LpNormalization", vec![int("axis", 1)], 3),
        ("LpPool", vec![ints("kernel_shape", &[1, 1])], 3),
    ] {
        let (mut net, x) = exported();
        let x = conv(&mut net, "conv2d", &x, [8, 4, 1, 1], &[]);
        let y = net.named("model/last/Op", op, &[&x], &attributes);
        let peak = tensors_of(net.output(&y), "--size 32 --loss mse --memory 1GiB");
        assert!((least * image..(least + 4) * image).contains(&peak), "{op}: {peak}");
    }
}

#[test]
fn a_graph_with_its_own_loss_has_no_labels() {
    let (mut net, x) = exported();
    let x = conv(&mut net, "conv2d", &x, [8, 4, 1, 1], &[]);
    let y = net.named("model/loss/Mean", "ReduceMean", &[&x], &[int("keepdims", 0)]);
    let report = net.output(&y).run("check", &["--size=32", "--memory=1GiB", "--format=json"]).json();
    assert_eq!((&report["verdict"], &report["run"]["loss"]), (&json!("fits"), &json!("none")));
    assert_eq!(report["breakdown"]["inputs"], 4 * 32 * 32 * 4);
    run("check", UNET, "--size 64 --sparse-labels").refused(&["--sparse-labels", "bce"]);
}

#[test]
fn damaged_or_newer_metadata_is_refused() {
    for (value, words) in [("{", "damaged"), (r#"{"format": 1}"#, "damaged"), (r#"{"format": 2}"#, "upgrade")] {
        let (mut net, x) = exported();
        let y = conv(&mut net, "conv2d", &x, [8, 4, 1, 1], &[]);
        let entry = onnx_protobuf::StringStringEntryProto {
            key: "vramplan.keras".into(),
            value: value.into(),
            ..Default::default()
        };
        net.model.metadata_props.push(entry);
        net.output(&y).run("check", &["--size=32"]).refused(&["vramplan.keras", words]);
    }
}

#[test]
fn a_saved_model_says_which_python_it_needs() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("model.keras");
    std::fs::write(&model, b"PK").unwrap();
    let mut command = crate::common::command();
    command.arg("check").arg(&model).env("VRAMPLAN_PYTHON", folder.path().join("no-python"));
    crate::common::finish(&mut command, b"").refused(&["model.keras", "no-python", "VRAMPLAN_PYTHON"]);
}
