//! Which NVIDIA driver `gpu_driver: install` gives a host, or why it can give none.

use std::cmp::Reverse;

use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        names::PackageName,
    },
    spec::PciAddress,
};
use cluster_host::facts::{DriverFacts, Facts};

/// The first PCI device id of each generation that needs another driver.
const MAXWELL: u16 = 0x1340;
const TURING: u16 = 0x1e00;
const BLACKWELL: u16 = 0x2900;
/// The last branch that drives cards before Turing, and the first that drives Blackwell.
const LAST_FOR_MAXWELL: u32 = 580;
const FIRST_FOR_BLACKWELL: u32 = 570;

/// What the oldest and the newest of a host's cards ask of a driver.
#[derive(Clone, Copy)]
struct Needs {
    closed_modules: bool,
    open_modules: bool,
}

/// The packages that the host must get for `cards`. They are none if the host has only to reboot, or to
/// fetch apt's lists. `None` if it has a driver already, whether or not that works.
pub(super) fn choose(
    facts: &Facts,
    cards: &[PciAddress],
    do_cards_work: bool,
) -> Result<Option<Vec<PackageName>>> {
    let driver = &facts.driver;
    if cards.is_empty() || (do_cards_work && !driver.is_unfinished) {
        return Ok(None);
    }
    if driver.from_run_file {
        return Err(refusal(
            "this host's NVIDIA driver came from a .run file, and does not work",
            "on that host, run `sudo nvidia-uninstall` and reboot; then run this command again",
        ));
    }
    if facts.gpus.has_driver_tools && !driver.is_unfinished {
        return Ok(facts.traits.wants_reboot.then(Vec::new));
    }
    if driver.has_nvidia_repository {
        return Err(refusal(
            "apt on this host uses NVIDIA's own repository, whose drivers conflict with the system's drivers",
            "install the driver from that repository by hand; or take the repository out of /etc/apt/sources.list.d",
        ));
    }
    let needs = needs(driver, cards)?;
    // With no lists, apt still names the kernel that is installed.
    let has_lists = driver.offered.iter().any(|it| it.contains("nvidia"));
    let names = match facts.is_ubuntu {
        // Installing Slurm fetches the lists, and then there is another pass.
        true if !has_lists && facts.cpus.is_none() => Vec::new(),
        true => for_ubuntu(driver, needs)?,
        false => for_debian(driver, needs)?,
    };
    if driver.refuses_own_modules && names.iter().any(|it| it.starts_with("linux-headers-")) {
        let enrol = match facts.is_ubuntu {
            true => {
                "`sudo update-secureboot-policy --new-key` and `sudo mokutil --import /var/lib/shim-signed/mok/MOK.der`"
            }
            false => {
                "`sudo apt-get install dkms mokutil`, `sudo dkms generate_mok` and `sudo mokutil --import /var/lib/dkms/mok.pub`"
            }
        };
        return Err(refusal(
            "Secure Boot is on, so the kernel would refuse the module that DKMS builds",
            &format!(
                "on that host, run {enrol}; reboot, and choose \"Enroll MOK\" on its screen. Or turn Secure Boot off"
            ),
        ));
    }
    Ok(Some(names.iter().filter_map(|name| name.parse().ok()).collect()))
}

fn refusal(message: &str, remedy: &str) -> Finding {
    Finding::error(Code::GpuDriver, message).remedy(remedy)
}

fn needs(driver: &DriverFacts, cards: &[PciAddress]) -> Result<Needs> {
    let find = |is_it: fn(u16) -> bool| {
        cards.iter().find(|it| driver.device_ids.get(it).is_some_and(|id| is_it(*id)))
    };
    let without = |card: &PciAddress, message: String| {
        Err(refusal(
            &message,
            &format!("leave that card out, with `gpus: {{ exclude: [\"{card}\"] }}`"),
        ))
    };
    match (find(|id| id < MAXWELL), find(|id| id < TURING), find(|id| id >= BLACKWELL)) {
        (Some(card), ..) => {
            without(card, format!("the card at {card} is too old for the system's NVIDIA drivers"))
        }
        (_, Some(old), Some(new)) => without(
            old,
            format!("no NVIDIA driver supports both the card at {old} and the card at {new}"),
        ),
        (_, old, new) => Ok(Needs { closed_modules: old.is_some(), open_modules: new.is_some() }),
    }
}

