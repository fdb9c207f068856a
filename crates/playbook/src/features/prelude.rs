//! What features are written with.

pub(super) use cluster_core::{
    model::{
        change::Action,
        finding::{Code, Finding, Result},
        loss::LossKind,
        names::{HostPath, built_in, join},
    },
    spec::{Role, Spec},
};
pub(super) use cluster_host::{
    facts::Facts,
    remote::Answer,
    resource::*,
    script::Script,
    system::{Package, UnitName, packages, units},
};

pub(super) use super::{feature::*, resources::*};
pub(super) use crate::{
    cluster::{Cluster, Node},
    grants::Grants,
    slurm::{self, Config, Options},
};
