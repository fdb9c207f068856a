//! The names that nearly every file here uses.

pub(crate) use cluster_core::{
    model::{
        change::{Action, Change},
        finding::{Code, Finding},
        names::{ClusterName, NodeName, built_in, join},
    },
    spec::{AwsNode, AwsSpec, Life, Spec},
};

pub(crate) use crate::{
    api::{Api, call, filter, order, pages},
    error::{Refusal, Result, unless},
    existing::Existing,
    tags::{self, Tagged},
};