fn for_debian(driver: &DriverFacts, needs: Needs) -> Result<Vec<String>> {
    if needs.open_modules {
        return Err(refusal(
            "Debian's NVIDIA drivers are too old for this host's card, which needs branch 570 or later",
            "install the open driver from NVIDIA's own repository by hand, or use Ubuntu 24.04",
        ));
    }
    // DKMS depends on neither headers nor, on Debian 13, a compiler.
    let mut names = Vec::from(
        ["nvidia-kernel-dkms", "nvidia-smi", "libcuda1", "nvidia-persistenced", "gcc"]
            .map(String::from),
    );
    names.extend(driver.is_desktop.then(|| "nvidia-driver".into()));
    names.extend(headers(driver, &driver.architecture));
    Ok(names)
}

/// For the running kernel and for later ones. If the archive has dropped the running one's, the kernel moves on too.
fn headers(driver: &DriverFacts, usual_flavour: &str) -> Vec<String> {
    let mut names: Vec<_> =
        driver.kernel_flavours().map(|it| format!("linux-headers-{it}")).collect();
    names.extend(names.is_empty().then(|| format!("linux-headers-{usual_flavour}")));
    match format!("linux-headers-{}", driver.kernel) {
        running if driver.offered.contains(&running) => names.push(running),
        _ => names.extend(driver.kernel_flavours().map(|it| format!("linux-image-{it}"))),
    }
    names
}

/// The package that brings the whole of the newest kernel of `flavour`, or as much of it as the host has now.
fn kernel_metapackage(driver: &DriverFacts, flavour: &str) -> Option<String> {
    let names = [flavour.to_owned(), flavour.replacen("generic", "virtual", 1)];
    let names = names.map(|it| format!("linux-image-{it}"));
    let installed = names.iter().find(|it| driver.installed.contains(*it));
    installed.or(names.iter().find(|it| driver.offered.contains(*it))).cloned()
}

