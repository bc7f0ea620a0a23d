use serde_json::json;

use super::nets::{dense, json, list, number, plain, run, unet};

#[test]
fn the_largest_batch_is_the_last_that_a_full_sweep_calls_fits() {
    for framework in ["pytorch", "tensorflow"] {
        let (net, args) = (unet(2, 16), format!("--size 128 --memory 1GiB --framework {framework}"));
        let sweep = json(&net, "sweep", &format!("{args} --batch 1..128"));
        let fitting =
            || list(&sweep["runs"]).iter().filter(|run| run["verdict"] == "fits").map(|run| number(&run["batch"]));
        let found = json(&net, "batch", &args);
        assert!(fitting().max() < Some(110), "the sweep must pass the limit");
        assert_eq!(found["batch"].as_u64(), fitting().max());
        assert_eq!(found["multiple_of_8"].as_u64(), fitting().filter(|batch| batch % 8 == 0).max());
        assert_eq!(found["power_of_two"].as_u64(), fitting().filter(|batch| batch.is_power_of_two()).max());
    }
}

#[test]
fn accumulation_reaches_the_target_and_fits() {
    let (net, args) = (plain(2, 32), "--size 128 --memory 1GiB");
    let plan = json(&net, "batch", &format!("{args} --target-batch 512"))["accumulation"].clone();
    let (batch, steps) = (number(&plan["batch"]), number(&plan["steps"]));
    assert_eq!(batch * steps, 512);
    assert_eq!(json(&net, "check", &format!("{args} --batch {batch} --accumulate {steps}"))["verdict"], "fits");
    assert_eq!(json(&net, "batch", &format!("{args} --target-batch 4"))["accumulation"]["steps"], 1);
    run(&net, "batch", &format!("{args} --target-batch 4 --mode infer")).refused(&["--target-batch"]);
}

#[test]
fn if_no_batch_fits_it_exits_1_with_remedies() {
    let ran = run(&plain(2, 64), "batch", "--size 1024 --memory 1GiB --format json");
    let found = ran.json();
    assert_eq!((ran.code, &found["batch"], &found["check"]["remedies"][0]["verdict"]), (1, &json!(0), &json!("fits")));
}

#[test]
fn several_cards_give_a_row_each() {
    let net = plain(2, 32);
    let table = json(&net, "batch", "--size 256 --gpu rtx3090,t4");
    let alone = ["rtx3090", "t4"].map(|gpu| json(&net, "batch", &format!("--size 256 --gpu {gpu}"))["batch"].clone());
    assert_eq!(
        [&table["cards"][0]["batch"], &table["cards"][1]["batch"], &table["batch"]],
        [&alone[0], &alone[1], &alone[1]]
    );
}

#[test]
fn a_search_needs_a_limit() {
    for command in ["batch", "size"] {
        run(&plain(1, 8), command, "--size 64").refused(&["--gpu", "--memory"]);
    }
}

#[test]
fn the_largest_size_is_the_last_that_a_full_sweep_calls_fits() {
    let (net, args) = (unet(4, 8), "--batch 2 --memory 256MiB");
    let sweep = json(&net, "sweep", &format!("{args} --size 8..800:8"));
    let last = list(&sweep["runs"]).iter().rfind(|run| run["verdict"] == "fits").unwrap();
    // 100 is a size that the network refuses, which only gives the proportions.
    for start in ["", "--size 100", "--size 4096"] {
        let found = json(&net, "size", &format!("{args} {start}"));
        assert_eq!((&found["size"], &found["steps"]), (&last["size"], &json!([16, 16])), "{start}");
    }
}

#[test]
fn a_size_keeps_its_proportions_or_its_held_axes() {
    let size = |args: &str| -> Vec<u64> {
        list(&json(&unet(3, 8), "size", &format!("--memory 1GiB {args}"))["size"]).iter().map(number).collect()
    };
    let wide = size("--size 90x160");
    assert!(wide[0] % 8 == 0 && wide[1] % 8 == 0 && wide[0].abs_diff(wide[1] * 9 / 16) <= 4, "{wide:?}");
    let held = size("--size 64x64 --hold height");
    assert!(held[0] == 64 && held[1] > 10_000, "{held:?}");
    assert!(size("--multiple-of 100").iter().all(|length| length % 200 == 0));
    run(&unet(3, 8), "size", "--memory 1GiB --size 64 --hold depth").refused(&["depth"]);
    run(&unet(3, 8), "size", "--memory 1GiB --size 64 --hold h,w").refused(&["no axis"]);
}

#[test]
fn a_network_of_one_size_says_which_layer_fixes_it() {
    let found = json(&dense(10), "size", "--memory 1GiB");
    assert_eq!(found["size"], json!([32, 32]));
    let reason = found["fixed"].as_str().unwrap();
    assert!(reason.contains("fc") && reason.contains(&(16 * 64 * 64).to_string()), "{reason}");
    let none = run(&dense(16384), "size", "--memory 1GiB --format json");
    assert_eq!((none.code, &none.json()["size"]), (1, &json!(null)));
}

#[test]
fn each_cell_of_a_sweep_is_what_check_says() {
    let net = unet(2, 16);
    let ran = run(&net, "sweep", "--memory 300MiB --batch 1,8 --size 64,130,128x512 --format json");
    let sweep = ran.json();
    assert_eq!((ran.code, list(&sweep["runs"]).len()), (0, 6));
    for cell in list(&sweep["runs"]) {
        let args = format!("--memory 300MiB --batch {} --size {}x{}", cell["batch"], cell["size"][0], cell["size"][1]);
        if cell["size"][0] == 130 {
            assert!(cell["peak"].is_null() && cell["reason"].as_str().unwrap().contains("Concat"), "{cell}");
        } else {
            let report = json(&net, "check", &args);
            assert_eq!((&cell["verdict"], &cell["peak"]), (&report["verdict"], &report["peak"]));
        }
    }
}

#[test]
fn a_sweep_fails_if_nothing_in_it_can_run() {
    assert_eq!(run(&unet(2, 16), "sweep", "--memory 10MiB --batch 1,2 --size 512").code, 1);
    run(&unet(2, 16), "sweep", "--batch 1,2 --size 130").refused(&["Concat"]);
    run(&unet(2, 16), "sweep", "--batch 1..200 --size 1..200").refused(&["10000"]);
}
