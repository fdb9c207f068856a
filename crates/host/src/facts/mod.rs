//! What one probe learns about a host.

mod accounts;
mod cpus;
mod driver;
mod gpu;
pub mod kernels;
mod network;
mod sshd;
mod storage;

use cluster_core::sites::scope::Scope;
use std::{collections::HashSet, net::Ipv4Addr, time::SystemTime};

use cluster_core::{
    model::{
        finding::{Result, bad_answer},
        identity::NetworkCards,
        names::{HostPath, LinkKey, PackageName, ShortHostName, SshKey, Unit, built_in},
        slurm_version::Version,
        units::Size,
    },
    spec::{GpuDriver, Host, Role, Spec, UserDirectory},
};

use crate::{
    calls,
    remote::{Answer, Remote},
    script::Script,
};

pub use self::{
    accounts::{Accounts, Kind, Move, PersonIds, parse_entries},
    cpus::Cpus,
    driver::DriverFacts,
    gpu::{Card, GpuFacts, kind as gpu_type},
    network::{Address, KnownNetwork, LOCAL_BRIDGES},
    sshd::Sshd,
    storage::{Contents, Obstacle, Questions, Storage},
};

/// Each supported release, with the Slurm that it ships.
const RELEASES: [(&str, Version); 3] =
    [("noble", Version(23, 11)), ("bookworm", Version(22, 5)), ("trixie", Version(24, 11))];

const TIME_DAEMONS: [&str; 3] = ["chrony", "ntpsec", "openntpd"];

#[derive(Clone, Debug)]
pub struct Facts {
    pub os_name: String,
    pub os_supported: bool,
    /// Or built on it.
    pub is_ubuntu: bool,
    pub hostname: ShortHostName,
    /// Equal for two logins that lead to one machine.
    pub boot_id: String,
    /// What its slurmd calls itself, if we set that up.
    pub node_name: Option<String>,
    /// The file with its slurmd's options.
    pub slurmd_options: String,
    pub cards: NetworkCards,
    /// `None` if it shows no host key.
    pub sshd: Option<Sshd>,
    pub addresses: Vec<Address>,
    pub networks: Vec<KnownNetwork>,
    /// The public half of its WireGuard key, and the address that that was made for.
    link_key: Option<(LinkKey, Ipv4Addr)>,
    pub traits: Traits,
    pub time_daemon: Option<Unit>,
    /// The installed packages of Oracle's or Percona's MySQL, which MariaDB's conflict with.
    pub mysql_packages: Vec<PackageName>,
    pub online_cpus: u32,
    /// As Slurm sees them, once it is installed.
    pub cpus: Option<Cpus>,
    /// As Slurm would see them with `allow_ecores`, if it leaves efficiency cores out.
    pub all_cpus: Option<Cpus>,
    pub memory: Size,
    /// The size that the file system of /var/tmp can be counted on to have.
    pub tmp_disk: Size,
    /// What is free on the file system of /var/lib.
    pub free_room: Size,
    pub gpus: GpuFacts,
    pub driver: DriverFacts,
    pub accounts: Accounts,
    /// Installed, or else what apt would install.
    pub slurm: Option<Version>,
    /// The slurm.conf of a host that is not ours.
    pub slurm_conf: String,
    /// Where a slurmd is that does not come from apt.
    pub other_slurm: Option<String>,
    /// Seconds by which the host's clock is ahead of the operator's.
    pub clock_ahead: i64,
    pub storage: Storage,
    /// It has been a node of some cluster since its last `down`.
    has_manifest: bool,
    /// The public half of the key with which it sends backups.
    pub backup_key: Option<SshKey>,
    /// The digest of both ends of our `cluster`, if it has one. Empty if that is not on the path.
    pub program_sample: Option<String>,
    /// That of our own LDAP server, if it is here.
    pub directory_certificate: String,
    /// What keeps its guards from being in force, as guards.sh prints it.
    pub guard_problems: String,
    /// Who uses what on its disks. It is asked for only if the config has a fixed quota.
    pub disk_report: String,
}

