//! The calls of the crate `host`.

use std::time::SystemTime;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_playbook::features::{gateway::COPY, steward::PROGRAM};

use super::{Host, Stop};
use crate::{
    prelude::*,
    simulation::{
        controller::{RECORD, REVISIONS},
        link::NOTE,
        machine::{File, lines},
    },
};

pub(super) fn answer(host: &mut Host<'_>) -> Option<Result<(), Stop>> {
    host.offer(accounts)
        .or_else(|| host.offer(batch))
        .or_else(|| host.offer(common))
        .or_else(|| host.offer(files))
        .or_else(|| host.offer(guards))
        .or_else(|| host.offer(hooks))
        .or_else(|| host.offer(link_checks))
        .or_else(|| host.offer(mounts))
        .or_else(|| host.offer(move_homes))
        .or_else(|| host.offer(observe))
        .or_else(|| host.offer(packages))
        .or_else(|| host.offer(people))
        .or_else(|| host.offer(preflight))
        .or_else(|| host.offer(probe_driver))
        .or_else(|| host.offer(probe_storage))
        .or_else(|| host.offer(probe))
        .or_else(|| host.offer(program))
        .or_else(|| host.offer(renumber))
        .or_else(|| host.offer(services))
        .or_else(|| host.offer(sessions))
}

fn accounts(host: &mut Host<'_>, call: &calls::accounts::Call) -> Result<(), Stop> {
    use calls::accounts::Call as C;
    match call {
        C::EnsureAccount { name, id, .. } => {
            host.write()?.add_user(name, id, id, "/nonexistent", "")
        }
    }
    Ok(())
}

fn batch(host: &mut Host<'_>, call: &calls::batch::Call) -> Result<(), Stop> {
    use calls::batch::Call as C;
    match call {
        C::BeginBatch {} | C::LockHost {} => {}
        C::Step { number } => host.section(&format!("step {number}"), ""),
        C::MarkRestart { units } => host.write()?.restart_marks.extend(units.iter().cloned()),
        C::SaveState { name } => {
            let text = host.text();
            host.write()?.write(&format!("/var/lib/cluster/{name}.json"), &text);
        }
        C::SaveSource { .. } => _ = host.write()?,
        C::SaveRevisions { .. } => host.save(REVISIONS, "root", "600")?,
        C::ForgetHost { .. } => {
            let machine = host.remove()?;
            machine.files.remove("/var/lib/cluster/manifest.json");
            machine.files.remove(PROGRAM);
            (machine.originals, machine.written, machine.restart_marks, machine.previous) =
                Default::default();
        }
        C::ForgetRecord {} => {
            let machine = host.remove()?;
            [RECORD, REVISIONS, NOTE].iter().for_each(|path| machine.remove(path));
        }
        C::SaveUrls {} | C::AllowPeer { .. } | C::ForgetPeer { .. } => host.not_simulated(),
    }
    Ok(())
}

fn common(host: &mut Host<'_>, call: &calls::common::Call) -> Result<(), Stop> {
    use calls::common::Call as C;
    let (machine, streams) = (&host.run.world.machines[host.address], &mut *host.streams);
    match call {
        C::ShowState { name } => machine.show_state(streams, name),
        C::ShowRecord {} => {
            ["record", "urls"].iter().for_each(|name| machine.show_state(streams, name))
        }
        C::UseContent { base64 } => streams.content = BASE64.decode(base64).unwrap().into(),
        C::ShowSource { .. } => host.not_simulated(),
    }
    Ok(())
}

