//! The first login to a cloud's machines: waits for them, replaces the host keys that they were
//! launched with, and mounts the controller's data. After this they are hosts like any other.

use std::time::Duration;

use cluster_core::{
    model::{
        finding::bad_answer,
        names::{ClusterId, FileSystemUuid, SshKey},
    },
    sites::instances::Instances,
    spec::instance::{DATA_DIRECTORY, Disk, Instance},
};
use tokio::time::Instant;

use super::{
    OrStop, Session, Stop,
    hosts::{host_failed, with_diagnostics},
};
use crate::prelude::*;

pub(crate) const BOOT_DEADLINE: Duration = Duration::from_secs(8 * 60);
/// sshd can answer a little before cloud-init has given it the keys.
const KEYS_DEADLINE: Duration = Duration::from_secs(90);
const STATE_INTERVAL: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Logs in to each of the clouds' machines. A host that fails is marked as not running.
pub(crate) async fn first_logins(
    session: &mut Session<'_>,
    spec: &Spec,
    inventory: &mut Inventory,
) -> OrStop {
    if let Some(gateway) = inventory.gateway.clone().filter(|it| !it.is_off()) {
        Box::pin(log_in_to_gateway(session, spec, inventory, &gateway)).await;
    }
    let id = inventory.cluster_id.clone();
    // The others are reached through the controller.
    for controller in [true, false] {
        let hosts = inventory.hosts.iter_mut();
        let mut hosts: Vec<_> = hosts
            .filter(|host| {
                host.roles.contains(&Role::Controller) == controller
                    && !host.is_off()
                    && session.scope.includes(host)
            })
            .collect();
        let logins =
            in_parallel(&hosts, async |host| first_login(session, spec, id.as_ref(), host).await);
        let mut controller_key = None;
        for (result, host) in logins.await.into_iter().zip(&mut hosts) {
            let finding = match result {
                Ok(key) => {
                    controller_key = key.filter(|_| controller);
                    continue;
                }
                Err(finding) => finding,
            };
            let finding = with_diagnostics(session, host, finding).await;
            host_failed(session, host, finding);
            if controller {
                return Err(Stop::Reported);
            }
            host.instance.iter_mut().for_each(|instance| instance.running = false);
        }
        trust_on_the_way(inventory, controller_key.as_ref());
        if let Some(admin) = inventory.admin.as_mut().filter(|_| spec.has_steward()) {
            admin.keys.extend(controller_key);
        }
    }
    Ok(())
}

/// A further connection to the machine that the others are reached through meets its new key.
fn trust_on_the_way(inventory: &mut Inventory, key: Option<&SshKey>) {
    let ways = inventory.hosts.iter_mut().filter_map(|host| host.login.via.as_mut());
    ways.flat_map(|it| &mut it.host_keys).for_each(|keys| keys.extend(key.cloned()));
}

/// If that fails, the run goes on with the lab alone.
async fn log_in_to_gateway(
    session: &Session<'_>,
    spec: &Spec,
    inventory: &mut Inventory,
    gateway: &Host,
) {
    match first_login(session, spec, inventory.cluster_id.as_ref(), gateway).await {
        Ok(key) => trust_on_the_way(inventory, key.as_ref()),
        Err(finding) => {
            session.finished(&gateway.label(), false);
            inventory.leave_cloud_out(with_diagnostics(session, gateway, finding).await);
        }
    }
}

