//! One Debian host: its files, accounts, packages and services.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    sync::Arc,
};

use cluster_core::model::{names::join, secret::digest};
use cluster_playbook::cluster::people::SharedUids;

use super::{
    link::{HOST_KEY, PUBLIC_KEY},
    shell::Streams,
};

pub(super) const MUNGE_KEY: &str = "/etc/munge/munge.key";
pub(super) const REBOOT_REQUEST: &str = "/run/cluster/reboot";

pub(super) const AWAITS_HOMES: &str = "/var/lib/cluster/snapshots/restoring";
pub(super) const SNAPSHOT_KEY: &str = "/var/lib/cluster/snapshots/key";
/// The file that stands for the snapshots, and the one that a restore makes of it.
pub(super) const STORED_HOME: &str = "/var/lib/cluster-backups/snapshots/lab";
pub(super) const THESIS: &str = "/home/bob/thesis.tex";

/// Its name, its script, and the boot in which it succeeded.
type Hook = (String, Arc<[u8]>, Option<u32>);

#[derive(Clone, PartialEq)]
pub(super) struct File {
    pub(super) bytes: Arc<[u8]>,
    pub(super) digest: String,
    /// Its owner and mode.
    pub(super) access: [String; 2],
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Machine {
    pub(super) name: String,
    address: String,
    pub(super) is_off: bool,
    pub(super) boots: u32,
    /// `None` where known_hosts would judge it.
    pub(super) host_key: Option<&'static str>,
    pub(super) files: BTreeMap<String, File>,
    pub(super) directories: BTreeMap<String, [String; 2]>,
    pub(super) originals: BTreeMap<String, File>,
    pub(super) written: BTreeMap<String, String>,
    pub(super) packages: BTreeSet<String>,
    /// Each one's uid, gid, home and expiry.
    pub(super) users: BTreeMap<String, [String; 4]>,
    /// Each one's gid and members.
    pub(super) groups: BTreeMap<String, (String, BTreeSet<String>)>,
    pub(super) homes: BTreeMap<String, String>,
    /// Each running unit, with the files as they were when it started.
    pub(super) running: BTreeMap<String, BTreeMap<String, File>>,
    pub(super) enabled: BTreeSet<String>,
    pub(super) restart_marks: BTreeSet<String>,
    /// Each one's line in fstab.
    pub(super) mounts: BTreeMap<String, String>,
    pub(super) share_roots: BTreeMap<String, String>,
    /// By id.
    pub(super) hooks: BTreeMap<String, Hook>,
    /// The copy of Slurm's config, and whether slurmctld has yet to start with a newer one.
    pub(super) previous: (BTreeMap<String, File>, bool),
    /// The packages that have an update waiting.
    pub(super) updates: BTreeSet<&'static str>,
    /// The copy of a hand-made Slurm's files, and the units that ran.
    pub(super) handmade: (BTreeMap<String, File>, Vec<String>),
}

impl File {
    pub(super) fn new(bytes: impl Into<Arc<[u8]>>, owner: &str, mode: &str) -> Self {
        let bytes = bytes.into();
        Self { digest: digest(&bytes), bytes, access: [owner.into(), mode.into()] }
    }

    pub(super) fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap()
    }
}

pub(super) fn lines<T>(items: impl IntoIterator<Item = T>, line: impl Fn(T) -> String) -> String {
    items.into_iter().fold(String::new(), |mut text, item| {
        writeln!(text, "{}", line(item)).unwrap();
        text
    })
}

impl Machine {
    pub(super) fn new(name: &str, address: &str) -> Self {
        let mut machine = Self { name: name.into(), address: address.into(), ..Self::default() };
        machine.write("/etc/hosts", &format!("127.0.0.1 localhost\n127.0.1.1 {name}\n"));
        machine.add_user("alice", "2001", "2001", "/home/alice", "");
        machine
    }

    pub(super) fn write(&mut self, path: &str, text: &str) {
        self.files.insert(path.into(), File::new(text.as_bytes(), "root", "644"));
    }

    pub(super) fn manage(&mut self, path: &str, file: File) {
        self.written.insert(path.into(), file.digest.clone());
        self.files.insert(path.into(), file);
    }

    pub(super) fn remove(&mut self, path: &str) {
        self.files.remove(path);
        self.written.remove(path);
    }

    pub(super) fn has_file(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub(super) fn add_user(&mut self, name: &str, uid: &str, gid: &str, home: &str, expiry: &str) {
        self.users.insert(name.into(), [uid, gid, home, expiry].map(String::from));
        self.groups.entry(name.into()).or_default().0 = gid.into();
    }

    /// The file as `unit` read it. `None` if that is not running.
    pub(super) fn loaded(&self, unit: &str, path: &str) -> Option<&File> {
        self.running.get(unit).filter(|_| !self.is_off)?.get(path)
    }

    pub(super) fn start(&mut self, unit: &str) {
        let read = self
            .files
            .iter()
            .filter(|(path, _)| path.starts_with("/etc/slurm") || *path == MUNGE_KEY);
        self.running
            .insert(unit.into(), read.map(|(path, it)| (path.clone(), it.clone())).collect());
    }

    pub(super) fn start_enabled(&mut self) {
        for unit in self.enabled.clone() {
            if !self.running.contains_key(&unit) {
                self.start(&unit);
            }
        }
    }

    pub(super) fn boot(&mut self) {
        (self.is_off, self.boots) = (false, self.boots + 1);
        self.files.remove(REBOOT_REQUEST);
        self.running.clear();
        self.start_enabled();
    }

    /// A file that all can read and that holds the munge key.
    pub(super) fn exposed_key(&self) -> Option<String> {
        let key = &self.files.get(MUNGE_KEY)?.digest;
        let is_open = |file: &File| file.digest == *key && !file.access[1].ends_with("00");
        self.files.iter().find(|(_, file)| is_open(file)).map(|it| format!("{} is open", it.0))
    }

    pub(super) fn credential(&self) -> Option<String> {
        self.loaded("munge", MUNGE_KEY).map(|it| it.digest.clone())
    }

    pub(super) fn run_hook(&mut self, id: &str) {
        let (_, script, boot) = self.hooks.get_mut(id).unwrap();
        *boot = Some(self.boots);
        // The one thing that a hook does here.
        if str::from_utf8(script).unwrap().contains(REBOOT_REQUEST) {
            self.write(REBOOT_REQUEST, "");
        }
    }

    pub(super) fn describe_hooks(&self) -> String {
        let state = |boot: &Option<u32>| match boot {
            None => "tried",
            Some(boot) if *boot == self.boots => "current",
            Some(_) => "succeeded",
        };
        lines(&self.hooks, |(id, (name, _, boot))| format!("{id} {} {name}", state(boot)))
    }

    pub(super) fn files_among<'a>(
        &'a self,
        paths: &'a [String],
    ) -> impl Iterator<Item = (&'a String, &'a File)> {
        paths.iter().filter_map(|path| self.files.get_key_value(path))
    }

