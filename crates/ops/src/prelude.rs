//! The names of the lower crates that nearly every file here uses.

pub(crate) use cluster_core::{
    model::{
        change::{Action, Change},
        finding::{Code, Finding, Level, Result},
        hostlist,
        loss::{Loss, LossKind},
        money::Money,
        names::{HostPath, MachineId, NodeName, built_in, join},
    },
    sites::{provider::Inventory, transport::Privilege},
    spec::{GroupName, Host, Role, Spec},
};
pub(crate) use cluster_host::{
    parallel::in_parallel,
    remote::{Answer, Remote},
    script::Script,
};
pub(crate) use cluster_playbook::cluster::{Cluster, Node};

pub(crate) use crate::calls;
