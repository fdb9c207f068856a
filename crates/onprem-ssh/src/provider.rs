//! Machines that exist already: the inventory is the config's list.

use async_trait::async_trait;
use cluster_core::{
    model::finding::{Code, Finding, Result},
    sites::provider::{Control, Inventory, Provider},
    spec::Spec,
};

pub struct ExistingMachines;

#[async_trait]
impl Provider for ExistingMachines {
    async fn check(&self, spec: &Spec) -> Vec<Finding> {
        let of_hosts = spec.ssh.hosts.iter().map(|host| &host.login.identity_file);
        let files = of_hosts.chain([&spec.ssh.connection.identity_file]).flatten();
        let paths: std::collections::BTreeSet<_> = files.map(|file| file.resolve()).collect();
        let unreadable = paths.iter().filter_map(|path| fs_err::File::open(path).err());
        let finding = |error| {
            Finding::error(Code::SshSettings, format!("`identity_file`: {error}")).remedy(
                "correct the path, or remove `identity_file` to use your ssh-agent and ~/.ssh",
            )
        };
        unreadable.map(finding).collect()
    }

    async fn find(&self, spec: &Spec) -> Result<Inventory> {
        Ok(Inventory::new(spec.ssh.hosts.clone()))
    }

    fn control(&self) -> Control<'_> {
        Control::Lab
    }
}
