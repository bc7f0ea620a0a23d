//! Detectors and their losses. `measure/pytorch/detection.py` has the same network in PyTorch.

use onnx_protobuf::StringStringEntryProto;
use serde::Deserialize;
use serde_json::Value;

use crate::common::{Net, int, repo};

/// Three levels, each with a head for boxes and one for classes, and for masks if asked.
fn heads(has_masks: bool) -> Net {
    let mut net = Net::new();
    let mut x = net.input("images", &[4, 3, 640, 640]);
    for (level, (width, stride)) in [(3, 8), (16, 2), (16, 2)].into_iter().enumerate() {
        x = net.conv(&format!("levels.{level}"), &x, [16, width, 1, 1], stride);
        let branches = [("boxes", 64), ("classes", 80), ("coefficients", 32)];
        for (branch, channels) in &branches[..2 + usize::from(has_masks)] {
            let y = net.conv(&format!("{branch}.{level}"), &x, [*channels, 16, 1, 1], 1);
            net.output(&y);
        }
    }
    if has_masks {
        let prototypes = net.conv("prototypes", "images", [32, 3, 1, 1], 4);
        net.output(&prototypes);
    }
    net
}

fn from_ultralytics(mut net: Net, task: &str, version: &str) -> Net {
    for (key, value) in [("author", "Ultralytics"), ("task", task), ("version", version)] {
        let entry = StringStringEntryProto { key: key.into(), value: value.into(), ..Default::default() };
        net.model.metadata_props.push(entry);
    }
    net
}

fn check(net: &Net, args: &[&str]) -> Value {
    let plain = ["--conv-workspace", "none", "--optimizer", "sgd", "--format", "json"];
    let limit: &[&str] = if args.contains(&"--memory") { &[] } else { &["--memory", "1024GiB"] };
    net.run("check", &[&plain, limit, args].concat()).json()
}

#[test]
fn the_losses_agree_with_ultralytics() {
    #[derive(Debug, Deserialize)]
    struct Measured {
        version: String,
        objects: String,
        task: String,
        tensors: f64,
    }
    let mut misses = Vec::new();
    let mut rows = csv::Reader::from_path(repo("tests/data/accuracy/detection.csv")).unwrap();
    for row in rows.deserialize::<Measured>().map(Result::unwrap) {
        let net = from_ultralytics(heads(row.task == "segment"), &row.task, &row.version);
        let ratio = check(&net, &["--objects", &row.objects])["peak"]["tensors"].as_f64().unwrap() / row.tensors;
        misses.extend((!(0.94..1.15).contains(&ratio)).then(|| format!("{ratio:.2} times {row:?}")));
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn decoding_and_suppression_do_not_run_in_training() {
    let raw = from_ultralytics(heads(false), "detect", "8.3.0");
    let mut decoded = raw.clone();
    let outputs: Vec<String> = decoded.graph().output.drain(..).map(|output| output.name).collect();
    let [boxes, scores] = [(0, 64), (1, 80)].map(|(branch, channels)| {
        let shape = decoded.ints(&[4, channels, -1]);
        let levels: Vec<String> =
            outputs.iter().skip(branch).step_by(2).map(|level| decoded.op("Reshape", &[level, &shape], &[])).collect();
        decoded.op("Concat", &[&levels[0], &levels[1], &levels[2]], &[int("axis", 2)])
    });
    let chances = decoded.op("Sigmoid", &[&scores], &[]);
    let kept = decoded.op("com.example.Suppress", &[&boxes, &chances], &[]);
    decoded.output(&kept);
    assert_eq!(check(&decoded, &[])["peak"], check(&raw, &[])["peak"]);
    assert_eq!(check(&decoded, &["--mode", "infer"])["verdict"], "unknown");
}

#[test]
fn the_report_gives_the_count_of_boxes_at_which_the_run_stops_fitting() {
    let net = from_ultralytics(heads(false), "detect", "8.3.0");
    let report = check(&net, &["--memory", "1GiB"]);
    assert!(report["guesses"].as_array().unwrap().iter().any(|guess| guess["id"] == "objects"), "{report}");
    let most = report["most_objects"].as_u64().unwrap();
    let verdict =
        |objects: u64| check(&net, &["--memory", "1GiB", "--objects", &objects.to_string()])["verdict"].clone();
    assert_eq!(verdict(most), "fits");
    assert_ne!(verdict(most + 1), "fits");
}

#[test]
fn another_detector_gets_a_warning_that_its_loss_is_left_out() {
    let warning = |net: &Net, args: &[&str]| check(net, args)["warnings"].to_string();
    assert!(warning(&heads(false), &[]).contains("looks like a detector"));
    assert!(!warning(&heads(false), &["--loss", "yolo"]).contains("detector"));
    assert!(!warning(&heads(false), &["--mode", "infer"]).contains("detector"));
}

#[test]
fn options_that_do_not_suit_the_loss_are_refused() {
    heads(false).run("check", &["--loss", "mse", "--objects", "5"]).refused(&["--objects", "yolo"]);
    heads(false).run("check", &["--loss", "yolo-seg"]).refused(&["yolo-seg", "heads"]);
    super::around(|_, x| x.to_owned()).run("check", &["--loss", "yolo"]).refused(&["yolo", "heads"]);
    heads(false).run("check", &["--loss", "ctc"]).refused(&["ctc", "three axes"]);
}
