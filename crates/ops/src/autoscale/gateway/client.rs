//! The lab's end: the gateway as a provider of machines.

use std::{net::Ipv4Addr, num::NonZeroU16, time::Duration};

use async_trait::async_trait;
use cluster_core::{
    model::{
        event::Log,
        finding::bad_answer,
        names::{SshKey, UserName},
    },
    sites::{
        instances::{Diagnostics, ElasticInstance, Instances},
        provider::{Control, Provider},
        transport::{Connector, Output},
    },
    spec::Login,
};
use cluster_playbook::slurm::LINK_DOWN;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{CloudHost, CloudInventory, Order};
use crate::{
    autoscale::files::StewardFiles, prelude::*, session::Session, spending::budget::LAUNCH_WINDOW,
};

const LOGIN_DEADLINE: Duration = Duration::from_secs(20);
const REPLY_DEADLINE: Duration = Duration::from_secs(90);
const LAUNCH_DEADLINE: Duration = Duration::from_secs(LAUNCH_WINDOW * 3);
const MAX_REPLY_BYTES: usize = 32 << 20;

/// The way to the gateway, from the lab's controller.
pub(crate) struct GatewayClient<'a> {
    connector: &'a dyn Connector,
    files: StewardFiles<'a>,
    login: Login,
}

/// Through the tunnel, whatever root's own SSH settings say.
fn login(address: Ipv4Addr, user: Option<UserName>, host_keys: Vec<SshKey>) -> Login {
    let mut login = Login::new(built_in(&address.to_string()));
    (login.user, login.port, login.host_keys) = (user, NonZeroU16::new(22), Some(host_keys));
    login.via = Some(Box::new(Login::local()));
    login
}

fn link_down(cause: &str) -> Finding {
    let remedy = "if you ran `cluster stop`, run `cluster start`; otherwise `cluster doctor` shows the cause";
    Finding::error(Code::LinkDown, LINK_DOWN).log(cause).remedy(remedy)
}

impl<'a> GatewayClient<'a> {
    /// `None` unless `spec` is that of a steward in the lab of a hybrid cluster.
    pub(crate) fn new(
        connector: &'a dyn Connector,
        files: StewardFiles<'a>,
        spec: &Spec,
    ) -> Option<Self> {
        let address = spec.link().filter(|_| !spec.is_on_gateway())?.gateway_address();
        // With no key to go by, each order fails and says so.
        let host_keys = files.cloud_note().ok().and_then(|it| it.gateway).map(|it| it.host_keys);
        Some(Self {
            connector,
            files,
            login: login(address, Some(built_in("root")), host_keys.unwrap_or_default()),
        })
    }

    pub(in crate::autoscale) fn of(session: &Session<'a>) -> Option<Self> {
        Self::new(session.context.connector, StewardFiles::of(session), session.spec)
    }

    pub(in crate::autoscale) async fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        match self.ask_once(order).await {
            // The gateway's program may have been killed, and every order can be repeated.
            Err(finding) if finding.code == Code::BadAnswer => self.ask_once(order).await,
            other => other,
        }
    }

    async fn ask_once<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        let deadline =
            if matches!(order, Order::Launch { .. }) { LAUNCH_DEADLINE } else { REPLY_DEADLINE };
        let reply = timeout(deadline, self.exchange(order)).await;
        let reply = match reply.unwrap_or_else(|_| Err(link_down("no reply came in time"))) {
            Ok(reply) => reply,
            Err(finding) => {
                self.connector.forget(&self.login).await;
                return Err(match finding.code {
                    Code::LinkDown | Code::BadAnswer => finding,
                    _ => link_down(&finding.message),
                });
            }
        };
        let unreadable = |_| {
            Err(bad_answer("reply to an order", &String::from_utf8_lossy(&reply))
                .on(cluster_core::spec::GATEWAY_NAME))
        };
        serde_json::from_slice(&reply).unwrap_or_else(unreadable)
    }

    async fn exchange(&self, order: &Order) -> Result<Vec<u8>> {
        let late = |_| Err(link_down("the login did not finish in time"));
        let transport = timeout(LOGIN_DEADLINE, self.connector.connect(&self.login))
            .await
            .unwrap_or_else(late)?;
        // The gateway runs its one command, whatever is asked for.
        let (mut shell, mut reply) = (transport.shell(Privilege::LoginUser).await?, Vec::new());
        shell.send(format!("{}\n", serde_json::json!(order)).as_bytes()).await?;
        while reply.len() <= MAX_REPLY_BYTES {
            match shell.receive().await? {
                Output::Stdout(bytes) => reply.extend(bytes),
                Output::Stderr(_) => {}
                Output::Exit(_) => return Ok(reply),
            }
        }
        Err(Finding::error(Code::BadAnswer, "the gateway's reply is too long"))
    }

    /// The controller, and then the cloud's nodes.
    pub(in crate::autoscale) fn inventory(
        &self,
        spec: &Spec,
        CloudInventory { machines, admin, findings }: CloudInventory,
    ) -> Result<Inventory> {
        let recorded = self.files.record()?.nodes.into_iter().find(|it| it.has(Role::Controller));
        let listed = spec.ssh.hosts.iter().find(|it| it.roles.contains(&Role::Controller));
        let controller = listed.zip(recorded).map(|(listed, node)| {
            let mut host = listed.clone();
            (host.login, host.name, host.address) =
                (Login::local(), Some(node.name), Some(node.address));
            host
        });
        let nodes =
            machines.into_iter().map(|CloudHost { name, address, user, host_keys, instance }| {
                let mut host = Host::new(login(address, user, host_keys), [Role::Compute]);
                (host.name, host.address, host.instance) =
                    (Some(name), Some(address), Some(instance));
                host
            });
        Ok(Inventory {
            admin,
            findings,
            ..Inventory::new(controller.into_iter().chain(nodes).collect())
        })
    }
}

#[async_trait]
impl Provider for GatewayClient<'_> {
    async fn check(&self, _: &Spec) -> Vec<Finding> {
        Vec::new()
    }

    async fn find(&self, spec: &Spec) -> Result<Inventory> {
        self.inventory(spec, self.ask(&Order::Find).await?)
    }

    fn control(&self) -> Control<'_> {
        Control::ThroughGateway(self)
    }
}

#[async_trait]
impl Instances for GatewayClient<'_> {
    async fn elastic_instances(&self) -> Result<Vec<ElasticInstance>> {
        self.ask(&Order::ElasticInstances).await
    }

    async fn end(&self, machine: &MachineId) -> Result<()> {
        self.ask(&Order::End(machine.clone())).await
    }

    async fn note_host_key(&self, id: &MachineId, key: &SshKey) -> Result<()> {
        self.ask(&Order::HostKeyMade(id.clone(), key.clone())).await
    }

    async fn note_launch_key_gone(&self, id: &MachineId) -> Result<()> {
        self.ask(&Order::LaunchKeyGone(id.clone())).await
    }

    async fn has_ended(&self, node: &NodeName) -> Result<bool> {
        self.ask(&Order::HasEnded(node.clone())).await
    }

    async fn diagnostics(&self, node: &NodeName) -> Result<Diagnostics> {
        self.ask(&Order::Diagnostics(node.clone())).await
    }

    async fn store_log(&self, machine: &MachineId, log: &Log) -> Result<()> {
        self.ask(&Order::StoreLog(machine.clone(), log.clone())).await
    }
}
