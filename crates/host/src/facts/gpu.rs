//! NVIDIA cards, as the PCI bus and the driver report them.

use std::collections::BTreeMap;

use cluster_core::{
    model::names::{GpuType, GpuUuid, built_in, join},
    spec::PciAddress,
};

#[derive(Clone, Debug, Default)]
pub struct GpuFacts {
    /// Every card on the bus, with what the driver knows of it, if anything.
    pub cards: BTreeMap<PciAddress, Option<Card>>,
    pub has_driver_tools: bool,
    /// What nvidia-smi printed beside its report, or in its place.
    pub error_lines: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub uuid: GpuUuid,
    pub product: String,
    /// The short form of `product`.
    pub kind: GpuType,
    /// Its memory, as its name or else its driver gives it.
    pub gib: Option<u64>,
    /// The N of /dev/nvidiaN, which need not be its index.
    pub minor: u16,
    pub mig: bool,
}

impl GpuFacts {
    /// `reports` are outputs of `nvidia-smi -q -x`: for all cards, and if that failed for each.
    pub(super) fn parse<'a>(on_bus: &str, reports: impl IntoIterator<Item = &'a str>) -> Self {
        let on_bus = on_bus.lines().filter_map(|line| line.parse().ok());
        let mut facts = Self { cards: on_bus.map(|it| (it, None)).collect(), ..Self::default() };
        for report in reports {
            facts.has_driver_tools = true;
            for (address, card) in report.split("<gpu ").skip(1).filter_map(card) {
                let known = facts.cards.entry(address).or_default();
                *known = known.take().or(card);
            }
            if facts.error_lines.is_empty() {
                facts.error_lines = error_lines(report);
            }
        }
        facts
    }
}

/// Reads one card's part of a report. The whole is often not valid XML: process names hold what
/// their users like, a failed card's error lands in the middle, and some drivers leave tags open.
/// So only the few elements that we need are parsed, which all come before the processes.
fn card(text: &str) -> Option<(PciAddress, Option<Card>)> {
    let address = text.strip_prefix("id=\"")?.split('"').next()?.parse().ok()?;
    let text = text.split("<processes>").next()?;
    let value_in = |text: &str, tag: &str| {
        let (start, end) = (text.find(&format!("<{tag}>"))?, format!("</{tag}>"));
        let element =
            roxmltree::Document::parse(text[start..].split_inclusive(&end).next()?).ok()?;
        Some(element.root_element().text()?.trim().to_owned())
    };
    let value = |tag: &str| value_in(text, tag);
    let measured_gib = || {
        let total = value_in(text.split_once("<fb_memory_usage>")?.1, "total")?;
        Some(total.strip_suffix(" MiB")?.parse::<u64>().ok()?.div_ceil(1024))
    };
    let card = || {
        let product = value("product_name")?;
        Some(Card {
            uuid: value("uuid")?.parse().ok()?,
            kind: kind(&product),
            gib: named_gib(&product).or_else(measured_gib),
            product,
            minor: value("minor_number")?.parse().ok()?,
            mig: value("current_mig").is_some_and(|mode| mode == "Enabled"),
        })
    };
    Some((address, card()))
}

/// The 80 of "NVIDIA A100-SXM4-80GB".
fn named_gib(product: &str) -> Option<u64> {
    product.split([' ', '-']).find_map(|word| word.strip_suffix("GB")?.parse().ok())
}

#[cfg(any(test, feature = "fixtures"))]
impl Card {
    pub fn sample(product: &str, minor: u16) -> Self {
        let (uuid, gib) = (built_in(&format!("GPU-{minor}")), named_gib(product));
        Self { uuid, product: product.into(), kind: kind(product), gib, minor, mig: false }
    }
}

/// The lines that are not XML.
fn error_lines(report: &str) -> String {
    let lines =
        report.lines().map(str::trim).filter(|it| !it.is_empty() && !it.contains(['<', '>']));
    join(lines, "\n")
}