fn files(host: &mut Host<'_>, call: &calls::files::Call) -> Result<(), Stop> {
    use calls::files::Call as C;
    match call {
        C::WriteFile { path, owner, mode } => host.save(path, owner, mode)?,
        C::ManageFile { path, owner, mode } => {
            let file = host.file(owner, mode);
            host.write()?.manage(path, file);
        }
        C::ManageFiles { directory, owner, mode, names_and_texts } => {
            let machine = host.write()?;
            for file in names_and_texts.chunks(2) {
                let new = File::new(file[1].as_bytes(), owner, mode);
                machine.manage(&format!("{directory}/{}", file[0]), new);
            }
        }
        C::KeepEdited { .. } => _ = host.write()?,
        C::EditFile { path, digest } => {
            let (text, machine) = (host.text(), host.write()?);
            if machine.files[path].digest != *digest {
                return host.fail("it has changed");
            }
            machine.write(path, &text);
        }
        C::EnsureSecret { path } => {
            let new = host.file("root", "400");
            let secret =
                BASE64.encode(&host.write()?.files.entry(path.clone()).or_insert(new).bytes);
            host.section("secret", secret);
        }
        C::StageSecret { path, owner } => host.save(&format!("{path}.new"), owner, "400")?,
        C::SwitchSecret { path } => {
            let machine = host.write()?;
            let staged = machine.files.remove(&format!("{path}.new")).unwrap();
            machine.manage(path, staged);
        }
        C::DiscardSecret { path } => host.remove()?.remove(&format!("{path}.new")),
        C::CheckSlurmConf {} | C::RequireSafePlace { .. } => {}
        C::KeepOriginal { path } => {
            let machine = host.write()?;
            if let Some(file) = machine.files.get(path) {
                machine.originals.entry(path.clone()).or_insert_with(|| file.clone());
            }
        }
        C::RestoreOriginal { path } => {
            let machine = host.remove()?;
            machine.written.remove(path);
            machine.files.extend(machine.originals.remove_entry(path));
        }
        C::RemoveFile { path } => host.remove()?.remove(path),
        C::MakeDirectory { path, owner, mode } => {
            _ = host.write()?.directories.insert(path.clone(), [owner.clone(), mode.clone()])
        }
        C::SetAccess { path, owner, mode } => {
            host.write()?.files.get_mut(path).unwrap().access = [owner.clone(), mode.clone()]
        }
        C::RemoveDirectory { path } => {
            let machine = host.remove()?;
            machine.directories.retain(|it, _| !it.starts_with(path));
            machine.files.retain(|it, _| !it.starts_with(&format!("{path}/")));
        }
        C::SetTreeAccess { .. } => host.not_simulated(),
    }
    Ok(())
}

fn guards(_: &mut Host<'_>, call: &calls::guards::Call) -> Result<(), Stop> {
    use calls::guards::Call as C;
    match call {
        C::ShowGuardProblems {} | C::RequireDiskReport {} | C::ShowDiskReport { .. } => Ok(()),
    }
}

fn hooks(host: &mut Host<'_>, call: &calls::hooks::Call) -> Result<(), Stop> {
    use calls::hooks::Call as C;
    match call {
        C::UseHookEnvironment { .. } => {}
        C::StoreHook { id, name } => {
            let hook = (name.clone(), host.streams.content.clone(), None);
            host.write()?.hooks.insert(id.clone(), hook);
        }
        C::RunHook { id, .. } => host.write()?.run_hook(id),
        C::ForgetHooks { ids } => host.remove()?.hooks.retain(|id, _| !ids.contains(id)),
        C::ObserveHooks {} => host.section("hooks", host.machine().describe_hooks()),
        C::RunHookAtBoot { .. } => host.not_simulated(),
    }
    Ok(())
}

fn link_checks(host: &mut Host<'_>, call: &calls::link_checks::Call) -> Result<(), Stop> {
    use calls::link_checks::Call as C;
    match call {
        C::MakeLinkKey { address } => host.write()?.make_link_key(address),
        C::ShowGatewayCopy {} => {
            if let Some(copy) = host.machine().files.get(COPY).cloned() {
                host.section("gateway", copy.text());
            }
        }
        C::ForgetCloud {} => host.write()?.remove(NOTE),
        C::TryLink { .. } => host.section(
            "link",
            if host.run.world.is_linked(host.address) { "works" } else { "silent" },
        ),
        C::TryServers { .. } => host.not_simulated(),
    }
    Ok(())
}

fn mounts(host: &mut Host<'_>, call: &calls::mounts::Call) -> Result<(), Stop> {
    use calls::mounts::Call as C;
    match call {
        C::MountShare { source, path, kind, options } => {
            let line = format!("{source} {path} {kind} {options},x-cluster 0 0");
            host.write()?.mounts.insert(path.clone(), line);
        }
        C::UnmountShare { path } | C::UnmountIfRemote { path } => {
            host.write()?.mounts.remove(path);
            host.lose_job();
        }
        C::SetShareRoot { path, mode, usual_mode, .. } => {
            let mode = [mode, usual_mode].into_iter().find(|it| !it.is_empty());
            host.write()?.share_roots.insert(path.clone(), mode.map_or("755", |it| it).into());
        }
        C::FormatDisk { .. } | C::OpenImportedDirectory { .. } => host.not_simulated(),
    }
    Ok(())
}