#[derive(Clone, Debug, Default)]
pub struct Traits {
    pub systemd_and_apt: bool,
    pub container: bool,
    pub cgroup_v2: bool,
    /// The kernel can read the file in which ext4 keeps quotas.
    pub quota_format: bool,
    pub ufw: bool,
    pub needrestart: bool,
    /// cloud-init writes /etc/hosts anew at each boot.
    pub cloud_init_hosts: bool,
    pub slurm_configured: bool,
    /// A disk that outlives the machine is mounted.
    pub data_disk: bool,
    pub docker_ce: bool,
    pub mpirun: bool,
    /// Slurm's PMIx plugin is there, with its library.
    pub pmix: bool,
    /// logind.conf sets `RemoveIPC`.
    pub own_remove_ipc: bool,
    pub may_suspend: bool,
    /// A hook has asked for a reboot since the last boot.
    pub wants_reboot: bool,
    pub our_sssd: bool,
    pub other_sssd: bool,
    pub other_slapd: bool,
    /// People also come from a directory that we did not set up.
    pub other_directory: bool,
    /// The login has no key but those in `users.accounts`.
    pub login_key_is_ours: bool,
    pub login_sudo_is_ours: bool,
    /// sshd has an `AuthorizedKeysCommand` that people may depend on.
    pub other_key_command: bool,
    pub sshd_drop_ins: bool,
    pub sshd_allow_list: bool,
    pub backups: bool,
    pub backup_account: bool,
    /// If it holds another node's snapshots: when the last one came or went, in seconds since 1970.
    pub stored_snapshots: Option<u64>,
    pub stored_backups: bool,
    pub takes_snapshots: bool,
    /// A restore has yet to bring the homes back.
    pub awaits_homes: bool,
    pub accounting_data: bool,
    pub directory_data: bool,
}

/// Reads the facts of a host. The answer also holds the files that a cluster has stored there.
pub async fn probe(
    remote: &Remote,
    spec: &Spec,
    scope: &Scope,
    host: &Host,
) -> Result<(Facts, Answer)> {
    let ids = spec.ids.or_usual().into_iter().map(|id| id.to_string());
    // With a directory of our setting up, the answer would only be what we put there.
    let listed =
        spec.users.accounts.keys().filter(|_| spec.users.directory == UserDirectory::Files);
    let mut script = Script::of(calls::probe::probe(ids.chain(listed.map(ToString::to_string))));
    let homes = spec.homes();
    let sees_homes = host.roles.contains(&Role::Controller)
        || spec.storage.iter().any(|(path, share)| homes.is_in(path) && share.is_served_by(host));
    if !spec.users.accounts.is_empty() && sees_homes {
        script = script.call(calls::probe::probe_homes(homes));
    }
    if !spec.ssh.gpu_driver.is_left_alone() {
        script = script.call(calls::probe_driver::probe_driver());
    }
    if spec.ssh.gpu_driver == GpuDriver::Install {
        script = script.call(calls::probe_driver::probe_driver_choices());
    }
    if spec.has_fixed_quota() {
        script = script.call(calls::guards::show_disk_report("own"));
    }
    if scope.adopt {
        script = script.call(calls::probe_driver::probe_handmade_gpus());
    }
    let questions = Questions::new(spec, host);
    let script = questions.ask(script).call(calls::probe::probe_clock());
    let answer = remote.query("probing", script).await?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let facts = Facts::parse(&answer, &questions, now.cast_signed());
    Ok((facts.map_err(|finding| finding.on(&remote.label))?, answer))
}

impl Facts {
    /// As Slurm sees them, once it is installed.
    pub fn cpus_counting(&self, efficiency_cores: bool) -> Option<Cpus> {
        self.all_cpus.filter(|_| efficiency_cores).or(self.cpus)
    }

    /// Whether a plain shared directory is bound from the data disk. /home is there already.
    pub fn keeps_on_data_disk(&self, path: &HostPath) -> bool {
        self.traits.data_disk && !path.is_in("/home")
    }

    /// A clone has its original's key, which is for another address.
    pub fn link_key_for(&self, address: Ipv4Addr) -> Option<&LinkKey> {
        self.link_key.as_ref().filter(|(_, made_for)| *made_for == address).map(|(key, _)| key)
    }

    /// Where its slurmd fetches the config.
    pub fn controller_address(&self) -> Option<Ipv4Addr> {
        self.slurmd_options.split_once("--conf-server ")?.1.split_once(':')?.0.parse().ok()
    }

    pub fn has_handmade_slurm(&self) -> bool {
        !self.has_manifest && self.traits.slurm_configured
    }

