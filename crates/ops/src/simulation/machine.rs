//! One Debian host: its files, accounts, packages and services.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    sync::Arc,
    time::SystemTime,
};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::model::{names::join, secret::digest};
use cluster_playbook::cluster::people::SharedUids;

use super::{
    link::{HOST_KEY, PUBLIC_KEY},
    shell::Call,
};

pub(super) const MUNGE_KEY: &str = "/etc/munge/munge.key";
pub(super) const REBOOT_REQUEST: &str = "/run/cluster/reboot";

/// Its name, its script, and the boot in which it succeeded.
type Hook = (String, Arc<[u8]>, Option<u32>);

#[derive(Clone, PartialEq)]
pub(super) struct File {
    pub(super) bytes: Arc<[u8]>,
    digest: String,
    /// Its owner and mode.
    access: [String; 2],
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
    directories: BTreeMap<String, [String; 2]>,
    pub(super) originals: BTreeMap<String, File>,
    written: BTreeMap<String, String>,
    pub(super) packages: BTreeSet<String>,
    /// Each one's uid, gid, home and expiry.
    pub(super) users: BTreeMap<String, [String; 4]>,
    /// Each one's gid and members.
    groups: BTreeMap<String, (String, BTreeSet<String>)>,
    homes: BTreeMap<String, String>,
    /// Each running unit, with the files as they were when it started.
    pub(super) running: BTreeMap<String, BTreeMap<String, File>>,
    enabled: BTreeSet<String>,
    pub(super) restart_marks: BTreeSet<String>,
    /// Each one's line in fstab.
    pub(super) mounts: BTreeMap<String, String>,
    share_roots: BTreeMap<String, String>,
    /// By id.
    hooks: BTreeMap<String, Hook>,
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

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl Fn(T) -> String) -> String {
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

    /// Answers a function that changes nothing. Returns whether `call` is one.
    pub(super) fn answer(&self, call: &mut Call) -> bool {
        let arguments = call.arguments.clone();
        let files = || arguments.iter().filter_map(|path| Some((path, self.files.get(path)?)));
        match call.function.as_str() {
            "probe" => self.probe(call),
            "probe_clock" => {
                call.section("clock", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs())
            }
            "probe_admin_keys" => {
                call.section("key-files", ".ssh/authorized_keys");
                let keys = self.files.get(&join(&arguments, "/"));
                call.section("admin-keys", keys.map_or("", File::text));
            }
            "show_state" => self.show_state(call, &arguments[0]),
            "show_record" => ["record", "urls"].iter().for_each(|name| self.show_state(call, name)),
            "show_boot" => call.section("boot", self.boot_id()),
            "observe_packages" => {
                call.section("packages", lines(&self.packages, |it| format!("installed {it} ")))
            }
            "observe_accounts" => self.show_accounts(call),
            "observe_paths" => {
                let access = |path| {
                    Some((
                        path,
                        self.directories.get(path).or(self.files.get(path).map(|it| &it.access))?,
                    ))
                };
                call.section(
                    "paths",
                    lines(arguments.iter().filter_map(access), |(path, [owner, mode])| {
                        format!("{path} {owner} {owner} {mode}")
                    }),
                );
                call.section(
                    "digests",
                    lines(files(), |(path, it)| format!("{}  {path}", it.digest)),
                );
                call.section("written", lines(&self.written, |(path, it)| format!("{it}  {path}")));
            }
            "observe_contents" | "observe_public" => {
                files().for_each(|(path, it)| {
                    call.section(&format!("content {path}"), BASE64.encode(&it.bytes))
                });
            }
            "observe_services" => {
                call.section("services", lines(&arguments, |unit| self.describe_unit(unit)));
                call.section("restart-marks", join(&self.restart_marks, "\n"));
            }
            "observe_mounts" => {
                call.section("fstab", join(self.mounts.values(), "\n"));
                call.section("mounted", join(self.mounts.keys(), "\n"));
            }
            "observe_roots" => call.section(
                "roots",
                lines(&self.share_roots, |(path, mode)| {
                    format!("{path} {mode} root 0 root 0 used")
                }),
            ),
            "observe_people" => {
                call.section(
                    "people",
                    lines(&self.users, |(name, it)| format!("{name}:{}", it[2])),
                );
                call.section(
                    "expiries",
                    lines(&self.users, |(name, it)| format!("{name}:{}", it[3])),
                );
                call.section(
                    "members",
                    lines(&self.groups, |(name, it)| format!("{name}:{}", join(&it.1, ","))),
                );
            }
            "observe_homes" => {
                call.section("homes", lines(&self.homes, |(path, uid)| format!("{path}:{uid}")))
            }
            "observe_hooks" => {
                let state = |boot: &Option<u32>| match boot {
                    None => "tried",
                    Some(boot) if *boot == self.boots => "current",
                    Some(_) => "succeeded",
                };
                call.section(
                    "hooks",
                    lines(&self.hooks, |(id, (name, _, boot))| {
                        format!("{id} {} {name}", state(boot))
                    }),
                );
            }
            // These print something only on a host that has a fault, or that has logs.
            "probe_homes"
            | "probe_mount_point"
            | "observe_trees"
            | "observe_sessions"
            | "check_writable"
            | "check_parents"
            | "check_masks"
            | "check_port"
            | "check_state_disk"
            | "check_health"
            | "show_interactive_jobs"
            | "check_programs"
            | "try_install"
            | "try_slurm_conf"
            | "check_slurm_conf"
            | "require_safe_place"
            | "show_gpu_containers"
            | "show_busy_uids"
            | "show_log"
            | "show_logs"
            | "show_secrets"
            | "show_shares"
            | "await_shares"
            | "await_first_boot"
            | "await_service" => {}
            _ => return false,
        }
        true
    }

    /// Makes the change of a function that concerns this host alone. Returns whether `call` is one.
    pub(super) fn change(&mut self, call: &mut Call) -> bool {
        let (arguments, content) = (call.arguments.clone(), call.content.clone());
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        match (call.function.as_str(), arguments.as_slice()) {
            ("manage_file", [path, owner, mode]) => {
                self.manage(path, File::new(content, owner, mode))
            }
            ("manage_files", [directory, owner, mode, files @ ..]) => {
                for file in files.chunks(2) {
                    let new = File::new(file[1].as_bytes(), owner, mode);
                    self.manage(&format!("{directory}/{}", file[0]), new);
                }
            }
            ("write_file", [path, owner, mode]) => {
                drop(self.files.insert((*path).into(), File::new(content, owner, mode)))
            }
            ("save_state", [name]) => self
                .write(&format!("/var/lib/cluster/{name}.json"), str::from_utf8(&content).unwrap()),
            ("edit_file", [path, old]) if self.files[*path].digest != *old => {
                call.fail("it has changed")
            }
            ("edit_file", [path, _]) => self.write(path, str::from_utf8(&content).unwrap()),
            ("ensure_secret", [path]) => {
                let file = self
                    .files
                    .entry((*path).into())
                    .or_insert_with(|| File::new(content, "root", "400"));
                call.section("secret", BASE64.encode(&file.bytes));
            }
            ("stage_secret", [path, owner]) => {
                drop(self.files.insert(format!("{path}.new"), File::new(content, owner, "400")))
            }
            ("switch_secret", [path]) => {
                let staged = self.files.remove(&format!("{path}.new")).unwrap();
                self.manage(path, staged);
            }
            ("discard_secret", [path]) => self.remove(&format!("{path}.new")),
            ("keep_original", [path]) => {
                if let Some(file) = self.files.get(*path) {
                    self.originals.entry((*path).into()).or_insert_with(|| file.clone());
                }
            }
            ("restore_original", [path]) => {
                self.written.remove(*path);
                self.files.extend(self.originals.remove_entry(*path));
            }
            ("remove_file", [path]) => self.remove(path),
            ("make_directory", [path, owner, mode]) => {
                drop(self.directories.insert((*path).into(), [*owner, *mode].map(String::from)))
            }
            ("set_access", [path, owner, mode]) => {
                self.files.get_mut(*path).unwrap().access = [*owner, *mode].map(String::from)
            }
            ("remove_directory", [path]) => {
                self.directories.retain(|it, _| !it.starts_with(path));
                self.files.retain(|it, _| !it.starts_with(&format!("{path}/")));
            }
            ("forget_host", []) => {
                self.files.remove("/var/lib/cluster/manifest.json");
                self.files.remove(cluster_playbook::features::steward::PROGRAM);
                (self.originals, self.written, self.restart_marks, self.previous) =
                    Default::default();
            }
            ("install_packages", names) => {
                self.packages.extend(names.iter().map(|it| (*it).to_owned()))
            }
            ("ensure_account", [name, id, ..]) => self.add_user(name, id, id, "/nonexistent", ""),
            ("create_person", [name, uid, gid, home, expiry]) => {
                self.add_user(name, uid, gid, home, expiry)
            }
            ("create_people", [_, lines @ ..]) => {
                for line in lines {
                    let fields: Vec<_> = line.split(':').collect();
                    self.add_user(fields[0], fields[1], fields[2], fields[3], fields[4]);
                }
            }
            ("set_expiry", [name, expiry]) => {
                self.users.get_mut(*name).unwrap()[3] = (*expiry).into()
            }
            ("create_group", [name, gid]) => {
                drop(self.groups.insert((*name).into(), ((*gid).into(), BTreeSet::new())))
            }
            ("join_group", [group, names @ ..]) => {
                self.groups.get_mut(*group).unwrap().1.extend(names.iter().map(|it| (*it).into()));
            }
            ("leave_group", [name, group]) => {
                self.groups.get_mut(*group).unwrap().1.remove(*name);
            }
            ("make_home", [path, uid, _]) => drop(self.homes.insert((*path).into(), (*uid).into())),
            ("renumber", ["user", name, _, to]) => {
                self.users.get_mut(*name).unwrap()[0] = (*to).into()
            }
            ("renumber", [_, name, _, to]) => {
                self.groups.get_mut(*name).unwrap().0 = (*to).into();
                self.users.get_mut(*name).unwrap()[1] = (*to).into();
            }
            ("mark_restart", units) => {
                self.restart_marks.extend(units.iter().map(|it| (*it).to_owned()))
            }
            ("start_service", [unit]) => {
                self.enabled.insert((*unit).into());
                self.start(unit);
                self.restart_marks.remove(*unit);
                self.previous.1 &= *unit != "slurmctld";
            }
            ("restart_slurmd", []) => self.start("slurmd"),
            ("stop_service", [unit]) => {
                self.running.remove(*unit);
                self.enabled.remove(*unit);
                self.restart_marks.remove(*unit);
            }
            ("enable_service", [unit]) => drop(self.enabled.insert((*unit).into())),
            ("reload_service", [unit]) => drop(self.restart_marks.remove(*unit)),
            ("pause_services", units) => {
                self.running.retain(|unit, _| !units.contains(&unit.as_str()))
            }
            ("move_homes", _) => {}
            ("mount_share", [source, path, kind, options]) => {
                self.mounts.insert(
                    (*path).into(),
                    format!("{source} {path} {kind} {options},x-cluster 0 0"),
                );
            }
            ("unmount_share" | "unmount_if_remote", [path]) => drop(self.mounts.remove(*path)),
            ("set_share_root", [path, mode, _, usual]) => {
                let mode = [*mode, *usual, "755"].into_iter().find(|it| !it.is_empty()).unwrap();
                self.share_roots.insert((*path).into(), mode.into());
            }
            ("store_hook", [id, name]) => {
                drop(self.hooks.insert((*id).into(), ((*name).into(), content, None)))
            }
            ("run_hook", [id, ..]) => {
                let (_, script, boot) = self.hooks.get_mut(*id).unwrap();
                *boot = Some(self.boots);
                // The one thing that a hook does here.
                if str::from_utf8(script).unwrap().contains(REBOOT_REQUEST) {
                    self.write(REBOOT_REQUEST, "");
                }
            }
            ("forget_hooks", ids) => self.hooks.retain(|id, _| !ids.contains(&id.as_str())),
            ("reboot_host", []) => self.boot(),
            ("clean_for_image", []) => self.remove(MUNGE_KEY),
            // What these change, nothing here reads.
            ("keep_edited" | "reload_if_due" | "mount_data_disk" | "keep_on_data_disk", _) => {}
            _ => return false,
        }
        true
    }

    fn boot_id(&self) -> String {
        format!("{}-{}", self.address, self.boots)
    }

    fn probe(&self, call: &mut Call) {
        let traits = [
            ("systemd apt sshd-drop-ins container", true),
            ("slurm-conf", self.has_file("/etc/slurm/slurm.conf")),
            (
                "slurm-running",
                ["slurmd", "slurmctld"].iter().any(|it| self.running.contains_key(*it)),
            ),
            ("wants-reboot", self.has_file(REBOOT_REQUEST)),
        ];
        call.section("os", "VERSION_CODENAME=trixie");
        call.section("hostname", &self.name);
        call.section("boot", self.boot_id());
        call.section(
            "network-cards",
            format!("eth0 02:00:00:00:00:{:02x} real", self.address.bytes().last().unwrap()),
        );
        call.section("addresses", &self.address);
        call.section("routes", "eth0 0000000A 00000000 0001 0 0 100 0000FFFF");
        call.section("cgroup", "cpuset memory");
        call.section("cpus", 4);
        call.section("memory", "MemTotal: 16777216 kB");
        call.section("traits", join(traits.iter().filter(|it| it.1).map(|it| it.0), " "));
        call.section("login", "admin");
        call.section("shared-uids", self.files.get(SharedUids::PATH).map_or("", File::text));
        call.section(
            "local-users",
            lines(&self.users, |(name, [uid, gid, home, _])| {
                format!("{name}:{uid}:{gid}:{home}:/bin/sh")
            }),
        );
        self.show_accounts(call);
        if self.packages.contains("slurm-wlm") {
            call.section(
                "slurmd",
                "CPUs=4 Boards=1 SocketsPerBoard=1 CoresPerSocket=2 ThreadsPerCore=2",
            );
        }
        call.section("slurm-conf", self.files.get("/etc/slurm/slurm.conf").map_or("", File::text));
        call.section("link-key", self.files.get(PUBLIC_KEY).map_or("", File::text));
        let host_key = self.host_key.filter(|_| self.name == "gateway");
        call.section(
            "host-keys",
            host_key.or(self.files.get(HOST_KEY).map(File::text)).unwrap_or_default(),
        );
        ["manifest", "record", "urls", "people", "cloud"]
            .iter()
            .for_each(|name| self.show_state(call, name));
    }

    fn show_accounts(&self, call: &mut Call) {
        call.section(
            "users",
            lines(&self.users, |(name, [uid, gid, ..])| format!("{name}:{uid}:{gid}")),
        );
        call.section("groups", lines(&self.groups, |(name, (gid, _))| format!("{name}:{gid}")));
    }

    fn show_state(&self, call: &mut Call, name: &str) {
        if let Some(file) = self.files.get(&format!("/var/lib/cluster/{name}.json")) {
            call.section(name, file.text());
        }
    }

    fn describe_unit(&self, unit: &str) -> String {
        let active = if self.running.contains_key(unit) { "active" } else { "inactive" };
        let enabled = if self.enabled.contains(unit) { "enabled" } else { "disabled" };
        format!("Id={unit}\nLoadState=loaded\nActiveState={active}\nUnitFileState={enabled}\n")
    }
}