fn move_homes(host: &mut Host<'_>, call: &calls::move_homes::Call) -> Result<(), Stop> {
    use calls::move_homes::Call as C;
    match call {
        C::MoveHomes { .. } => _ = host.write()?,
        C::MoveHomesWhenIdle { .. } => host.not_simulated(),
    }
    Ok(())
}

fn observe(host: &mut Host<'_>, call: &calls::observe::Call) -> Result<(), Stop> {
    use calls::observe::Call as C;
    let (machine, streams) = (&host.run.world.machines[host.address], &mut *host.streams);
    match call {
        C::ObservePackages { .. } => {
            streams.section("packages", lines(&machine.packages, |it| format!("installed {it} ")))
        }
        C::ObserveAccounts { .. } => machine.show_accounts(streams),
        C::ObservePaths { paths } => machine.show_paths(streams, paths),
        C::ObserveTrees { .. } => {}
        C::ObserveContents { paths } | C::ObservePublic { paths } => {
            for (path, file) in machine.files_among(paths) {
                streams.section(&format!("content {path}"), BASE64.encode(&file.bytes));
            }
        }
        C::ObserveServices { units } => {
            streams.section("services", lines(units, |unit| machine.describe_unit(unit)));
            streams.section("restart-marks", join(&machine.restart_marks, "\n"));
        }
        C::ObserveMounts {} => {
            streams.section("fstab", join(machine.mounts.values(), "\n"));
            streams.section("mounted", join(machine.mounts.keys(), "\n"));
        }
        C::ObserveRoots { .. } => {
            let line = |(path, mode)| format!("{path} {mode} root 0 root 0 used");
            streams.section("roots", lines(&machine.share_roots, line));
        }
        C::ObservePeople {} => machine.show_people(streams),
        C::ObserveHomes { .. } => {
            streams.section("homes", lines(&machine.homes, |(path, uid)| format!("{path}:{uid}")))
        }
        C::ObserveFirewall {}
        | C::ObserveEntries {}
        | C::ObserveAssociations { .. }
        | C::ObserveQos { .. } => host.not_simulated(),
    }
    Ok(())
}

fn packages(host: &mut Host<'_>, call: &calls::packages::Call) -> Result<(), Stop> {
    use calls::packages::Call as C;
    match call {
        C::InstallPackages { names } => host.write()?.packages.extend(names.iter().cloned()),
        C::InstallDriver { .. } => host.not_simulated(),
    }
    Ok(())
}

fn people(host: &mut Host<'_>, call: &calls::people::Call) -> Result<(), Stop> {
    use calls::people::Call as C;
    match call {
        C::CreatePerson { name, uid, gid, home, expiry } => {
            host.write()?.add_user(name, uid, gid, home, expiry)
        }
        C::CreatePeople { lines, .. } => {
            let machine = host.write()?;
            for fields in lines.iter().map(|line| Vec::from_iter(line.split(':'))) {
                machine.add_user(fields[0], fields[1], fields[2], fields[3], fields[4]);
            }
        }
        C::CreateGroup { name, gid } => {
            _ = host.write()?.groups.insert(name.clone(), (gid.clone(), [].into()))
        }
        C::SetExpiry { name, expiry } => {
            host.write()?.users.get_mut(name).unwrap()[3].clone_from(expiry)
        }
        C::JoinGroup { group, names } => {
            host.write()?.groups.get_mut(group).unwrap().1.extend(names.iter().cloned())
        }
        C::LeaveGroup { name, group } => {
            _ = host.write()?.groups.get_mut(group).unwrap().1.remove(name)
        }
        C::MakeHome { path, uid, .. } => _ = host.write()?.homes.insert(path.clone(), uid.clone()),
        C::AwaitDirectory { .. }
        | C::SetHome { .. }
        | C::MakeHomes { .. }
        | C::PutEntry { .. }
        | C::SetAssociations { .. }
        | C::SetGpuLimit { .. }
        | C::SetQosLimit { .. } => host.not_simulated(),
    }
    Ok(())
}

