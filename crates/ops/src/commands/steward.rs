//! The commands of the steward, which is the controller's own `cluster`.

use std::time::Duration;

use cluster_core::sites::{provider::Provider, transport::Connector};

use crate::{
    autoscale::{
        end_machine,
        files::StewardFiles,
        gateway::{
            client::GatewayClient,
            server::{answer, tend_gateway},
        },
        launch::launch,
        meter::meter,
        reconcile::{is_wanted, reconcile},
        ship::ship_hosts,
    },
    prelude::*,
    session::{Session, context::Context, report::Report},
};

/// The longest that an idle node is kept for its last logs.
const SHIPPING_DEADLINE: Duration = Duration::from_secs(60);

/// The recorded config of the controller that this runs on, as the steward must see it.
pub fn spec() -> Result<Spec> {
    StewardFiles("/".as_ref()).spec()
}

/// The provider for a steward in the lab of a hybrid cluster, which has no credentials. `None` for any other steward.
pub fn gateway<'a>(connector: &'a dyn Connector, spec: &Spec) -> Option<Box<dyn Provider + 'a>> {
    Some(Box::new(GatewayClient::new(connector, StewardFiles("/".as_ref()), spec)?))
}

/// On a gateway, carries out one `order` of its lab's. Returns the reply.
pub async fn serve(context: &Context<'_>, spec: &Spec, order: &str) -> String {
    let mut session = Session::new(context, spec);
    let reply = match spec.is_on_gateway() {
        true => answer(&mut session, order).await,
        false => Err(Finding::error(Code::Usage, "this host is not a gateway")),
    };
    session.found(reply.as_ref().err().cloned());
    serde_json::json!(reply).to_string()
}

/// Launches the named elastic nodes and sets them up.
///
/// A node that has a machine already is brought up to date, and one that another process is at is
/// left to that.
pub async fn resume(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    Session::run(context, spec, async |session| launch(session, names).await).await
}

/// Ends the machines of nodes that have been idle for long enough.
pub async fn suspend(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    let is_named = |name: &str| names.iter().any(|it| it == name);
    Session::run(context, spec, async |session| {
        let instances = session.sites.instances()?;
        if spec.ships_logs() {
            let shipped =
                tokio::time::timeout(SHIPPING_DEADLINE, ship_hosts(session, is_named)).await;
            session.tolerate(shipped.unwrap_or(Ok(())));
        }
        for awake in instances.elastic_instances().await? {
            // Sending the logs takes time, in which a job can have woken the node again.
            if is_named(awake.node.as_str()) && !is_wanted(session, &awake.node).await {
                end_machine(session, &awake.node, &awake.machine).await?;
            }
        }
        Ok(())
    })
    .await
}

/// Counts what is spent and keeps to the budget. Then compares Slurm with the cloud, and mends what differs.
pub async fn tend(context: &Context<'_>, spec: &Spec) -> Report {
    Session::run(context, spec, async |session| {
        if spec.is_on_gateway() {
            return Box::pin(tend_gateway(session)).await;
        }
        let metered = meter(session).await;
        let metered = session.reported(metered);
        let is_cut_off = session.report.findings.iter().any(|it| it.code == Code::LinkDown);
        if spec.is_elastic() && !is_cut_off {
            reconcile(session).await?;
        }
        metered
    })
    .await
}

pub async fn ship_logs(context: &Context<'_>, spec: &Spec) -> Report {
    Session::run(context, spec, async |session| ship_hosts(session, |_| true).await).await
}