/// The short name that people type: "NVIDIA GeForce RTX 3080 Ti" is `rtx3080ti`.
pub fn kind(product: &str) -> GpuType {
    const NOISE: [&str; 12] = [
        "nvidia",
        "geforce",
        "tesla",
        "quadro",
        "generation",
        "gpu",
        "laptop",
        "edition",
        "workstation",
        "server",
        "blackwell",
        "pcie",
    ];
    let product = product.to_lowercase();
    let is_packaging = |word: &str| {
        word.starts_with("sxm")
            || word.starts_with("hbm")
            || word.strip_suffix("gb").is_some_and(|size| size.parse::<u32>().is_ok())
    };
    let words = product.split(|c: char| !c.is_ascii_alphanumeric());
    let name: String = words.filter(|word| !NOISE.contains(word) && !is_packaging(word)).collect();
    // Slurm would read a type that begins with a digit as a count.
    let prefix = if name.starts_with(|c: char| c.is_ascii_digit()) { "nvidia" } else { "" };
    format!("{prefix}{name}").parse().unwrap_or_else(|_| built_in("nvidia"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::nvidia_report;

    #[test]
    fn product_names_become_short_types() {
        for (product, expected) in [
            ("NVIDIA GeForce RTX 3080", "rtx3080"),
            ("NVIDIA GeForce RTX 4080 SUPER", "rtx4080super"),
            ("GeForce GTX 1660 Ti", "gtx1660ti"),
            ("NVIDIA A100-SXM4-80GB", "a100"),
            ("NVIDIA H100 80GB HBM3", "h100"),
            ("Tesla V100-PCIE-32GB", "v100"),
            ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
            ("NVIDIA GB10", "gb10"),
            ("GeForce 940MX", "nvidia940mx"),
            ("\n#=", "nvidia"),
        ] {
            assert_eq!(kind(product).as_str(), expected);
        }
    }

    #[test]
    fn joins_the_bus_and_the_driver_by_address() {
        let report = format!("WARNING: x\n{}\nWARNING: y", nvidia_report(&[(0x0c, "RTX 3060", 1)]));
        let facts = GpuFacts::parse("0000:0c:00.0\n0000:01:00.0", Some(report.as_str()));
        let minors: Vec<_> = facts.cards.values().map(|card| Some(card.as_ref()?.minor)).collect();
        assert_eq!(minors, [None, Some(1)]);
    }

    #[test]
    fn one_cards_trouble_stays_its_own() {
        let minors = |reports: &[&str]| -> Vec<_> {
            let facts = GpuFacts::parse("0000:01:00.0\n0000:02:00.0", reports.iter().copied());
            facts.cards.values().map(|card| Some(card.as_ref()?.minor)).collect()
        };
        let both = nvidia_report(&[(1, "A", 0), (2, "B", 1)]);
        for name in
            ["\u{1b}[2J\0", "a & <b>", "</nvidia_smi_log>", "<current_mig>Enabled</current_mig>"]
        {
            let process =
                format!("<processes><process_name>{name}</process_name></processes></gpu>");
            assert_eq!(
                minors(&[&both.replace("</gpu>", &process)]),
                [Some(0), Some(1)],
                "{name:?}"
            );
        }
        let lost = "Unable to determine the device handle for GPU0000:01:00.0: Unknown Error";
        let second = nvidia_report(&[(2, "B", 1)]);
        assert_eq!(minors(&[lost, lost, &second]), [None, Some(1)]);
        assert_eq!(
            minors(&[&second.replace("<gpu ", &format!("\n{lost}\n<gpu "))]),
            [None, Some(1)]
        );
    }

    #[test]
    fn keeps_the_words_of_a_broken_driver() {
        let words = "Failed to initialize NVML: Driver/library version mismatch";
        assert_eq!(GpuFacts::parse("0000:01:00.0", Some(words)).error_lines, words);
    }
}
