//! `vramplan gpus`, and finding this machine's card through a stand-in for nvidia-smi.

use std::process::{Command, Output};

use serde_json::Value;

fn gpus(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vramplan"));
    command.arg("gpus").args(args).env_remove("CUDA_VISIBLE_DEVICES").env_remove("CUDA_DEVICE_ORDER");
    command
}

fn listed(output: &Output) -> Vec<Value> {
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(document["schema_version"], 1);
    document["gpus"].as_array().unwrap().clone()
}

#[test]
fn the_parts_of_every_limit_add_up() {
    let cards = listed(&gpus(&["--format", "json"]).output().unwrap());
    assert!(cards.len() > 100);
    for parts in cards.iter().flat_map(|card| [&card["pytorch"], &card["tensorflow"]]) {
        let names = ["driver", "system", "context", "libraries", "reserve", "usable"];
        assert_eq!(parts["total"], names.iter().map(|name| parts[name].as_u64().unwrap()).sum::<u64>());
    }
}

#[test]
fn the_manual_shows_the_real_comparison() {
    let text = String::from_utf8(gpus(&["gtx1080", "rtx3070"]).output().unwrap().stdout).unwrap();
    assert!(text.contains("1536 MiB"));
    assert!(include_str!("../../docs/cards.md").replace('\r', "").contains(&text), "{text}");
}

#[cfg(unix)]
#[test]
fn detection_asks_nvidia_smi() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("nvidia-smi");
    std::fs::write(&program, "#!/bin/sh\neval \"$SCRIPT\"\n").unwrap();
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755)).unwrap();
    let detect = |script: &str, visible: &str| {
        let mut command = gpus(&["--detect", "--format", "json"]);
        command.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()));
        command.env("SCRIPT", script).env("CUDA_VISIBLE_DEVICES", visible).output().unwrap()
    };

    let two = "echo 'NVIDIA GeForce RTX 3090, 24576, 310, GPU-a, 8.6'; echo 'NVIDIA Z9, 4096, 0, GPU-b, 7.5'";
    let first = &listed(&detect(two, "0,1"))[0];
    assert_eq!((&first["id"], &first["in_use"]), (&"rtx3090".into(), &(310 << 20).into()));
    let unlisted = &listed(&detect(two, "1"))[0];
    assert_eq!((&unlisted["name"], &unlisted["total"]), (&"Z9".into(), &(4u64 << 30).into()));
    assert_eq!(unlisted["tensorflow"]["reserve"], 1050 << 20);

    let old_driver =
        "case $1 in *compute_cap) echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2;; esac
                      echo 'Tesla T4, 15109, 0, GPU-a'";
    assert_eq!(listed(&detect(old_driver, "0"))[0]["id"], "t4");

    for (script, visible) in
        [(two, ""), (two, "-1"), ("echo 'NVIDIA-SMI has failed'; exit 9", "0"), ("exec sleep 600", "0")]
    {
        assert_eq!(detect(script, visible).status.code(), Some(2), "{script} {visible}");
    }
}
