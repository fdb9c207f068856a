//! The lab's end: the gateway as a provider of machines.

use std::{net::Ipv4Addr, num::NonZeroU16, time::Duration};

use async_trait::async_trait;
use cluster_core::{
    model::{
        change::Change,
        event::Log,
        finding::{Code, Finding, Result, bad_answer},
        names::{MachineId, NodeName, SshKey, UserName, fixed},
    },
    sites::{
        on_demand::{Awake, OnDemand},
        provider::{Cloud, Data, Inventory, Milestone, Proposal, Provider, Testimony},
        transport::{Connector, Output, Privilege},
    },
    spec::{GroupName, Host, Login, Role, Spec},
};
use cluster_playbook::slurm::LINK_DOWN;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Machine, Machines, Order};
use crate::{autoscale::files::StewardFiles, session::Session, spending::budget::LAUNCH_WINDOW};

const LOGIN_DEADLINE: Duration = Duration::from_secs(20);
const REPLY_DEADLINE: Duration = Duration::from_secs(90);
const LAUNCH_DEADLINE: Duration = Duration::from_secs(LAUNCH_WINDOW * 3);
const MAX_REPLY_BYTES: usize = 32 << 20;

/// The way to the gateway, from the lab's controller.
pub(crate) struct Gateway<'a> {
    connector: &'a dyn Connector,
    files: StewardFiles<'a>,
    login: Login,
}

/// Through the tunnel, whatever root's own SSH settings say.
fn login(address: Ipv4Addr, user: Option<UserName>, host_keys: Vec<SshKey>) -> Login {
    let mut login = Login::new(fixed(&address.to_string()));
    (login.user, login.port, login.host_keys) = (user, NonZeroU16::new(22), Some(host_keys));
    login.via = Some(Box::new(Login::local()));
    login
}

fn link_down(cause: &str) -> Finding {
    let remedy = "if you ran `cluster stop`, run `cluster start`; otherwise `cluster doctor` shows the cause";
    Finding::error(Code::LinkDown, LINK_DOWN).log(cause).remedy(remedy)
}

impl<'a> Gateway<'a> {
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
            login: login(address, Some(fixed("root")), host_keys.unwrap_or_default()),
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
        Machines { machines, admin, findings }: Machines,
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
            machines.into_iter().map(|Machine { name, address, user, host_keys, instance }| {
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

fn only_for_admins<T>() -> Result<T> {
    Err(Finding::error(Code::AccessDenied, "the gateway does not do that for the lab"))
}

#[async_trait]
impl Provider for Gateway<'_> {
    async fn check(&self, _: &Spec) -> Vec<Finding> {
        Vec::new()
    }

    async fn find(&self, spec: &Spec) -> Result<Inventory> {
        self.inventory(spec, self.ask(&Order::Find).await?)
    }

    fn cloud(&self) -> Option<&dyn Cloud> {
        Some(self)
    }
}

#[async_trait]
impl Cloud for Gateway<'_> {
    async fn note(&self, milestone: Milestone<'_>) -> Result<()> {
        match milestone {
            Milestone::HostKeyMade(id, key) => {
                self.ask(&Order::HostKeyMade(id.clone(), key.clone())).await
            }
            Milestone::LaunchKeyGone(id) => self.ask(&Order::LaunchKeyGone(id.clone())).await,
            Milestone::DiskUsed(_) | Milestone::Spent(..) => only_for_admins(),
        }
    }

    async fn testimony(&self, node: &NodeName) -> Result<Testimony> {
        self.ask(&Order::Testimony(node.clone())).await
    }

    async fn has_ended(&self, node: &NodeName) -> Result<bool> {
        self.ask(&Order::HasEnded(node.clone())).await
    }

    fn on_demand(&self) -> Option<&dyn OnDemand> {
        Some(self)
    }

    fn take_changes(&self) -> Vec<Change> {
        Vec::new()
    }

    async fn plan(&self, _: &Spec) -> Result<Proposal> {
        only_for_admins()
    }

    async fn create(&self, _: &Spec) -> Result<Inventory> {
        only_for_admins()
    }

    async fn prune(&self, _: &Spec) -> Result<()> {
        only_for_admins()
    }

    async fn plan_destroy(&self, _: &Spec, _: Data) -> Result<Proposal> {
        only_for_admins()
    }

    async fn destroy(&self, _: &Spec, _: Data) -> Result<()> {
        only_for_admins()
    }

    async fn stop(&self, _: &Spec) -> Result<()> {
        only_for_admins()
    }

    async fn start(&self, _: &Spec) -> Result<Inventory> {
        only_for_admins()
    }

    async fn billed(&self, _: &Spec) -> Result<Vec<String>> {
        only_for_admins()
    }
}

#[async_trait]
impl OnDemand for Gateway<'_> {
    async fn awake(&self) -> Result<Vec<Awake>> {
        self.ask(&Order::Awake).await
    }

    async fn end(&self, machine: &MachineId) -> Result<()> {
        self.ask(&Order::End(machine.clone())).await
    }

    async fn store_log(&self, machine: &MachineId, log: &Log) -> Result<()> {
        self.ask(&Order::StoreLog(machine.clone(), log.clone())).await
    }

    /// A launch goes with its entry in the ledger, as [`Order::Launch`].
    async fn wake(&self, _: &Spec, _: &[(NodeName, Ipv4Addr)]) -> Result<Inventory> {
        only_for_admins()
    }

    async fn entrust(&self, _: &Spec) -> Result<()> {
        only_for_admins()
    }

    async fn make_image(&self, _: &Spec, _: &GroupName, _: &MachineId, _: &str) -> Result<()> {
        only_for_admins()
    }
}
