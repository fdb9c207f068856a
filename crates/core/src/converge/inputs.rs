//! What a run needs from outside the cluster.

use std::sync::Arc;

use super::steward_program::Program;
use crate::{
    engine::Secrets,
    session::{OrStop, Session},
    spec::{Spec, inputs::materials::Materials},
};

/// The files, passwords and program that a run sends to hosts.
pub(crate) struct Inputs {
    pub(crate) materials: Arc<Materials>,
    pub(super) secrets: Secrets,
    /// For the controller, if it is to have a steward.
    pub(super) program: Option<Program>,
}

impl Inputs {
    pub(crate) fn new(materials: Materials, secrets: Secrets) -> Self {
        Self { materials: Arc::new(materials), secrets, program: None }
    }

    /// Reads and downloads the files and passwords that `spec` refers to.
    pub(super) async fn gather(session: &mut Session<'_>, spec: &Spec) -> OrStop<Self> {
        let fetcher = session.context.fetcher;
        let ((materials, findings), (secrets, more)) =
            tokio::join!(Materials::gather(spec, fetcher), Secrets::supplied(spec, fetcher));
        session.report_or_stop([findings, more].concat())?;
        Ok(Self::new(materials, secrets))
    }
}
