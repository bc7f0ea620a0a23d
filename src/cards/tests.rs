use super::detect::{choose, jetson, slice};
use super::{all, find};
use crate::runtime::{PYTORCH, TENSORFLOW};
use crate::units::MIB;

#[test]
fn every_card_is_found_by_its_id_and_has_room() {
    for card in all() {
        assert_eq!(find(&card.id).unwrap().id, card.id);
        assert!((1..card.total).contains(&card.capacity(PYTORCH)), "{}", card.id);
        assert!((1..card.total).contains(&card.capacity(TENSORFLOW)), "{}", card.id);
        if !card.shared {
            assert_eq!(card.capacity(PYTORCH) + card.context(), card.total, "{}", card.id);
        }
        if card.id != "k80" {
            assert_eq!(find(&card.name).unwrap().id, card.id);
        }
    }
}

#[test]
fn names_are_forgiving() {
    for (name, id) in [
        ("NVIDIA GeForce RTX 3090", "rtx3090"),
        ("geforcertx3090", "rtx3090"),
        ("3090-Ti", "rtx3090ti"),
        ("RTX 3090 24GB", "rtx3090"),
        ("4070tis", "rtx4070tisuper"),
        ("NVIDIA A100-SXM4-80GB", "a100-80gb"),
        ("NVIDIA A100 80GB PCIe", "a100-80gb"),
        ("a100_80g", "a100-80gb"),
        ("A10G", "a10g"),
        ("Tesla V100S-PCIE-32GB", "v100s"),
        ("Tesla K80", "k80"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("h100-sxm", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA RTX A6000", "a6000"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "rtxpro6000"),
        ("NVIDIA GeForce RTX 3050 6GB Laptop GPU", "rtx3050-laptop-6gb"),
        ("rtx 4090 mobile", "rtx4090-laptop"),
        ("GeForce RTX 2070 with Max-Q Design", "rtx2070"),
        ("NVIDIA TITAN RTX", "titanrtx"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "a100-1g.5gb"),
        ("NVIDIA Tegra X1", "jetson-nano"),
        ("xavier-nx", "jetson-xavier-nx"),
    ] {
        assert_eq!(find(name).map(|card| card.id), Ok(id.to_owned()), "{name}");
    }
}

#[test]
fn a_name_of_several_sizes_says_which_it_took() {
    for (name, id) in [("a100", "a100-40gb"), ("V100", "v100-16gb"), ("4060 Ti", "rtx4060ti-8gb"), ("3060", "rtx3060")]
    {
        let card = find(name).unwrap();
        assert_eq!(card.id, id);
        assert!(card.note.unwrap().contains("there is also"));
    }
    assert_eq!(find("a100-80gb").unwrap().note, None);
}

#[test]
fn a_wrong_name_gets_suggestions() {
    for (name, near) in [("rtx3900", "rtx3090"), ("a100-60gb", "a100-40gb or a100-80gb"), ("rtx4090 8GB", "rtx4090")] {
        assert!(find(name).unwrap_err().hint().unwrap().contains(near), "{name}");
    }
    for name in ["", "nvidia", "radeon", "\u{1f600}", "99999999999999999999999gb", "rtx 2000 ada laptop"] {
        assert!(find(name).is_err(), "{name}");
    }
}

/// The largest `Created device ... with N MB` in public logs from Linux.
#[test]
fn tensorflow_limits_match_real_logs() {
    for (name, mib) in [
        ("p100", 15405),
        ("v100-16gb", 14777),
        ("t4", 13757),
        ("rtx3080", 8066),
        ("rtx3090", 22446),
        ("rtx4090", 22288),
        ("a6000", 46866),
        ("a100-40gb", 38482),
        ("l4", 20967),
        ("h100", 78763),
    ] {
        let limit = find(name).unwrap().capacity(TENSORFLOW) as f64 / MIB as f64;
        assert!((limit / f64::from(mib) - 1.0).abs() < 0.025, "{name}: {limit} against {mib}");
    }
}

/// Used device memory less PyTorch's reserved, in milabench's ConvNeXt runs at batch 64 under AMP.
#[test]
fn contexts_match_real_cards() {
    for (name, mib) in [("h100", 1273), ("l40s", 859)] {
        assert!((find(name).unwrap().context() / MIB).abs_diff(mib) < 150, "{name}");
    }
}

#[test]
fn the_visible_device_is_chosen_as_cuda_would() {
    let listing =
        "NVIDIA GeForce GTX 1080, 8192, 400, GPU-aa, 6.1\nNVIDIA GeForce RTX 4060 Ti, 16380, 2, GPU-bb, 8.9\n";
    let id = |device, bus_order| choose(listing, device, bus_order).map(|card| card.id);
    assert_eq!(id("0", false).unwrap(), "rtx4060ti-16gb");
    assert_eq!(id("0", true).unwrap(), "gtx1080");
    assert_eq!(id("GPU-a", false).unwrap(), "gtx1080");
    assert_eq!((id("2", false), id("NoDevFiles", false)), (None, None));
}

#[test]
fn a_reported_total_overrules_the_table() {
    let capacity = |line| choose(line, "0", false).unwrap().capacity(PYTORCH);
    assert_eq!(capacity("GeForce RTX 2080 Ti, 11019, 0, GPU-a"), find("rtx2080ti").unwrap().capacity(PYTORCH));
    assert_eq!(capacity("NVIDIA A40, 49140, 0, GPU-a, 8.6"), find("a40").unwrap().capacity(PYTORCH) + 3072 * MIB);
    assert!(capacity("NVIDIA GeForce RTX 4090, 49140, 0, GPU-a, 8.9") > 47_000 * MIB);
}

#[test]
fn a_slice_is_found_by_its_uuid() {
    let listing = "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)\n  MIG 3g.20gb Device 0: (UUID: MIG-bb)\n  MIG 1g.5gb Device 1: (UUID: MIG-cc)\n";
    assert_eq!(slice(listing, "MIG-cc").unwrap().id, "a100-1g.5gb");
}

#[test]
fn a_jetson_is_known_by_its_chip_and_its_ram() {
    let board = |chip, model, kib: u64| jetson(chip, model, &format!("MemTotal:  {kib} kB\n")).map(|card| card.id);
    let orin = "nvidia,p3767-0005\0nvidia,tegra234\0";
    assert_eq!(board(orin, "NVIDIA Jetson Orin Nano Developer Kit\0", 7_802_000).unwrap(), "jetson-orin-nano");
    assert_eq!(board(orin, "NVIDIA Orin NX Developer Kit\0", 7_802_000).unwrap(), "jetson-orin-nx-8gb");
    assert_eq!(board("nvidia,tegra186\0", "quill\0", 8_038_000).unwrap(), "jetson-tx2");
    assert_eq!(board("brcm,bcm2711\0", "Raspberry Pi 4\0", 4_000_000), None);
}