    pub fn taken_accounts(&self) -> accounts::Taken<'_> {
        self.accounts.taken(!self.traits.our_sssd)
    }

    pub fn parse(answer: &Answer, questions: &Questions, now: i64) -> Result<Self> {
        let os = |key: &str| {
            let mut lines = answer.text("os").lines();
            lines
                .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim_matches('"')))
        };
        // Mint and Pop!_OS name the Ubuntu that they are built on.
        let codename = os("UBUNTU_CODENAME").or(os("VERSION_CODENAME"));
        let shipped = RELEASES.iter().find(|(name, _)| Some(*name) == codename).map(|(_, v)| *v);
        let slurm = answer.section("slurm-installed").or(answer.section("slurm-offered"));
        let memory_kib: u64 = field(answer, "memory", |text| text.split_whitespace().nth(1))?;
        let cpus = answer.section("slurmd").map(|text| {
            Cpus::from_slurmd(text).ok_or_else(|| bad_answer("output of `slurmd -C`", text))
        });
        let online_cpus = field(answer, "cpus", |text| Some(text))?;
        let cores = HashSet::<&str>::from_iter(answer.text("cores").lines()).len();
        let installed = || answer.text("installed").lines();
        let mut disks = answer.text("tmp").lines();
        let is_mysql = |name: &&str| name.starts_with("mysql-") || name.starts_with("percona-");
        Ok(Self {
            os_name: os("PRETTY_NAME").unwrap_or("an unknown system").to_owned(),
            os_supported: shipped.is_some(),
            is_ubuntu: os("UBUNTU_CODENAME").is_some()
                || os("ID") == Some("ubuntu")
                || codename == Some("noble"),
            hostname: field(answer, "hostname", |text| text.split('.').next())?,
            boot_id: answer.text("boot").to_owned(),
            cards: network::cards(answer.text("network-cards")),
            node_name: answer
                .text("slurmd-options")
                .rsplit_once(" -N ")
                .map(|it| it.1.trim_end_matches('"').into()),
            slurmd_options: answer.text("slurmd-options").to_owned(),
            sshd: Sshd::parse(answer),
            addresses: network::parse(answer.text("addresses"), answer.text("routes")),
            networks: network::known_networks(answer.text("routes")),
            link_key: answer
                .text("link-key")
                .split_once(' ')
                .and_then(|(key, address)| key.parse().ok().zip(address.parse().ok())),
            traits: Traits::parse(answer),
            time_daemon: installed().find(|name| TIME_DAEMONS.contains(name)).map(built_in),
            mysql_packages: installed().filter(is_mysql).filter_map(|it| it.parse().ok()).collect(),
            online_cpus,
            all_cpus: Cpus::with_efficiency_cores(answer.text("slurmd"), online_cpus, cores),
            cpus: cpus.transpose()?,
            memory: Size::from_mib(memory_kib / 1024),
            tmp_disk: disks.next().and_then(lasting_size).unwrap_or(Size::from_mib(0)),
            free_room: disks.next().and_then(free_size).unwrap_or(Size::from_mib(0)),
            gpus: GpuFacts::parse(
                answer.text("nvidia-cards"),
                answer.sections().filter(|(name, _)| *name == "nvidia-smi").map(|(_, text)| text),
            ),
            driver: DriverFacts::parse(answer),
            accounts: Accounts::parse(answer),
            slurm: slurm.and_then(Version::find).or(shipped),
            slurm_conf: answer.text("slurm-conf").to_owned(),
            other_slurm: answer.text("other-slurm").lines().next().map(str::to_owned),
            clock_ahead: field::<i64>(answer, "clock", |text| Some(text))?.saturating_sub(now),
            storage: Storage::parse(answer, questions),
            has_manifest: answer.section("manifest").is_some(),
            backup_key: SshKey::from_line(answer.text("backup-key")).ok(),
            program_sample: answer
                .section("program-sample")
                .map(|it| it.trim_end_matches([' ', '-']).to_owned()),
            directory_certificate: answer.text("directory-certificate").to_owned(),
            disk_report: answer.text("disk-report").to_owned(),
            guard_problems: answer.text("guard-problems").to_owned(),
        })
    }
}