    pub(super) fn show_paths(&self, streams: &mut Streams, paths: &[String]) {
        let line = |path| {
            let of_file = self.files.get(path).map(|it| &it.access);
            let [owner, mode] = self.directories.get(path).or(of_file)?;
            Some(format!("{path} {owner} {owner} {mode}"))
        };
        streams.section("paths", join(paths.iter().filter_map(line), "\n"));
        streams.section(
            "digests",
            lines(self.files_among(paths), |(path, it)| format!("{}  {path}", it.digest)),
        );
        streams.section("written", lines(&self.written, |(path, it)| format!("{it}  {path}")));
    }

    pub(super) fn show_people(&self, streams: &mut Streams) {
        streams.section("people", lines(&self.users, |(name, it)| format!("{name}:{}", it[2])));
        streams.section("expiries", lines(&self.users, |(name, it)| format!("{name}:{}", it[3])));
        streams.section(
            "members",
            lines(&self.groups, |(name, it)| format!("{name}:{}", join(&it.1, ","))),
        );
    }

    pub(super) fn boot_id(&self) -> String {
        format!("{}-{}", self.address, self.boots)
    }

    pub(super) fn probe(&self, streams: &mut Streams) {
        let traits = [
            ("systemd apt sshd-drop-ins container", true),
            ("slurm-conf", self.has_file("/etc/slurm/slurm.conf")),
            (
                "slurm-running",
                ["slurmd", "slurmctld"].iter().any(|it| self.running.contains_key(*it)),
            ),
            ("awaits-homes", self.has_file(AWAITS_HOMES)),
            ("wants-reboot", self.has_file(REBOOT_REQUEST)),
        ];
        streams.section("os", "VERSION_CODENAME=trixie");
        streams.section("hostname", &self.name);
        streams.section("boot", self.boot_id());
        streams.section(
            "network-cards",
            format!("eth0 02:00:00:00:00:{:02x} real", self.address.bytes().last().unwrap()),
        );
        streams.section("addresses", &self.address);
        streams.section("routes", "eth0 0000000A 00000000 0001 0 0 100 0000FFFF");
        streams.section("cgroup", "cpuset memory");
        streams.section("cpus", 4);
        streams.section("memory", "MemTotal: 16777216 kB");
        streams.section("traits", join(traits.iter().filter(|it| it.1).map(|it| it.0), " "));
        streams.section("login", "admin");
        streams.section("shared-uids", self.files.get(SharedUids::PATH).map_or("", File::text));
        streams.section(
            "local-users",
            lines(&self.users, |(name, [uid, gid, home, _])| {
                format!("{name}:{uid}:{gid}:{home}:/bin/sh")
            }),
        );
        self.show_accounts(streams);
        if self.packages.contains("slurm-wlm") {
            streams.section(
                "slurmd",
                "CPUs=4 Boards=1 SocketsPerBoard=1 CoresPerSocket=2 ThreadsPerCore=2",
            );
        }
        streams
            .section("slurm-conf", self.files.get("/etc/slurm/slurm.conf").map_or("", File::text));
        streams.section("link-key", self.files.get(PUBLIC_KEY).map_or("", File::text));
        let host_key = self.host_key.filter(|_| self.name == "gateway");
        streams.section(
            "host-keys",
            host_key.or(self.files.get(HOST_KEY).map(File::text)).unwrap_or_default(),
        );
        ["manifest", "record", "urls", "people", "cloud"]
            .iter()
            .for_each(|name| self.show_state(streams, name));
    }

    pub(super) fn show_accounts(&self, streams: &mut Streams) {
        streams.section(
            "users",
            lines(&self.users, |(name, [uid, gid, ..])| format!("{name}:{uid}:{gid}")),
        );
        streams.section("groups", lines(&self.groups, |(name, (gid, _))| format!("{name}:{gid}")));
    }

    pub(super) fn show_state(&self, streams: &mut Streams, name: &str) {
        if let Some(file) = self.files.get(&format!("/var/lib/cluster/{name}.json")) {
            streams.section(name, file.text());
        }
    }

    pub(super) fn describe_unit(&self, unit: &str) -> String {
        let active = if self.running.contains_key(unit) { "active" } else { "inactive" };
        let enabled = if self.enabled.contains(unit) { "enabled" } else { "disabled" };
        format!("Id={unit}\nLoadState=loaded\nActiveState={active}\nUnitFileState={enabled}\n")
    }
}
