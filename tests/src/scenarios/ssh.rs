//! SSH as people have it. `plan` stands for a run, since it logs in and becomes root.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};

use super::HEAD;
use crate::bed::{Host, Lab, Output, Terminal, wait_until};

scenarios![
    More key_types_and_agent,
    More passwords_without_a_terminal,
    More questions_on_a_terminal,
    More known_hosts_forms,
    More jump_hosts_and_config,
    More limits_of_sshd_and_the_operator,
    More mdns_names,
    More root_and_odd_shells,
    More silent_host_times_out,
];

fn authorize_only(lab: &Lab, host: &Host, key: &str) {
    host.write("/home/lab/.ssh/authorized_keys", &lab.read(&format!("{key}.pub")));
}

fn require_sudo_password(host: &Host, password: &str) {
    host.sh(&format!(
        "echo lab:{password} | chpasswd; echo 'lab ALL=(ALL) ALL' >/etc/sudoers.d/lab"
    ));
}

/// The file that `ssh-keygen -t ed25519-sk` writes, which holds only a handle for the device.
fn security_key() -> String {
    let string = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let public =
        [string(b"sk-ssh-ed25519@openssh.com"), string(&[7; 32]), string(b"ssh:")].concat();
    let mut private =
        [&[1; 8][..], &public, &[1], &string(&[9; 64]), &string(b""), &string(b"fido")].concat();
    private.extend((1..).take(private.len().next_multiple_of(8) - private.len()));
    let header =
        [&b"openssh-key-v1\0"[..], &string(b"none"), &string(b"none"), &string(b""), &[0, 0, 0, 1]];
    let text = BASE64.encode([header.concat(), string(&public), string(&private)].concat());
    let lines: Vec<_> = text.as_bytes().chunks(70).map(String::from_utf8_lossy).collect();
    format!(
        "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----\n",
        lines.join("\n")
    )
}

fn key_types_and_agent(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    lab.config(&[HEAD], "");
    lab.run("rm .ssh/id_ed25519").succeeded();
    for (key, options) in [
        ("ed", "-t ed25519"),
        ("ec", "-t ecdsa"),
        ("ec521", "-t ecdsa -b 521"),
        ("rsa", "-t rsa"),
        ("pem", "-t rsa -m PEM"),
    ] {
        lab.run(&format!("ssh-keygen -q {options} -N '' -f {key}")).succeeded();
        authorize_only(lab, &head, key);
        lab.cluster("plan").exited(1).has_errors(&["head login-refused"]);
        lab.run(&format!("CLUSTER_SSH__IDENTITY_FILE={key} cluster plan")).succeeded();
        lab.run(&format!("ssh-agent sh -c 'ssh-add -q {key}; cluster plan'")).succeeded();
    }

    // The named key goes first, though the agent has more keys than sshd allows tries.
    lab.run("for n in 1 2 3 4 5 6 7; do ssh-keygen -q -t ed25519 -N '' -f spare$n; done")
        .succeeded();
    let crowded = |variables: &str| {
        lab.run(&format!("{variables} ssh-agent sh -c 'ssh-add -q spare? pem; cluster plan'"))
    };
    crowded("").exited(1).says("too many keys");
    crowded("CLUSTER_SSH__IDENTITY_FILE=pem.pub").succeeded();

    // The agent wants a click for the first key, and gets none.
    lab.run("cat spare1.pub pem.pub >both.pub").succeeded();
    authorize_only(lab, &head, "both");
    lab.run(
        "SSH_ASKPASS=false ssh-agent sh -c 'ssh-add -q -c spare1; ssh-add -q pem; cluster plan'",
    )
    .succeeded();

    lab.write(".ssh/id_ed25519_sk", &security_key());
    lab.cluster("plan")
        .exited(1)
        .has_errors(&["head login-refused"])
        .says("is on a security key")
        .says("ssh-add");
    lab.run("ssh-keygen -l -f .ssh/id_ed25519_sk; rm .ssh/id_ed25519_sk").says("(ED25519-SK)");

    lab.run("ssh-keygen -q -p -N secret -f pem; mv pem .ssh/id_rsa").succeeded();
    lab.cluster("plan").exited(1).has_errors(&["head login-refused"]).says("ssh-add");
    lab.run("CLUSTER_SSH__IDENTITY_FILE=nowhere cluster --json plan")
        .exited(2)
        .has_errors(&["ssh-settings"]);
}