/// Reads a file system's blocks, their size, and its type.
fn lasting_size(text: &str) -> Option<Size> {
    let mut words = text.split(' ');
    let mut number = || words.next()?.parse::<u64>().ok();
    let mib = number()?.checked_mul(number()?)? >> 20;
    // A dataset of ZFS shrinks as the others in its pool grow.
    Some(Size::from_mib(if words.next() == Some("zfs") { mib / 10 } else { mib }))
}

/// Reads the same line, in which the free blocks come last.
fn free_size(text: &str) -> Option<Size> {
    let number = |index| text.split(' ').nth(index)?.parse::<u64>().ok();
    Some(Size::from_mib(number(1)?.checked_mul(number(3)?)? >> 20))
}

fn field<T: std::str::FromStr>(
    answer: &Answer,
    section: &str,
    pick: impl Fn(&str) -> Option<&str>,
) -> Result<T> {
    let text = answer.text(section);
    pick(text).and_then(|value| value.parse().ok()).ok_or_else(|| bad_answer(section, text))
}

impl Traits {
    fn parse(answer: &Answer) -> Self {
        let lists = |section, word| answer.text(section).split_whitespace().any(|w| w == word);
        let has = |word| lists("traits", word);
        Self {
            systemd_and_apt: has("systemd") && has("apt"),
            container: has("container"),
            cgroup_v2: lists("cgroup", "cpuset") && lists("cgroup", "memory"),
            ufw: has("ufw"),
            quota_format: has("quota-format"),
            needrestart: has("needrestart"),
            cloud_init_hosts: has("cloud-init-hosts"),
            slurm_configured: has("slurm-conf") || has("slurm-running"),
            data_disk: has("data-disk"),
            may_suspend: has("may-suspend"),
            wants_reboot: has("wants-reboot"),
            docker_ce: lists("installed", "docker-ce"),
            mpirun: has("mpirun"),
            pmix: has("pmix"),
            own_remove_ipc: has("own-remove-ipc"),
            our_sssd: has("our-sssd"),
            other_sssd: has("sssd") && !has("our-sssd"),
            other_slapd: has("other-slapd"),
            other_directory: has("name-service") || (has("sssd") && !has("our-sssd")),
            login_key_is_ours: has("login-key-is-ours"),
            login_sudo_is_ours: has("login-sudo-is-ours"),
            other_key_command: answer.text("key-command").lines().any(|command| {
                !["none", "/usr/bin/sss_ssh", "/usr/share/ec2-instance-connect/"]
                    .iter()
                    .any(|harmless| command.starts_with(harmless))
            }),
            sshd_drop_ins: has("sshd-drop-ins"),
            sshd_allow_list: !answer.text("allow-lists").is_empty(),
            backups: has("backups"),
            backup_account: has("backup-account"),
            stored_snapshots: (answer.text("traits").split_whitespace())
                .filter_map(|it| it.strip_prefix("stored-snapshots:")?.parse().ok())
                .max(),
            stored_backups: has("stored-backups"),
            takes_snapshots: has("takes-snapshots"),
            awaits_homes: has("awaits-homes"),
            accounting_data: has("accounting-data"),
            directory_data: has("directory-data"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::facts_with;

    #[test]
    fn an_empty_apt_cache_falls_back_on_the_release() {
        assert_eq!(facts_with(1, &[("slurm-offered", "")]).slurm, Some(Version(23, 11)));
        let offered = facts_with(1, &[("slurm-offered", "1:25.05.2-1")]);
        assert_eq!(offered.slurm, Some(Version(25, 5)));
    }

    #[test]
    fn a_derivative_of_noble_is_supported() {
        let os = "PRETTY_NAME=\"Linux Mint 22\"\nVERSION_CODENAME=wilma\nUBUNTU_CODENAME=noble";
        assert!(facts_with(1, &[("os", os)]).os_supported);
        assert!(!facts_with(1, &[("os", "VERSION_CODENAME=jammy")]).os_supported);
    }

    #[test]
    fn a_host_name_can_not_inject_config() {
        let answer = Answer::of(&[
            ("memory", "MemTotal: 1 kB"),
            ("cpus", "1"),
            ("hostname", "a\nSlurmUser=root"),
        ]);
        assert_eq!(
            Facts::parse(&answer, &Questions::default(), 0).unwrap_err().message,
            "the host's hostname can't be read"
        );
    }
}
