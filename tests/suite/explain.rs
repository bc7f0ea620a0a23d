//! `vramplan explain`, alone and joined to a model. The formats and their damage are tested beside the parser.

use crate::common::{Ran, command, finish, repo, vramplan};
use serde_json::{Value, json};

const UNET: &str = "models/keras_unet.onnx";

fn explain(log: &str, args: &[&str]) -> Ran {
    finish(command().args(["explain", "-"]).args(args), log.as_bytes())
}

fn joined(log: &str, model: &str, args: &[&str]) -> Value {
    explain(log, &[&["--model", model, "--format", "json"], args].concat()).json()
}

fn tensorflow(shape: &str, op: &str, limit: u64, in_use: u64) -> String {
    format!(
        "Stats:\nLimit: {limit}\nInUse: {in_use}\nMaxInUse: {in_use}\nNumAllocs: 600\n\
         OOM when allocating tensor with shape[{shape}] and type float\n [[node {op}]]\n"
    )
}

#[test]
fn the_manual_shows_the_real_report() {
    let ran = vramplan(&["explain", "tests/data/explain/tensorflow.log"]);
    assert_eq!(ran.code, 0);
    assert!(std::fs::read_to_string(repo("docs/explain.md")).unwrap().contains(&ran.stdout), "{}", ran.stdout);
}

#[test]
fn a_log_without_a_failure_is_no_answer() {
    let ran = explain("Epoch 1/2\nAllocation of 411041792 exceeds 10% of free system memory.", &["--format", "json"]);
    let document = ran.json();
    assert_eq!((ran.code, &document["causes"], &document["requested"]), (2, &json!([]), &Value::Null));
    assert!(document["notes"][0].as_str().unwrap().contains("392 MiB"));
}

#[test]
fn mistakes_are_named() {
    vramplan(&["explain", "missing.log"]).refused(&["missing.log"]);
    vramplan(&["explain", "tests"]).refused(&["folder"]);
    vramplan(&["explain", UNET]).refused(&["--model"]);
    explain("", &["--batch", "4"]).refused(&["--model"]);
}

#[test]
fn a_name_from_the_log_cannot_drive_the_terminal() {
    let log = "while running Conv node. Name:'a\u{7}\u{1b}[2Jb' Failed to allocate memory for requested buffer of size 4096\n";
    assert!(explain(log, &[]).stdout.contains(" in ab "));
    assert!(explain("npu: \u{202e}out of memory", &[]).stdout.contains(r"\u{202e}out"));
}

#[test]
fn the_shape_gives_the_batch_and_the_size_and_what_is_offered_fits() {
    let log = tensorflow(
        "1,128,1024,1024",
        "gradient_tape/model/conv2d_20/Conv2D/Conv2DBackpropInput",
        6427901952,
        5546784512,
    );
    let model = &joined(&log, UNET, &[])["model"];
    assert_eq!(
        (&model["batch"], &model["size"], &model["layer"]),
        (&json!(1), &json!([1024, 1024]), &json!("conv2d_20"))
    );
    assert_eq!((&model["at"]["operation"], &model["unaccounted"]), (&json!("Conv2DBackpropInput"), &Value::Null));
    let size = model["largest_size"][0].to_string();
    let check = vramplan(&["check", UNET, "--memory", "6427901952", "--size", &size, "--format", "json"]);
    assert_eq!(check.json()["verdict"], "fits");
}

#[test]
fn a_deep_layer_gives_the_size_in_either_layout() {
    for shape in ["6,256,96,160", "6,96,160,256"] {
        let model = &joined(&tensorflow(shape, "model/conv2d_5/Relu", 4 << 30, 4 << 30), UNET, &[])["model"];
        assert_eq!((&model["batch"], &model["size"]), (&json!(6), &json!([384, 640])), "{shape}");
    }
}

#[test]
fn memory_beyond_the_model_is_pointed_out() {
    let chunks = "90 Chunks of size 67108864 totalling 5.62GiB\n";
    let log = chunks.to_owned() + &tensorflow("4,64,256,256", "model/conv2d_1/Relu", 6 << 30, 6 << 30);
    let document = joined(&log, UNET, &[]);
    assert!(document["model"]["unaccounted"].as_u64().unwrap() > 5 << 30);
    assert!(document["holders"][0]["label"].as_str().unwrap().contains("the model holds 1"));
    assert_eq!(document["model"]["check"]["verdict"], "fits");
}

#[test]
fn no_place_is_named_that_the_replay_does_not_reach() {
    // At 2 GiB this run fails early in its forward pass, and the log's operation is in the backward pass.
    let op = "gradient_tape/model/conv2d_20/Conv2D/Conv2DBackpropInput";
    let model = &joined(&tensorflow("1,128,1024,1024", op, 2 << 30, 2 << 30), UNET, &[])["model"];
    assert_eq!(model["check"]["failure"]["at"]["phase"], "forward");
    assert_eq!((&model["at"], &model["matches_log"]), (&model["check"]["failure"]["at"], &json!(false)));
    assert!(model["unaccounted"].is_null());
}

#[test]
fn pytorch_figures_give_the_batch() {
    let options = ["--framework", "pytorch", "--size", "512"];
    let check =
        vramplan(&[&["check", UNET, "--memory", "7GiB", "--batch", "8", "--format", "json"], &options[..]].concat());
    let failure = &check.json()["failure"];
    let mib = |field: &str| failure[field].as_f64().unwrap() / 1048576.0;
    let log = format!(
        "CUDA out of memory. Tried to allocate {:.2} MiB (GPU 0; 8.00 GiB total capacity; {:.2} MiB already allocated; \
         0 bytes free; 7.00 GiB reserved in total by PyTorch)",
        mib("requested"),
        mib("in_use")
    );
    let model = &joined(&log, UNET, &options[2..])["model"];
    assert_eq!((&model["batch"], &model["check"]["verdict"]), (&json!(8), &json!("oom")));
    let without_size = joined(&log, UNET, &[]);
    assert!(without_size["model"].is_null() && without_size["notes"].to_string().contains("--size"));
}