/// Logs in to a cloud's machine. Returns the host key that it has from now on, if that is new.
pub(crate) async fn first_login(
    session: &Session<'_>,
    spec: &Spec,
    cluster: Option<&ClusterId>,
    host: &Host,
) -> Result<Option<SshKey>> {
    let Some((instance @ Instance { id: Some(id), launch_key, .. }, cloud)) =
        host.instance.as_ref().zip(session.sites.control_of(host).instances())
    else {
        return Ok(None);
    };
    let working = |activity: &str| session.working(&host.label(), activity);
    let is_booting = instance.booting || launch_key.is_some();
    working(if is_booting { "booting" } else { "connecting" });
    let remote = tokio::select! {
        remote = await_login(session, host, is_booting) => remote?,
        finding = await_end(cloud, host), if is_booting => return Err(finding),
    };
    if is_booting {
        working("answering");
    }
    let step = async |doing: &str, script: Script| {
        remote.query_within(BOOT_DEADLINE, Privilege::Root, doing, script).await
    };
    let locked = || Script::of(calls::batch::lock_host());

    let mut new_key = None;
    if let Some(launch_key) = launch_key {
        let script = Script::of(calls::arrival::await_first_boot()).call(calls::batch::lock_host());
        let answer =
            step("the first boot", script.call(calls::arrival::stage_host_key(launch_key))).await?;
        let key = SshKey::from_line(answer.text("key"));
        let key = key.map_err(|why| bad_answer("new host key", &why).on(host.label()))?;
        // Stored first, so that a run cut short here still knows the host by one of the two.
        if !host.login.host_keys.iter().flatten().any(|known| *known == key) {
            cloud.note_host_key(id, &key).await?;
        }
        step("replacing the host key", locked().call(calls::arrival::switch_host_key())).await?;
        new_key = Some(key);
    }
    if let Some((disk, cluster)) = instance.data_disk.as_ref().zip(cluster) {
        step("mounting the data volume", mount_data(locked(), spec, cluster, disk)).await?;
        if let Some(cloud) = session.sites.control_of(host).cloud().filter(|_| disk.new) {
            cloud.note_disk_used(&disk.serial).await?;
        }
    }
    // Of an elastic node it is noted after the set-up, so that it tells other runs to keep off.
    if launch_key.is_some() && !instance.elastic {
        cloud.note_launch_key_gone(id).await?;
    }
    session.waiting(&host.label());
    Ok(new_key)
}

/// A machine that stops as it boots is not worth the whole wait.
async fn await_end(cloud: &dyn Instances, host: &Host) -> Finding {
    loop {
        tokio::time::sleep(STATE_INTERVAL).await;
        let Some(name) = &host.name else { continue };
        if cloud.has_ended(name).await == Ok(true) {
            return Finding::error(Code::HostUnreachable, "it never answered")
                .remedy("`cluster logs --service console` shows the machine's whole console output")
                .on(name);
        }
    }
}

fn mount_data(script: Script, spec: &Spec, cluster: &ClusterId, disk: &Disk) -> Script {
    let uuid = FileSystemUuid::derived(cluster, &disk.serial);
    let has_own_source = |path: &&str| {
        spec.storage
            .iter()
            .any(|(shared, share)| shared.as_str() == *path && share.backing.is_some())
    };
    let kept = ["/var/lib/cluster", "/var/lib/slurm", "/home"].into_iter();
    kept.filter(|path| !has_own_source(path)).fold(
        script.call(calls::arrival::mount_data_disk(&disk.serial, disk.new, &uuid, DATA_DIRECTORY)),
        |script, path| script.call(calls::arrival::keep_on_data_disk(path)),
    )
}

pub(crate) async fn await_login(
    session: &Session<'_>,
    host: &Host,
    is_booting: bool,
) -> Result<Remote> {
    let mut deadline = Instant::now() + if is_booting { BOOT_DEADLINE } else { Duration::ZERO };
    loop {
        let attempt = async {
            let remote = session.connect(host).await?;
            // An image may let a login in, and refuse it a shell until the boot is over.
            remote.query("logging in", Script::new()).await?;
            Ok(remote)
        };
        let finding: Finding = match attempt.await {
            Ok(remote) => return Ok(remote),
            Err(finding) => finding,
        };
        if finding.code != Code::HostUnreachable {
            deadline = deadline.min(Instant::now() + KEYS_DEADLINE);
        }
        let is_local = [Code::SshSettings, Code::HostKeyUnknown].contains(&finding.code);
        if is_local || Instant::now() >= deadline {
            return Err(finding);
        }
        session.disconnect(host).await;
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}
