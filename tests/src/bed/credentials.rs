//! People's keys and logins, certificates, and the search for a leaked password.

use super::{Lab, Output, quote};

impl Lab {
    /// OpenSSH's client. It takes the home from passwd, not from `HOME`.
    pub(crate) const SSH: &str =
        "ssh -F .ssh/config -o UserKnownHostsFile=.ssh/known_hosts -o IdentitiesOnly=yes";

    /// Writes the files `person` and `person.pub`, and returns the public key.
    pub(crate) fn make_key(&self, person: &str) -> String {
        self.run(&format!("ssh-keygen -q -t ed25519 -N '' -f {person}; cat {person}.pub"))
            .succeeded()
            .stdout
    }

    /// With that key, and not through the product.
    pub(crate) fn log_in(&self, person: &str, host: &str, script: &str) -> Output {
        let options = format!("-o BatchMode=yes -i {person} {person}@{host}");
        self.run(&format!("timeout 200 {} {options} {}", Self::SSH, quote(script)))
    }

    /// Writes an authority to `ca.pem`, and returns a server's certificate with its key.
    pub(crate) fn make_certificate(&self, address: &str) -> String {
        let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let script = format!(
            "{request} -subj /CN=authority -keyout ca.key -out ca.pem
            {request} -subj /CN={address} -CA ca.pem -CAkey ca.key -keyout - \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{address}"
        );
        self.run(&script).succeeded().stdout + "\n"
    }

    /// Neither in what `runs` printed, nor in the logs that they left.
    #[track_caller]
    pub(crate) fn assert_kept_secret(&self, runs: &[Output], secrets: &[&str]) {
        let logs = self.run("cat .local/state/cluster/*/*").succeeded();
        for output in runs.iter().chain([&logs]).map(ToString::to_string) {
            assert!(!secrets.iter().any(|secret| output.contains(secret)), "{output}");
        }
    }
}
