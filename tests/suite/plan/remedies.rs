use serde_json::Value;

use super::nets::{dense, json, list, number, plain, unet};
use crate::common::{Net, repo, vramplan};

/// The remedies for a run, each checked by giving its flags back to the command.
fn remedies(net: &Net, args: &str) -> Vec<Value> {
    let report = json(net, "check", args);
    for remedy in list(&report["remedies"]) {
        let words: Vec<_> = args.split_whitespace().collect();
        let kept = words.chunks(2).filter(|option| !list(&remedy["without"]).contains(&option[0].into())).flatten();
        let flags = list(&remedy["flags"]).iter().map(|flag| flag.as_str().unwrap());
        let again = json(net, "check", &kept.copied().chain(flags).collect::<Vec<_>>().join(" "));
        assert_eq!((&again["verdict"], &again["peak"]), (&remedy["verdict"], &remedy["peak"]), "{remedy}");
    }
    list(&report["remedies"]).to_vec()
}

fn fitting(remedies: &[Value]) -> Vec<&str> {
    remedies
        .iter()
        .filter(|remedy| remedy["verdict"] == "fits")
        .map(|remedy| remedy["name"].as_str().unwrap())
        .collect()
}

fn named<'a>(remedies: &'a [Value], name: &str) -> &'a Value {
    remedies.iter().find(|remedy| remedy["name"] == name).unwrap_or_else(|| panic!("no {name}: {remedies:#?}"))
}

#[test]
fn those_that_fit_come_first_and_the_mildest_foremost() {
    for (framework, code) in [("pytorch", "torch.autocast"), ("tensorflow --keras 2", "mixed_float16")] {
        let args = format!("--batch 8 --size 256 --memory 2GiB --conv-workspace none --framework {framework}");
        let remedies = remedies(&plain(8, 64), &args);
        assert_eq!(
            fitting(&remedies),
            ["mixed-precision", "smaller-batch", "checkpointing", "smaller-size", "other-card"]
        );
        assert!(remedies[0]["code"].as_str().unwrap().contains(code));
        assert_eq!(named(&remedies, "smaller-batch")["change"], "batch 4, accumulated 2 times");
    }
}

#[test]
fn a_run_that_fits_gets_none() {
    assert!(remedies(&unet(2, 8), "--size 64 --memory 1GiB").is_empty());
}

#[test]
fn checkpointing_takes_no_more_blocks_than_it_must() {
    // Each checkpoint drops the 128 MiB between its block's two convolutions.
    let (net, args) = (plain(12, 64), "--batch 8 --size 256 --conv-workspace none --margin 0");
    let reserved = number(&json(&net, "check", args)["peak"]["reserved"]);
    for blocks in [1, 3, 6] {
        let remedies = remedies(&net, &format!("{args} --memory {}", reserved - (blocks << 27)));
        let remedy = named(&remedies, "checkpointing");
        let chosen = remedy["flags"][1].as_str().unwrap().split(',').count() as u64;
        assert_eq!((chosen, number(&remedy["saving"])), (blocks, blocks << 27), "{remedy}");
    }
}

#[test]
fn heavy_weights_get_a_lighter_optimizer_and_no_smaller_batch() {
    let remedies = remedies(&dense(16384), "--batch 4 --memory 4GiB");
    assert_eq!(fitting(&remedies), ["lighter-optimizer", "other-card"]);
}

#[test]
fn if_none_is_enough_the_smallest_combination_is_given() {
    let remedies = remedies(&plain(8, 64), "--batch 2 --size 1024 --memory 3GiB --conv-workspace none");
    assert_eq!(fitting(&remedies), ["combination", "smaller-size", "other-card"]);
    assert_eq!(remedies[0]["change"], "mixed precision (amp-bf16) + batch 1, accumulated 2 times");
}

#[test]
fn a_data_set_on_the_card_and_a_large_validation_batch_have_their_own() {
    let args = "--size 64 --memory 1GiB --framework tensorflow --fit-array 2GiB";
    assert_eq!(fitting(&remedies(&plain(1, 8), args))[0], "stream-data");
    let args = "--size 256 --memory 1GiB --val-batch 256";
    assert_eq!(fitting(&remedies(&plain(1, 64), args))[0], "smaller-validation-batch");
}

#[test]
fn checkpoint_plans_save_what_pytorch_saves() {
    let mut rows = csv::Reader::from_path(repo("tests/data/plan/checkpoints.csv")).unwrap();
    let rows: Vec<(String, String, u64, String, u64, f64)> = rows.deserialize().map(Result::unwrap).collect();
    assert!(rows.len() >= 8);
    for (model, flags, memory, plan, _, saved) in rows {
        let file = if model == "resnet50" { "accuracy/resnet50.legacy" } else { "plan/classic_unet.training" };
        let check = |more: &str| {
            let args = format!("check tests/data/{file}.onnx {flags} --memory {memory} --margin 5% {more}");
            let fixed = ["--gpu", "rtx3090", "--conv-workspace", "none", "--no-remedies", "--format", "json"];
            vramplan(&args.split_whitespace().chain(fixed).collect::<Vec<_>>()).json()
        };
        let (before, after) = (check(""), check(&format!("--checkpoint {plan}")));
        let promised = number(&before["peak"]["tensors"]) - number(&after["peak"]["tensors"]);
        assert!((promised as f64 / saved - 1.0).abs() < 0.05, "{plan}: {promised} against {saved}");
        assert!(before["verdict"] == "oom" && after["verdict"] != "oom", "{plan}");
    }
}