fn preflight(_: &mut Host<'_>, call: &calls::preflight::Call) -> Result<(), Stop> {
    use calls::preflight::Call as C;
    match call {
        C::TryInstall { .. }
        | C::CheckMasks { .. }
        | C::CheckStateDisk {}
        | C::CheckPort { .. }
        | C::CheckWritable { .. }
        | C::CheckParents {}
        | C::CheckPrograms { .. }
        | C::TrySlurmConf { .. } => {}
    }
    Ok(())
}

fn probe_driver(host: &mut Host<'_>, call: &calls::probe_driver::Call) -> Result<(), Stop> {
    use calls::probe_driver::Call as C;
    match call {
        C::ProbeHandmadeGpus {} => {}
        C::ProbeDriver {} | C::ProbeDriverChoices {} => host.not_simulated(),
    }
    Ok(())
}

fn probe_storage(host: &mut Host<'_>, call: &calls::probe_storage::Call) -> Result<(), Stop> {
    use calls::probe_storage::Call as C;
    let (machine, streams) = (&host.run.world.machines[host.address], &mut *host.streams);
    match call {
        C::ProbeMountPoint { .. } => {}
        C::ProbeAdminKeys { directory, admin } => {
            streams.section("key-files", ".ssh/authorized_keys");
            let keys = machine.files.get(&join([directory].into_iter().chain(admin), "/"));
            streams.section("admin-keys", keys.map_or("", File::text));
        }
        C::ProbeDisk { .. } => host.not_simulated(),
    }
    Ok(())
}

fn probe(host: &mut Host<'_>, call: &calls::probe::Call) -> Result<(), Stop> {
    use calls::probe::Call as C;
    let (machine, streams) = (&host.run.world.machines[host.address], &mut *host.streams);
    match call {
        C::Probe { .. } => machine.probe(streams),
        C::ProbeClock {} => {
            streams.section("clock", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs())
        }
        C::ProbeHomes { .. } => {}
    }
    Ok(())
}

fn program(host: &mut Host<'_>, call: &calls::program::Call) -> Result<(), Stop> {
    use calls::program::Call as C;
    match call {
        C::ShowProgram {} => {
            let program = host.machine().files.get(PROGRAM);
            host.section("digest", program.map(|it| it.digest.clone()).unwrap_or_default());
            host.section("machine", "x86_64");
        }
        C::ReceiveProgram { size, .. } => {
            let program = File::new(host.input(size)?, "root", "755");
            host.write()?.files.insert(PROGRAM.into(), program);
        }
        C::RemoveProgram {} => host.not_simulated(),
    }
    Ok(())
}

fn renumber(host: &mut Host<'_>, call: &calls::renumber::Call) -> Result<(), Stop> {
    use calls::renumber::Call as C;
    match call {
        C::Renumber { kind, name, to, .. } => {
            let machine = host.write()?;
            if kind == "user" {
                machine.users.get_mut(name).unwrap()[0].clone_from(to);
            } else {
                machine.groups.get_mut(name).unwrap().0.clone_from(to);
                machine.users.get_mut(name).unwrap()[1].clone_from(to);
            }
        }
    }
    Ok(())
}

fn services(host: &mut Host<'_>, call: &calls::services::Call) -> Result<(), Stop> {
    use calls::services::Call as C;
    match call {
        C::StartService { unit } => {
            let machine = host.write()?;
            machine.enabled.insert(unit.clone());
            machine.start(unit);
            machine.restart_marks.remove(unit);
            machine.previous.1 &= unit != "slurmctld";
        }
        C::ReloadIfDue {} => _ = host.act()?,
        C::EnableService { unit } => _ = host.write()?.enabled.insert(unit.clone()),
        C::ReloadService { unit } => _ = host.act()?.restart_marks.remove(unit),
        C::PauseServices { units } => host.act()?.running.retain(|unit, _| !units.contains(unit)),
        C::PauseStatefulServices {} => _ = host.act()?.running.remove("slurmctld"),
        C::ResumeStatefulServices {} => host.act()?.start_enabled(),
        C::StopService { unit } => {
            let machine = host.remove()?;
            machine.running.remove(unit);
            machine.enabled.remove(unit);
            machine.restart_marks.remove(unit);
        }
    }
    Ok(())
}

fn sessions(host: &mut Host<'_>, call: &calls::sessions::Call) -> Result<(), Stop> {
    use calls::sessions::Call as C;
    match call {
        C::ObserveSessions {} => {}
        C::EndSessions { .. } => host.not_simulated(),
    }
    Ok(())
}
