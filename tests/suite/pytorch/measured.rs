//! Peaks that were measured with PyTorch; tests/data/accuracy/README.md says how.

use std::collections::HashMap;

use serde_json::Value;

use crate::common::{repo, vramplan};

/// The runs that vramplan overestimates, with their errors in `allocated` and `reserved`. Under `no_grad` a tensor
/// lives as long as the model's variables, which the file does not show. The frozen run's cause is not known.
const KNOWN_ERRORS: [(&str, &str, [f64; 2]); 4] = [
    ("models/unet.onnx", "--mode infer", [0.163, 0.096]),
    ("models/unet.onnx", "--val-size", [0.24, 0.225]),
    ("models/unet.onnx", "--freeze", [0.0, 0.127]),
    ("models/unet3d.onnx", "--mode infer", [0.132, 0.137]),
];

fn rows(file: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_path(repo("tests/data/accuracy").join(file)).unwrap().deserialize().map(Result::unwrap).collect()
}

fn check(model: &str, flags: &str, more: &[&str]) -> Value {
    let flags: Vec<&str> = flags.split(' ').collect();
    vramplan(&[&["check", model, "--no-remedies", "--format", "json"], &flags[..], more].concat()).json()
}

fn error(report: &Value, field: &str, truth: &str) -> f64 {
    report["peak"][field].as_f64().unwrap() / truth.parse::<f64>().unwrap() - 1.0
}

#[test]
fn peaks_agree_with_pytorch_on_the_null_device() {
    let null_device = ["--gpu", "rtx3090", "--conv-workspace", "none", "--memory"];
    let mut misses = Vec::new();
    for row in rows("null-device.csv") {
        let report = check(&row["model"], &row["flags"], &[&null_device[..], &["1024GiB"]].concat());
        let (allocated, reserved) =
            (error(&report, "allocated", &row["allocated"]), error(&report, "reserved", &row["reserved"]));
        let known = KNOWN_ERRORS.iter().find(|(model, flag, _)| row["model"] == *model && row["flags"].contains(flag));
        let expected = known.map_or([0.0; 2], |&(.., errors)| errors);
        if report["verdict"] != "fits"
            || (allocated - expected[0]).abs() > 0.01
            || (reserved - expected[1]).abs() > 0.06
        {
            misses.push(format!("{} {}: {allocated:+.3} {reserved:+.3}", row["model"], row["flags"]));
        }
        if !row["fails_in"].is_empty() {
            let report = check(&row["model"], &row["flags"], &[&null_device[..], &[&row["fails_in"]]].concat());
            assert_ne!(report["verdict"], "fits", "{row:?}");
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn older_releases_agree_with_themselves_on_the_null_device() {
    let null_device = ["--gpu", "rtx3090", "--conv-workspace", "none", "--memory", "1024GiB"];
    for row in rows("releases.csv") {
        let error = error(&check(&row["model"], &row["flags"], &null_device), "allocated", &row["allocated"]);
        assert!(error.abs() < 0.02, "{error:+.3} for {row:?}");
    }
}

#[test]
fn verdicts_and_peaks_agree_with_real_cards() {
    let mut errors: HashMap<String, Vec<f64>> = HashMap::new();
    for row in rows("real-cards.csv") {
        let report = check(&format!("tests/data/accuracy/{}", row["model"]), &row["flags"], &[]);
        // timm's benchmark tries its batches in one process, so a failure there may be that of a used cache.
        let right: &[&str] = match (row["outcome"].as_str(), row["source"].as_str()) {
            ("oom", "timm") => &["oom", "tight"],
            ("oom", _) => &["oom"],
            _ => &["fits", "tight"],
        };
        assert!(right.iter().any(|verdict| report["verdict"] == *verdict), "{} for {row:?}", report["verdict"]);
        if row["outcome"] == "ran" {
            errors.entry(row["source"].clone()).or_default().push(error(&report, &row["field"], &row["bytes"]).abs());
        }
    }
    let medians = [
        ("xmem", 0.04),
        ("milabench", 0.01),
        ("milabench-resnet152", 0.04),
        ("milabench-resnet152-ddp", 0.04),
        ("mmaction2", 0.03),
        ("torch-preflight", 0.07),
        ("gpumemnet", 0.07),
    ];
    for (source, most) in medians {
        let errors = errors.get_mut(source).unwrap();
        errors.sort_by(f64::total_cmp);
        assert!(errors[errors.len() / 2] < most, "{source}: {errors:?}");
    }
}

#[test]
fn a_unet_at_full_resolution_fails_and_names_its_widest_layers() {
    let flags = "--gpu rtx3070 --batch 2 --size 1024 --loss bce";
    let report = check("models/unet.onnx", flags, &[]);
    assert_eq!(report["verdict"], "oom");
    let widest = report["findings"].as_array().unwrap().iter().find(|finding| finding["layer"] == "up.3.0").unwrap();
    assert_eq!(widest["shape"], serde_json::json!([2, 128, 1024, 1024]));
}

#[test]
fn peaks_agree_with_an_h100() {
    let files = HashMap::from([
        ("classic_unet", "models/unet.onnx"),
        ("convnext_tiny", "tests/data/accuracy/convnext_tiny.legacy.onnx"),
        ("detector", "models/detector.onnx"),
        ("dropout_cnn", "tests/data/accuracy/dropout_cnn.training.onnx"),
        ("lraspp", "tests/data/accuracy/lraspp.legacy.onnx"),
        ("mobilenet_v2", "tests/data/accuracy/mobilenet_v2.legacy.onnx"),
        ("monai_dynunet", "models/unet3d.onnx"),
        ("regnet_y_400mf", "tests/data/accuracy/regnet_y_400mf.legacy.onnx"),
        ("resnet50", "models/resnet50.onnx"),
        ("vgg16", "tests/data/accuracy/vgg16.training.onnx"),
    ]);
    let mut errors = Vec::new();
    for row in [rows("h100/peaks.csv"), rows("h100/benchmark.csv")].concat() {
        let Some(file) = files.get(row["model"].as_str()).filter(|_| !row["flags"].contains("infer")) else { continue };
        let report = check(file, &row["flags"], &["--gpu", "h100", "--framework-version", "2.11"]);
        // The steady peak leaves out the trials of cudnn.benchmark.
        let error = error(&report, "allocated", &row["steady_allocated"]);
        assert!(error.abs() < 0.05, "{error:+.3} for {row:?}");
        errors.push(error.abs());
    }
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() > 50 && errors[errors.len() / 2] < 0.005, "{errors:?}");
}