fn passwords_without_a_terminal(lab: &Lab) {
    let [head, other] = lab.hosts(["head", "other"]);
    require_sudo_password(&head, "open-sesame");
    require_sudo_password(&other, "open-sesame");
    lab.config(&[HEAD, "other"], "");
    lab.cluster("up")
        .exited(1)
        .has_errors(&["head no-sudo", "other no-sudo"])
        .says("--ask-sudo-password");
    lab.run("echo wrong | cluster --json up --ask-sudo-password")
        .exited(1)
        .says("refused the password");
    let up = lab.run("echo open-sesame | cluster -vv up --ask-sudo-password").succeeded();
    assert!(!up.to_string().contains("open-sesame"));
    assert!(!head.test("journalctl | grep open-sesame"));
    lab.run("grep -r open-sesame .local").exited(1);
    lab.cluster("status").succeeded();

    // The login password serves for sudo too.
    lab.run("rm .ssh/id_ed25519").succeeded();
    other.configure_sshd("PasswordAuthentication no\nKbdInteractiveAuthentication yes\n");
    lab.cluster("plan")
        .exited(1)
        .has_errors(&["head login-refused", "other login-refused"])
        .says("--ask-password");
    lab.run("echo open-sesame | cluster plan --check --ask-password").succeeded();

    head.sh("rm /etc/sudoers.d/lab");
    lab.run("echo open-sesame | cluster --json plan --ask-password")
        .exited(1)
        .has_errors(&["head no-sudo"])
        .says("sudoers");
}

fn questions_on_a_terminal(lab: &Lab) {
    let [head, other] = lab.hosts(["head", "other"]);
    lab.config(&[HEAD, "other"], "");
    lab.run("ssh-keygen -q -p -N key-phrase -f .ssh/id_ed25519; sed -i 1d .ssh/known_hosts")
        .succeeded();
    require_sudo_password(&head, "sudo-word");
    require_sudo_password(&other, "sudo-word");
    let fingerprint = head.sh("ssh-keygen -l -f /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2");
    {
        lab.config(&[HEAD], "");
        let terminal = Terminal::run(lab, "cluster ssh -- echo logged-in");
        terminal.wait_for(&fingerprint);
        terminal.type_line("yes");
        terminal.answer_in_secret("Passphrase for", "key-phrase");
        assert!(terminal.wait_for("status 0").contains("logged-in"));
    }
    {
        // Each is asked once, for both hosts.
        lab.config(&[HEAD, "other"], "");
        let terminal = Terminal::run(lab, "cluster plan");
        terminal.answer_in_secret("Passphrase for", "key-phrase");
        terminal.answer_in_secret("sudo password for lab@", "sudo-word");
        let screen = terminal.wait_for("status 0");
        assert!(!screen.contains("key-phrase") && !screen.contains("sudo-word"), "{screen}");
    }
    lab.run("rm .ssh/id_ed25519").succeeded();
    let terminal = Terminal::run(lab, "cluster plan");
    terminal.answer_in_secret("Password for lab@", "sudo-word");
    terminal.wait_for("status 0");
}

fn known_hosts_forms(lab: &Lab) {
    let [head, other] = lab.hosts(["head", "other"]);
    lab.config(&[HEAD], "");
    let (address, key) = (&head.address, head.public_key());
    let with = |text: String, flags: &str| {
        lab.write(".ssh/known_hosts", &text);
        lab.cluster(&format!("plan {flags}"))
    };
    let accept = "--host-key-checking accept-new";
    let rsa = head.sh("cat /etc/ssh/ssh_host_rsa_key.pub");

    with(format!("10.77.*,!10.77.0.99\t{key}\r\n"), "").succeeded();
    with(format!("{address} {rsa}\n"), "").succeeded();
    with(format!("{address} {key}\n@revoked * {key}\n"), accept)
        .exited(1)
        .has_errors(&["head host-key-revoked"]);
    with(format!("10.77.*,!{address} {key}\n"), "--yes")
        .exited(1)
        .has_errors(&["head host-key-unknown"])
        .says(accept);

    with(String::new(), accept).succeeded();
    lab.run("ssh -F .ssh/config -o UserKnownHostsFile=.ssh/known_hosts -o BatchMode=yes -i .ssh/id_ed25519 head true").succeeded();
    lab.run("ssh-keygen -H -f .ssh/known_hosts; grep '^|1|' .ssh/known_hosts").succeeded();
    lab.cluster("plan --host-key-checking strict").succeeded();
    let hashed = lab.read(".ssh/known_hosts");
    with(hashed.replace(&key, &other.public_key()), accept)
        .exited(1)
        .has_errors(&["head host-key-changed"]);

    // A known host that offers only a type of key that is not on file is not a new host.
    head.configure_sshd("HostKeyAlgorithms ssh-ed25519\n");
    with(format!("{address} {rsa}\n"), accept).exited(1).has_errors(&["head host-key-changed"]);
}