/// Signed modules come before DKMS, then a branch for servers, the newest, and open modules.
fn for_ubuntu(driver: &DriverFacts, needs: Needs) -> Result<Vec<String>> {
    // `ubuntu-drivers install --gpgpu` leaves nvidia-smi out.
    let present = driver.installed.iter().find_map(|it| it.strip_prefix("nvidia-kernel-common-"));
    if let Some(branch) = present.filter(|_| !driver.is_unfinished) {
        return Ok(vec![format!("nvidia-utils-{branch}")]);
    }
    let running = driver.kernel.splitn(3, '-').nth(2).unwrap_or("generic");
    let mut flavours: Vec<_> =
        driver.kernel_flavours().map(|it| it.replacen("virtual", "generic", 1)).collect();
    // A host with the newer series of kernels often has the first series too.
    flavours.sort_by_key(|it| Reverse((it.starts_with(running), it.len())));
    let flavour = flavours.first().map_or(running, String::as_str);

    let mut choices = Vec::new();
    for branch in driver.offered.iter().filter_map(|it| it.strip_prefix("nvidia-utils-")) {
        let Ok(number) = branch.trim_end_matches("-server").parse::<u32>() else { continue };
        let is_unfit = (needs.closed_modules && number > LAST_FOR_MAXWELL)
            || (needs.open_modules && number < FIRST_FOR_BLACKWELL);
        let kinds = [("-open", !needs.closed_modules), ("", !needs.open_modules)];
        for (open, _) in kinds.into_iter().filter(|(_, fits)| *fits && !is_unfit) {
            let prebuilt = vec![
                format!("linux-modules-nvidia-{branch}{open}-{flavour}"),
                format!("nvidia-headless-no-dkms-{branch}{open}"),
            ];
            for (is_prebuilt, mut names) in
                [(true, prebuilt), (false, vec![format!("nvidia-headless-{branch}{open}")])]
            {
                names.push(format!("nvidia-utils-{branch}"));
                // Without its X driver, a desktop would lose its screen along with nouveau.
                names.extend(driver.is_desktop.then(|| format!("nvidia-driver-{branch}{open}")));
                if names.iter().all(|it| driver.offered.contains(it)) {
                    choices.push((
                        (is_prebuilt, branch.ends_with("-server"), number, !open.is_empty()),
                        names,
                    ));
                }
            }
        }
    }
    let ((is_prebuilt, ..), mut names) = choices.into_iter().max().ok_or_else(|| {
        refusal(
            "apt offers no NVIDIA driver for this host's cards",
            "on that host, run `sudo add-apt-repository restricted` and `sudo apt-get update`; or install the driver by hand",
        )
    })?;
    match is_prebuilt {
        // The module brings its kernel's image alone, which lacks the drivers of many network cards.
        true => names.extend(kernel_metapackage(driver, flavour)),
        false => names.extend(headers(driver, running)),
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use cluster_core::model::names::join;
    use cluster_host::fixtures::facts_with;

    use super::*;

    const DEBIAN: [(&str, &str); 4] = [
        ("os", "VERSION_CODENAME=trixie"),
        ("kernel", "6.12.9+deb13-amd64"),
        ("driver-installed", "linux-image-amd64\nlinux-image-6.12.9+deb13-amd64"),
        ("driver-offered", ""),
    ];

    /// For an Ubuntu box with cards of these device ids, but for `changes`.
    fn outcome(ids: &[&str], changes: &[(&str, &str)]) -> String {
        let branches = ["535-server", "580-server", "590-server", "595"].map(|it| {
            let kinds = ["", "-open"].map(|open| {
                format!("nvidia-headless-{it}{open}\nnvidia-headless-no-dkms-{it}{open}\nnvidia-driver-{it}{open}\n\
                    linux-modules-nvidia-{it}{open}-generic\nlinux-modules-nvidia-{it}{open}-generic-hwe-24.04")
            });
            format!("nvidia-utils-{it}\n{}", kinds.join("\n"))
        });
        let cards: Vec<PciAddress> =
            (1..=ids.len()).map(|it| format!("0000:0{it}:00.0").parse().unwrap()).collect();
        let (offered, ids) = (
            branches.join("\n"),
            join(cards.iter().zip(ids).map(|(at, id)| format!("{at} 0x{id}")), "\n"),
        );
        let usual = [
            ("driver-offered", &*offered),
            ("card-ids", &ids),
            ("kernel", "6.8.0-51-generic"),
            ("driver-installed", "linux-image-generic"),
        ];
        match choose(&facts_with(1, &[changes, &usual].concat()), &cards, false) {
            Ok(names) => names.map_or("left alone".into(), |it| join(it, " ")),
            Err(finding) => finding.message,
        }
    }

    #[test]
    fn each_generation_gets_the_newest_branch_that_drives_it() {
        let modules = |ids| outcome(ids, &[]).split(' ').next().unwrap().to_owned();
        assert_eq!(modules(&["2206"]), "linux-modules-nvidia-590-server-open-generic");
        assert_eq!(modules(&["2b85"]), "linux-modules-nvidia-590-server-open-generic");
        assert_eq!(modules(&["1b06", "2206"]), "linux-modules-nvidia-580-server-generic");
        assert!(outcome(&["128b"], &[]).contains("too old"));
        assert!(outcome(&["1b06", "2b85"], &[]).contains("supports both"));
        assert!(outcome(&["2b85"], &DEBIAN).contains("570"));
    }

    #[test]
    fn the_modules_follow_the_hosts_kernel() {
        let hwe = [
            ("driver-installed", "linux-image-generic\nlinux-image-generic-hwe-24.04"),
            ("driver-traits", "desktop"),
        ];
        assert_eq!(
            outcome(&["2206"], &hwe),
            "linux-modules-nvidia-590-server-open-generic-hwe-24.04 nvidia-headless-no-dkms-590-server-open \
             nvidia-utils-590-server nvidia-driver-590-server-open linux-image-generic-hwe-24.04"
        );
        let other = [("driver-installed", "linux-image-odd"), ("kernel", "6.8.0-1-odd")];
        assert_eq!(
            outcome(&["2206"], &other),
            "nvidia-headless-590-server-open nvidia-utils-590-server linux-headers-odd linux-image-odd"
        );
        assert!(outcome(&["2206"], &DEBIAN).ends_with("gcc linux-headers-amd64 linux-image-amd64"));
    }

    #[test]
    fn secure_boot_stops_only_dkms() {
        let secure = [("driver-traits", "secure-boot")];
        assert!(outcome(&["2206"], &secure).starts_with("linux-modules-"));
        assert!(
            outcome(&["2206"], &[DEBIAN.as_slice(), &secure].concat()).starts_with("Secure Boot")
        );
    }

    #[test]
    fn a_driver_that_is_there_is_not_replaced() {
        assert_eq!(outcome(&["2206"], &[("nvidia-smi", "version mismatch")]), "left alone");
        assert_eq!(
            outcome(&["2206"], &[("driver-installed", "nvidia-kernel-common-535-server")]),
            "nvidia-utils-535-server"
        );
        assert!(outcome(&["2206"], &[("driver-traits", "run-file")]).contains(".run"));
        assert!(outcome(&["2206"], &[("driver-offered", "")]).contains("offers no"));
    }
}
