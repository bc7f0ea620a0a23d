//! Keras 3 under XLA, against the buffer assignments of XLA's own GPU compiler.

use crate::common::{repo, vramplan};
use serde_json::Value;

fn check(model: &str, flags: &str) -> Value {
    let fixed = ["check", model, "--format", "json", "--no-remedies", "--conv-workspace", "none", "--gpu", "rtx3090"];
    vramplan(&fixed.into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>()).json()
}

fn fixture(name: &str) -> Option<String> {
    let paths = [format!("tests/data/tensorflow/xla/{name}.onnx"), format!("tests/data/tensorflow/{name}_keras3.onnx")];
    paths.into_iter().find(|path| repo(path).exists())
}

/// Those that the file's last layer does not show.
fn loss_of(name: &str) -> &'static str {
    match name {
        "autoencoder" | "hourglass" => "--loss mse",
        "super_resolution" => "--loss l1",
        "speech_net" => "--loss ctc",
        _ => "",
    }
}

/// The rows of a table that have a fixture: its path, the flags, and all that the compiler allocates.
fn compiled(table: &str) -> Vec<(String, String, f64)> {
    let mut rows = Vec::new();
    for row in csv::Reader::from_path(repo(table)).unwrap().records() {
        let row = row.unwrap();
        let total = row.iter().rev().take(3).map(|bytes| bytes.parse::<f64>().unwrap()).sum();
        rows.extend(fixture(&row[0]).map(|model| (model, format!("{} {}", loss_of(&row[0]), &row[1]), total)));
    }
    rows
}

#[test]
fn peaks_match_the_compilers_buffer_assignment() {
    let mut errors = Vec::new();
    for (model, flags, measured) in compiled("measure/tensorflow/xla.csv") {
        let report = check(&model, &flags);
        let error = report["peak"]["allocated"].as_f64().unwrap() / measured - 1.0;
        assert!((-0.06..0.1).contains(&error), "{model} {flags}: {:+.1}%", error * 100.0);
        assert!(report["margin"].as_f64().unwrap() > -2.0 * error, "{model} {flags}");
        errors.push(error.abs());
    }
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() > 35 && errors[errors.len() / 2] < 0.02, "{errors:?}");
}

/// `fits` does not rest on rematerialization, and what it can save is as the report says.
#[test]
fn a_card_that_is_too_small_only_lowers_the_compilers_figure() {
    for (model, flags, squeezed) in compiled("measure/tensorflow/xla_rematerialized.csv") {
        let share = squeezed / check(&model, &flags)["peak"]["allocated"].as_f64().unwrap();
        assert!((0.7..1.0).contains(&share), "{model} {flags}: {share}");
    }
}

#[test]
fn the_block_names_what_the_compiler_stores() {
    let listed = |name: &str, flags: &[&str]| {
        let ran = vramplan(&[&["tensors", &fixture(name).unwrap(), "--format", "json"], flags].concat());
        ran.json()["tensors"].as_array().unwrap().clone()
    };
    let has = |tensors: &[Value], role: &str, bytes: u64| {
        tensors.iter().any(|tensor| tensor["role"] == role && tensor["bytes"] == bytes)
    };
    // Each figure is that of a buffer in the compiler's scheduled program.
    let classifier = listed("small_cnn", &["--batch", "64", "--conv-workspace", "none"]);
    assert!(has(&classifier, "zeros", 64 * 32 * 126 * 126 * 4));
    let dropped = listed("dropout_net", &["--batch", "32", "--size", "128", "--conv-workspace", "none"]);
    assert!(has(&dropped, "dropout mask", 32 * 32 * 128 * 128));
    let mobile = listed("inverted_net", &["--batch", "32", "--size", "224", "--conv-workspace", "none"]);
    assert!(has(&mobile, "mask", 32 * 144 * 56 * 56) && has(&mobile, "padded copy", 32 * 96 * 113 * 113 * 4));
}

#[test]
fn a_file_of_the_first_release_is_read_as_one_of_today() {
    for flags in ["--batch 4 --size 128", "--batch 4 --size 128 --no-xla --precision amp-fp16"] {
        let [old, new] =
            ["tests/data/tensorflow/unet_bn_4bcc5c5.onnx", &fixture("unet_bn").unwrap()].map(|file| check(file, flags));
        assert_eq!((&old["peak"]["tensors"], &old["margin"]), (&new["peak"]["tensors"], &new["margin"]), "{flags}");
    }
}
