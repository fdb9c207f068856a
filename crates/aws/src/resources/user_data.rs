//! What cloud-init does at an instance's first boot.

use cluster_core::{
    model::{money::seconds_since_1970, names::SshKey},
    sites::provider::{ADMIN_KEYS_DIRECTORY, SSHD_DROP_IN},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use crate::{desired::USER, prelude::*};

/// The uid and gid of the admin's account. The usual 1000 is that of someone in the lab, whose jobs would then run as this admin.
const ID_BESIDE_A_LAB: u32 = 64_031;
const MOVE_ADMIN: &str = include_str!("move-admin.sh");
/// Without it, a mount whose server is gone holds a shutdown up for 30 minutes.
const QUICK_POWEROFF: &str = "[Unit]\nJobTimeoutSec=3min\nJobTimeoutAction=poweroff-immediate\n";

/// Only what lets an admin in and tells them that it is the right machine. The playbook does the
/// rest. Anyone on the instance can read this, so the host key is replaced at the first login.
pub(super) fn user_data<'a>(
    spec: &Spec,
    node: &AwsNode,
    private: &SecretString,
    public: &SshKey,
    admins: impl Iterator<Item = &'a SshKey>,
) -> String {
    // JSON is YAML, with no quoting of ours.
    let mut config = json!({
        "hostname": node.name,
        "prefer_fqdn_over_hostname": false,
        "user": { "name": USER },
        "ssh_keys": { "ed25519_private": private.expose_secret(), "ed25519_public": public },
        // cloud-init would put an instance store on /mnt, over any share there.
        "mounts": [["ephemeral0"]],
        "write_files": [
            { "path": format!("{ADMIN_KEYS_DIRECTORY}/{USER}"), "content": join(admins, "\n") + "\n" },
            {
                "path": SSHD_DROP_IN,
                "content": format!("AuthorizedKeysFile {ADMIN_KEYS_DIRECTORY}/%u .ssh/authorized_keys\n"),
            },
        ],
    });
    if spec.is_hybrid() {
        config["user"]["uid"] = json!(ID_BESIDE_A_LAB);
        config["user"]["primary_group"] = json!(USER);
        // cloud-init can't choose a gid, and leaves an account that the image has as it is.
        config["bootcmd"] =
            json!([["sh", "-c", MOVE_ADMIN, "move-admin", USER, ID_BESIDE_A_LAB.to_string()]]);
    }
    // One whose set-up nobody finishes ends itself, also after a reboot. A node's watchdog takes over from this.
    let deadline = match node.life {
        Life::Elastic if spec.budget.is_some() => Some(spec.first_lease().as_secs()),
        Life::Elastic => Some(2 * 3600),
        Life::Template => Some(4 * 3600),
        _ => None,
    };
    if let Some((deadline, files)) = deadline.zip(config["write_files"].as_array_mut()) {
        // A budget has paid for this time once, however often the machine reboots.
        let end = spec.budget.map(|_| format!("OnCalendar=@{}\n", seconds_since_1970() + deadline));
        let units = [
            (
                "cluster-deadline.timer",
                format!(
                    "[Timer]\nOnActiveSec={deadline}\n{}\n[Install]\nWantedBy=timers.target\n",
                    end.unwrap_or_default()
                ),
            ),
            ("cluster-deadline.service", "[Service]\nExecStart=systemctl poweroff\n".into()),
            ("poweroff.target.d/cluster.conf", QUICK_POWEROFF.into()),
        ];
        files.extend(units.map(|(name, text)| json!({ "path": format!("/etc/systemd/system/{name}"), "content": text })));
        // An image has the timer of its template.
        config["runcmd"] = json!([
            ["systemctl", "enable", "cluster-deadline.timer"],
            ["systemctl", "--no-block", "restart", "cluster-deadline.timer"]
        ]);
    }
    format!("#cloud-config\n{config}\n")
}