fn jump_hosts_and_config(lab: &Lab) {
    let [outer, inner, head] = lab.hosts(["outer", "inner", "head"]);
    // Each can be entered only from the one before.
    inner.configure_sshd(&format!("AllowUsers lab@{}\n", outer.address));
    head.configure_sshd(&format!("AllowUsers lab@{}\n", inner.address));
    lab.config(&[HEAD], "");
    lab.cluster("plan").exited(1).has_errors(&["head login-refused"]);
    lab.config(&[&format!("{HEAD}, jump: 'outer,lab@{}:22'", inner.address)], "");
    lab.cluster("plan").succeeded();

    lab.config(&[HEAD], "");
    let aliases = lab.read(".ssh/config");
    lab.write(
        "more",
        &format!(
            "Match originalhost head\n  ProxyJump inner\nHost inner\n  ProxyJump outer\n{aliases}"
        ),
    );
    lab.write(".ssh/config", &format!("Include \"{}/more\"\n", lab.home.display()));
    lab.up();
    assert_eq!(lab.run("cluster ssh -- srun hostname").succeeded().stdout, "head");

    let known = lab.read(".ssh/known_hosts");
    lab.write(".ssh/known_hosts", &known.replace(&outer.public_key(), &head.public_key()));
    lab.cluster("status")
        .exited(1)
        .has_errors(&["head host-key-changed"])
        .says("at the jump host outer");

    lab.write(".ssh/known_hosts", &known);
    let proxy = "ssh -F .ssh/config -o UserKnownHostsFile=.ssh/known_hosts -i .ssh/id_ed25519 -W %h:%p outer";
    lab.write(".ssh/config", &format!("Host inner\n  ProxyCommand {proxy}\n{aliases}"));
    assert_eq!(lab.run("cluster ssh --hosts inner -- hostname").succeeded().stdout, "inner");
}

fn limits_of_sshd_and_the_operator(lab: &Lab) {
    let [gate, head] = lab.hosts(["gate", "head"]);
    gate.configure_sshd("MaxStartups 10\n");
    head.configure_sshd("MaxSessions 2\nMaxStartups 100\n");
    lab.config(&[HEAD], "storage: { /shared: {} }");
    lab.up();
    lab.cluster("doctor").succeeded();

    // Forty names for one machine are refused only once each has been logged in to.
    let assert_all_reached = |route: &str| {
        let settings = format!("Host n*\n  HostName {}\n  User lab\n  {route}\n", head.address);
        lab.write(
            ".ssh/config",
            &format!("{settings}Host gate\n  HostName {}\n  User lab\n", gate.address),
        );
        let plan = lab.run("ulimit -Sn 32; cluster --json plan --hosts 'n[1-40]'").exited(2);
        let codes = plan.findings(&["code"]);
        assert_eq!(codes.iter().filter(|code| *code == "duplicate-host").count(), 39, "{plan}");
    };
    lab.cluster("down --yes").succeeded();
    lab.run("rm cluster.yaml").succeeded();
    assert_all_reached("ProxyJump none");
    assert_all_reached("ProxyJump gate");
    assert_all_reached(
        "ProxyCommand ssh -F .ssh/config -o UserKnownHostsFile=.ssh/known_hosts -i .ssh/id_ed25519 -W %h:%p gate",
    );
}

fn mdns_names(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.install("avahi-daemon");
    wait_until("avahi answers", || {
        head.test("journalctl -u avahi-daemon | grep 'startup complete'")
    });
    lab.config(&["lab@head.local, roles: [controller, compute]"], "");
    let up = lab.cluster("up --host-key-checking accept-new").succeeded();
    assert_eq!(up.rows("nodes", &["name", "address"]), [format!("head {}", head.address)]);
    lab.cluster("status --hosts absent.local").exited(1).has_errors(&["absent host-unreachable"]);
}

fn root_and_odd_shells(lab: &Lab) {
    let [head, fish, tcsh] = lab.hosts(["head", "fish", "tcsh"]);
    head.sh("rm /usr/bin/sudo");
    fish.install("fish");
    fish.write("/etc/fish/conf.d/hello.fish", "echo 'Hello from fish'\n");
    tcsh.install("tcsh");
    tcsh.write("/home/lab/.cshrc", "echo -n 'Hello from tcsh'\numask 077\n");
    for host in [&fish, &tcsh] {
        host.sh(&format!("usermod --shell /usr/bin/{} lab", host.name));
    }
    lab.config(&[&format!("{HEAD}, user: root"), "fish", "tcsh"], "");
    lab.up();
    assert_eq!(head.as_user("srun -N3 hostname | sort"), "fish\nhead\ntcsh");
    lab.assert_settled();
}

fn silent_host_times_out(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.install("iptables");
    lab.config(&[HEAD], "");
    let session =
        Output::start(&mut lab.command("cluster ssh -- 'touch /tmp/here; sleep 1000'"), "");
    wait_until("the command runs", || head.test("[ -e /tmp/here ]"));
    head.sh("iptables -A INPUT -p tcp --dport 22 -j DROP");
    lab.cluster("plan").exited(1).has_errors(&["head host-unreachable"]).says("no answer in 15 s");
    Output::finish(session).exited(1).says("the connection was lost");
}
