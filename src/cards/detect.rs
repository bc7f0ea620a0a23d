//! Finds this machine's card, without loading CUDA.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use super::names::Spelling;
use super::{Card, all, overhead, sizes_of};
use crate::cards::Architecture;
use crate::units::{GIB, KIB, MIB};

/// Without persistence mode nvidia-smi takes a second or two; with a wedged driver it never returns.
const PATIENCE: Duration = Duration::from_secs(4);

/// The chips in `/proc/device-tree/compatible`, and their compute capabilities.
const TEGRAS: [(&str, u32); 5] =
    [("tegra210", 53), ("tegra186", 62), ("tegra194", 72), ("tegra234", 87), ("tegra264", 110)];

/// This machine's first card, if it has one. Only the command line calls this.
pub(crate) fn detect() -> Option<Card> {
    let visible = env::var("CUDA_VISIBLE_DEVICES").ok();
    let first = visible.as_deref().map_or("0", |list| list.split(',').next().unwrap_or(list).trim());
    if first.is_empty() || first.starts_with('-') {
        return None;
    }
    let read = |path| fs::read_to_string(path).ok();
    let board =
        || jetson(&read("/proc/device-tree/compatible")?, &read("/proc/device-tree/model")?, &read("/proc/meminfo")?);
    board()
        .or_else(|| if first.starts_with("MIG-") { slice(&nvidia_smi(&["-L"]).ok()?, first) } else { discrete(first) })
}

enum NoAnswer {
    Refused,
    Unavailable,
}

fn nvidia_smi(args: &[&str]) -> Result<String, NoAnswer> {
    let mut command = Command::new("nvidia-smi");
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|_| NoAnswer::Unavailable)?;
    let stdout = child.stdout.take().ok_or(NoAnswer::Unavailable)?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut text = String::new();
        sender.send(stdout.take(MIB).read_to_string(&mut text).map(|_| text))
    });
    let output = receiver.recv_timeout(PATIENCE);
    // It may be stuck in the driver, where waiting for it would hang too.
    let _ = child.kill();
    let text = output.ok().and_then(Result::ok).ok_or(NoAnswer::Unavailable)?;
    if text.contains("not a valid field") { Err(NoAnswer::Refused) } else { Ok(text) }
}

fn discrete(device: &str) -> Option<Card> {
    let query = |more| {
        nvidia_smi(&[&format!("--query-gpu=name,memory.total,memory.used,uuid{more}"), "--format=csv,noheader,nounits"])
    };
    let listing = match query(",compute_cap") {
        // Drivers before 510 don't know the field.
        Err(NoAnswer::Refused) => query(""),
        answer => answer,
    };
    choose(&listing.ok()?, device, env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID"))
}

/// `device` is an entry of `CUDA_VISIBLE_DEVICES`: an index, or the start of a UUID.
pub(super) fn choose(listing: &str, device: &str, bus_order: bool) -> Option<Card> {
    let mut cards: Vec<_> = listing.lines().filter_map(listed).collect();
    let Ok(index) = device.parse::<usize>() else {
        return cards.into_iter().find(|(uuid, _)| uuid.starts_with(device)).map(|(_, card)| card);
    };
    if !bus_order {
        // nvidia-smi lists cards by bus, and CUDA numbers them fastest first.
        cards.sort_by_key(|(_, card)| std::cmp::Reverse((card.architecture.0 / 10, card.sms)));
    }
    cards.into_iter().nth(index).map(|(_, card)| card)
}

fn listed(line: &str) -> Option<(&str, Card)> {
    let mut cells = line.split(',').map(str::trim);
    let mib = |cell: Option<&str>| cell?.trim_end_matches(" MiB").parse::<u32>().ok().map(|mib| u64::from(mib) * MIB);
    let (name, total, in_use, uuid) =
        (cells.next()?, mib(cells.next())?, mib(cells.next()), cells.next().unwrap_or(""));
    let capability = cells.next().and_then(|cell| cell.parse::<f64>().ok());
    let reported = capability.map(|cc| Architecture((cc * 10.0).round() as u32));
    let known = sizes_of(&Spelling::of(name)).into_iter().min_by_key(|card| card.total.abs_diff(total));
    let card = match known.filter(|card| reported.is_none_or(|architecture| architecture == card.architecture)) {
        // Older drivers leave their own share out of the total.
        Some(card) if (card.total - card.driver..=card.total).contains(&total) => {
            Card { total, driver: total - (card.total - card.driver), ..card }
        }
        // ECC changes the total, and so does a size that the table lacks.
        Some(card) if card.total.abs_diff(total) < total / 8 => Card { total, ..card },
        Some(card) => Card { sms: card.sms, note: None, ..unlisted(name, total, card.architecture) },
        None => unlisted(name, total, reported.unwrap_or(Architecture(61))),
    };
    Some((uuid, Card { in_use, ..card }))
}

/// nvidia-smi doesn't count multiprocessors. Few cards have more than 5 to the GiB.
fn unlisted(name: &str, total: u64, architecture: Architecture) -> Card {
    let gb = total.div_ceil(GIB);
    Card {
        id: name.to_owned(),
        name: name.trim_start_matches("NVIDIA ").to_owned(),
        architecture,
        gb,
        total,
        driver: overhead::driver(architecture, total),
        sms: (5 * gb).min(160),
        shared: false,
        usual: false,
        in_use: None,
        note: Some(format!("The {name} is not in the table of cards, so its overhead is estimated from its size.")),
    }
}

/// Finds a multi-instance slice in the output of `nvidia-smi -L`.
pub(super) fn slice(listing: &str, uuid: &str) -> Option<Card> {
    let mut parent = "";
    for line in listing.lines().map(str::trim) {
        if let Some((_, card)) = line.strip_prefix("GPU ").and_then(|rest| rest.split_once(": ")) {
            parent = card.split(" (").next()?;
        } else if line.contains(uuid) {
            return super::find(&format!("{parent} {}", line.split_whitespace().nth(1)?)).ok();
        }
    }
    None
}

pub(super) fn jetson(compatible: &str, model: &str, meminfo: &str) -> Option<Card> {
    let architecture = Architecture(TEGRAS.iter().find(|(chip, _)| compatible.contains(chip))?.1);
    let kib = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"))?.split_whitespace().next()?;
    let total = u64::from(kib.parse::<u32>().ok()?) * KIB;
    let model = model.trim_matches(['\0', '\n', ' ']);
    let named = Spelling::of(model).model;
    let boards = all().iter().filter(|card| card.shared && card.architecture == architecture);
    let board = boards
        .filter(|card| card.total.abs_diff(total) < total / 4)
        .max_by_key(|card| named.contains(&Spelling::of(&card.id).model));
    let card = board.cloned().unwrap_or_else(|| Card { sms: 20, ..unlisted(model, total, architecture) });
    Some(Card { total, driver: 0, shared: true, ..card })
}
