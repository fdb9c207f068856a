//! NVIDIA cards, as the PCI bus and the driver report them.

use std::collections::BTreeMap;

use crate::{
    names::{GpuType, GpuUuid, fixed},
    spec::PciAddress,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct GpuFacts {
    /// Every card on the bus, with what the driver knows of it, if anything.
    pub(crate) cards: BTreeMap<PciAddress, Option<Card>>,
    pub(crate) has_driver_tools: bool,
    /// What nvidia-smi printed in place of a report.
    pub(crate) complaint: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Card {
    pub(crate) uuid: GpuUuid,
    pub(crate) kind: GpuType,
    /// The N of /dev/nvidiaN, which need not be its index.
    pub(crate) minor: u16,
    pub(crate) mig: bool,
}

impl GpuFacts {
    /// `report` is the output of `nvidia-smi -q -x`.
    pub(super) fn parse(on_bus: &str, report: Option<&str>) -> Self {
        let on_bus = on_bus.lines().filter_map(|line| line.parse().ok());
        let mut cards: BTreeMap<_, _> = on_bus.map(|address| (address, None)).collect();
        let text = report.unwrap_or_default();
        // Warnings, about a corrupt infoROM for one, can stand before and after the XML.
        let start = text.find("<nvidia_smi_log>").unwrap_or(0);
        let xml = text[start..].split_inclusive("</nvidia_smi_log>").next().unwrap_or_default();
        let complaint = match roxmltree::Document::parse(xml) {
            Ok(document) => {
                for gpu in document.root_element().children().filter(|n| n.has_tag_name("gpu")) {
                    let address = gpu.attribute("id").and_then(|id| id.parse().ok());
                    cards.extend(address.map(|address| (address, card(gpu))));
                }
                String::new()
            }
            Err(_) => text.to_owned(),
        };
        Self { cards, has_driver_tools: report.is_some(), complaint }
    }
}

fn card(gpu: roxmltree::Node) -> Option<Card> {
    let text = |tag: &str| Some(gpu.descendants().find(|n| n.has_tag_name(tag))?.text()?.trim());
    Some(Card {
        uuid: text("uuid")?.parse().ok()?,
        kind: kind(text("product_name")?),
        minor: text("minor_number")?.parse().ok()?,
        mig: text("current_mig") == Some("Enabled"),
    })
}

/// The short name that people type: "NVIDIA GeForce RTX 3080 Ti" is `rtx3080ti`.
pub(crate) fn kind(product: &str) -> GpuType {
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
    format!("{prefix}{name}").parse().unwrap_or_else(|_| fixed("nvidia"))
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
        let facts = GpuFacts::parse("0000:0c:00.0\n0000:01:00.0", Some(&report));
        let minors: Vec<_> = facts.cards.values().map(|card| Some(card.as_ref()?.minor)).collect();
        assert_eq!(minors, [None, Some(1)]);
    }

    #[test]
    fn keeps_the_words_of_a_broken_driver() {
        let words = "Failed to initialize NVML: Driver/library version mismatch";
        assert_eq!(GpuFacts::parse("0000:01:00.0", Some(words)).complaint, words);
    }
}
