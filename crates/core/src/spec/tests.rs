use super::{read::read, *};
use crate::fixtures::spec_with;

const EXAMPLE: &str = include_str!("../../../../examples/every-key.yaml");
const AWS_EXAMPLE: &str = include_str!("../../../../examples/every-aws-key.yaml");
const SMALL_AWS: &str = include_str!("../../../../examples/aws.yaml");

fn spec(text: &str) -> Spec {
    let loaded = read(Some(text), "/configs".as_ref(), &[], None);
    loaded.spec.unwrap_or_else(|| panic!("{:?}", loaded.findings))
}

/// Each is "line:column code: message (remedy)".
fn findings(text: &str) -> Vec<String> {
    let describe = |finding: crate::model::finding::Finding| {
        let at = finding.position.unwrap();
        let remedy = finding.remedy.map(|remedy| format!(" ({remedy})")).unwrap_or_default();
        format!("{}:{} {}: {}{remedy}", at.line, at.column, finding.code, finding.message)
    };
    read(Some(text), "".as_ref(), &[], None).findings.into_iter().map(describe).collect()
}

#[track_caller]
fn assert_refused(more: &str, words: &str) {
    let found = findings(&format!(
        "name: lab\nssh:\n  hosts:\n  - {{host: a, roles: [controller, compute]}}\n{more}"
    ));
    assert!(found.len() == 1 && found[0].contains(words), "{found:?}");
}

#[test]
fn the_examples_are_valid() {
    assert_eq!(spec(include_str!("../../../../examples/lab.yaml")).ssh.hosts.len(), 3);
    let labels: Vec<_> = spec(EXAMPLE).ssh.hosts.iter().map(Host::label).collect();
    assert_eq!(labels, ["head", "node01", "node02", "node03", "visitor", "desk1"]);
}

#[test]
fn the_record_keeps_all_but_the_admins_own_connection() {
    let mut original = spec(EXAMPLE);
    let reread = from_record(&serde_json::json!(original)).unwrap();
    original.ssh.connection = Connection::default();
    // Equality ignores the order, which decides the default partition.
    assert!(reread.storage.keys().eq(original.storage.keys()));
    assert_eq!(reread, original);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = format!("\u{feff}# 研究室\r\n{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(spec(&windows), spec(EXAMPLE));
}

#[test]
fn values_stay_as_written() {
    let spec = spec_with(
        "{host: no, features: [1.10, 0x10, true]}",
        "slurm: {settings: {A: 010, B: [x, 2], C: NO}}",
    );
    assert_eq!(crate::model::names::join(&spec.ssh.hosts[1].features, " "), "1.10 0x10 true");
    assert_eq!(
        spec.slurm.settings.iter().collect::<Vec<_>>(),
        [("A", "010"), ("B", "x,2"), ("C", "NO")]
    );
}

#[test]
fn anchors_and_merges_work() {
    let spec = spec_with("&x {host: b, reserved_cores: 02}, {<<: *x, host: c}", "");
    assert_eq!((spec.ssh.hosts[2].label().as_str(), spec.ssh.hosts[2].reserved_cores), ("c", 2));
}

#[test]
fn every_mistake_is_reported_in_one_pass() {
    let text = "name: My Lab\nssh:\n  prot: 22\n  hosts:\n    - host: a\n      roles: [controler]\n      \
        reserved_memory: 8\nlimits: {fairshare: true}\n";
    assert_eq!(
        findings(text),
        [
            "1:7 invalid-value: `My Lab` is not a cluster name: use up to 40 lower-case letters, digits, `-` and `_`",
            "3:3 unknown-key: unknown key `prot` (did you mean `port`?)",
            "6:15 invalid-value: `controler` is not one of controller, compute, login; did you mean `controller`?",
            "7:24 invalid-value: the size `8` has no unit: write `8GiB` or `8MiB`",
            "8:9 missing-key: `limits.fairshare` needs accounting (add the line `accounting: {}`)",
        ]
    );
}

#[test]
fn mistakes_name_their_cause() {
    assert_refused("  - a.local\n", "two hosts would be named `a`");
    assert_refused("  - {host: b, roles: controller}\n", "second controller");
    assert_refused("  - {host: 'g[1-2]', address: 10.0.0.1}\n", "two hosts have the address");
    assert_refused("  - g[1-10000]\n", "at most 10000 hosts");
    assert_refused("  - roles: [login]\n", "no `host`");
    assert_refused("  - {host: g[1-2]}\n", "in quotes");
    assert_refused("  gpu_driver: instal\n", "did you mean `install`");
    assert_refused("slurm: { isolation: none }\nusers: { compute_login: in-job }\n", "with-job");
    assert_refused("partitions:\n\ta: {}\n", "tabs");
    assert_refused(
        "partitions: {a: {default: true}, b: {default: true}}",
        "default partition already",
    );
    assert_refused("partitions: {a: {settings: {nodes: b}}}", "a host's `partitions`");
    assert_refused("slurm: {settings: {slurmuser: root}}", "`SlurmUser` can't be set");
    assert_refused("slurm: {settings: {A: \"1\\nSlurmUser=root\"}}", "one line");
    assert_refused("slurm: {settings: {A: 1, a: 2}}", "set twice");
    assert_refused("ids: {slurm: 0}", "not an id");
    assert_refused("packages: [make gcc]", "one package per item");
    assert_refused("```\n", "remove the ``` lines");
    assert!(
        findings("name:\u{a0}a\nssh: b").concat().contains("line 1 has a wide or non-breaking")
    );
    assert_refused("name: other", "config-syntax");
    assert!(findings("").concat().contains("cluster init"));
    assert!(
        findings("name: lab\nssh: {hosts: [a]}").concat().contains("no host is the controller")
    );
}

#[test]
fn nested_aliases_can_not_blow_up() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let found =
        read(Some(&format!("a0: &a0 [x]\n{}", levels.collect::<String>())), "".as_ref(), &[], None)
            .findings;
    assert_eq!(
        found.iter().map(|finding| finding.code.to_string()).collect::<Vec<_>>(),
        ["config-syntax"]
    );
}

#[test]
fn the_hosts_flag_adds_to_the_record_and_changes_nothing_else() {
    let recorded =
        spec_with("{host: b.local, user: ann, gpus: {exclude: [0]}}, c", "packages: [make]");
    let named = ["10.0.0.1", "b", "d"].map(|text| text.parse().unwrap());
    let spec = read(None, "".as_ref(), &named, None).spec.unwrap().completed_by(&recorded);
    let hosts: Vec<_> =
        spec.ssh.hosts.iter().map(|host| format!("{} at {}", host.label(), host.login)).collect();
    assert_eq!(hosts, ["box1 at 10.0.0.1", "b at b", "c at c", "d at d"]);
    assert_eq!((&spec.name, &spec.packages), (&recorded.name, &recorded.packages));
    assert_eq!(spec.ssh.hosts[1].gpus, recorded.ssh.hosts[1].gpus);
    assert_eq!(spec.ssh.hosts[1].login.user, recorded.ssh.hosts[1].login.user);
}

#[test]
fn the_record_keeps_the_aws_section_but_for_the_admins_own_files() {
    let mut original = spec(AWS_EXAMPLE);
    let reread = from_record(&serde_json::json!(original)).unwrap();
    (original.aws.as_mut().unwrap().identity_file, original.binary) = (None, None);
    assert_eq!(reread, original);
}

#[test]
fn machines_inherit_and_groups_are_partitions() {
    let aws = spec(AWS_EXAMPLE).aws.unwrap();
    let describe = |node: &AwsNode| {
        let partitions = node.host("x".parse().unwrap()).partitions;
        format!("{} {}", node.name, crate::model::names::join(partitions, ","))
    };
    let nodes: Vec<_> = aws.nodes().iter().map(describe).collect();
    assert_eq!(nodes[..2], ["controller ", "mpi-1 mpi"]);
    assert_eq!(nodes[5..], ["gpu-1 gpu,quick", "door-1 "]);
    let gpu = &aws.groups[1].machine;
    assert_eq!((gpu.root_volume.unwrap().gib(), gpu.security_groups.len()), (100, 1));
    assert_eq!(aws.ssh_allowed_cidrs[1].to_string(), "203.0.113.9/32");
}

#[test]
fn the_flag_then_the_key_then_the_only_section_choose_the_backend() {
    let both = format!("{SMALL_AWS}ssh: {{hosts: [{{host: a, roles: [controller, compute]}}]}}\n");
    assert!(findings(&both).concat().contains("both an `ssh` and an `aws` section"));
    let keyed = format!("{both}backend: aws\n");
    assert_eq!(spec(&keyed).backend(), Backend::Aws);
    assert_eq!(spec(&keyed).ssh.hosts, []);
    let Loaded { spec, findings } = read(Some(&keyed), "".as_ref(), &[], Some(Backend::Ssh));
    let spec = spec.unwrap();
    assert!(spec.aws.is_none() && spec.storage.values().all(|share| share.backing.is_none()));
    assert_eq!(
        crate::model::names::join(findings.iter().map(|f| f.code), " "),
        "plain-directory plain-directory"
    );
}

#[test]
fn aws_mistakes_name_their_cause() {
    for (old, new, words) in [
        ("ap-northeast-1", "ap-northeast-1a", "not a region"),
        ("  region: ap-northeast-1\n", "", "`region` is missing"),
        ("ssh_allowed_cidrs", "ssh_allowed_cidr", "did you mean `ssh_allowed_cidrs`"),
        ("203.0.113.0/24", "0.0.0.0/0", "open-to-all"),
        ("203.0.113.0/24", "", "nobody could log in"),
        ("count: 1", "count: 0", "no group has a node"),
        ("count: 1", "count: 10000", "at most 10000"),
        (", count: 1", "", "`count` is missing"),
        ("count: 1", "min: 5, max: 4", "invalid-value"),
        ("count: 1", "count: 1, min: 1, max: 4", "invalid-value"),
        ("count: 1", "max: 4, idle_timeout: 10", "invalid-value"),
        ("count: 1", "min: 1, max: 1, spot: true", "invalid-value"),
        ("count: 1", "count: 1, spot: true", "missing-key"),
        ("controller: {", "controller: { binary: x,", "is now `binary`, at the top"),
        ("job:", "Job:", "not a group name"),
        ("  groups:", "  vpc: vpc-01234567\n  groups:", "needs a `subnet`"),
        ("  groups:", "  tags: {'cluster:id': x}\n  groups:", "not a tag's key"),
        ("  groups:", "  admin_keys: [ssh-ed25519 AAAA]\n  groups:", "not a whole SSH public key"),
        ("1TiB", "1000", "no unit"),
        ("1TiB", "1TiB, id: vol-01234567", "takes no other key"),
        ("1TiB }", "1TiB }\n    server: job-2", "did you mean `job-1`"),
        ("30d", "31d", "not one of 1d"),
        ("ebs: { size: 1TiB }", "disk: S1", "ebs: { id"),
    ] {
        let found = findings(&SMALL_AWS.replace(old, new));
        assert!(found.len() == 1 && found[0].contains(words), "{new}: {found:?}");
    }
}

#[test]
fn storage_mistakes_name_their_cause() {
    for path in ["/etc", "/usr", "/var/lib/slurm", "/tmp/x"] {
        assert_refused(&format!("storage: {{{path}: }}"), "each node's own system");
    }
    for path in ["/", "shared", "/my data", "/a/../etc"] {
        assert_refused(&format!("storage: {{{path}: }}"), "is not a path");
    }
    assert_refused("storage: {/a: , /a/b: }", "overlap");
    assert_refused("storage: {/a: {disk: S1}, /b: {disk: S1}}", "on this disk already");
    assert_refused("storage: {/a: {disk: S1, nfs: 'n:/x'}}", "only one of");
    assert_refused("storage: {/a: {nfs: 'n:/x y'}}", "not an NFS export");
    assert_refused("storage: {/a: {nfs: 'n:/x', mode: 755}}", "does not go with");
    assert_refused("storage: {/a: {mode: 888}}", "not a mode");
    assert_eq!(
        spec_with("", "storage: {/a/: {mode: 0755}}"),
        spec_with("", "storage: {/a: {mode: '755'}}")
    );
}

#[test]
fn people_accounting_and_hooks_are_checked() {
    let database = |keys: &str| format!("accounting: {{database: {{host: db, user: a, {keys}}}}}");
    for (more, words) in [
        ("users: {accounts: {root: {}}}", "a system account"),
        ("users: {accounts: {\"o'brien\": {}}}", "do not list another spelling"),
        ("users: {accounts: {\"1234\": {}}}", "must not be a number"),
        ("users: {directory: ldap, accounts: {a@b: {}}}", "works unlisted"),
        ("users: {accounts: {'a b': {}}}", "is not a name that Slurm"),
        ("users: {accounts: {a: {uid: 5}}}", "not a person's id"),
        ("users: {accounts: {a: {uid: 2001}, b: {uid: 2001}}}", "`a` has this uid too"),
        ("users: {directory: lpad}", "not one of files, ldap"),
        (
            "users: {directory: {uri: 'ldap://a', base: \"dc=a\\nid_provider = x\"}}",
            "not a name in a directory",
        ),
        ("accounting: {database: {name: my-lab}}", "not a database name"),
        (&database(""), "`password` is missing"),
        (
            &database("password: {secret_arn: 'arn:aws:secretsmanager:a:1:secret:rds!db-1'}"),
            "rotating-password",
        ),
        ("storage: {/shared: {}}\nfiles: {/shared/a: {source: a}}", "/shared is shared"),
        ("hooks: {on_node_start: 'http://example.org/a'}", "`http://` is not supported"),
        ("hooks: {on_node_start: {script: a, timeout: 30}}", "has no unit"),
        ("hooks: {on_node_start: {script: a, args: [~]}}", "put it in quotes"),
        ("hooks: {on_node_start: {script: a, args: [“a”]}}", "curly-quotes"),
    ] {
        assert_refused(more, words);
    }
}

#[test]
fn a_password_in_the_file_is_refused_and_not_repeated() {
    for password in ["hunter!2", "{env: hunter!2}", "{hunter!2}", "[hunter!2]"] {
        let text = EXAMPLE.replace("{ env: SLURM_DB_PASSWORD }", password);
        let found = read(Some(&text), "".as_ref(), &[], None).findings;
        assert!(found.len() == 1 && found[0].position.is_none(), "{found:?}");
        assert!(!format!("{found:?}").contains("hunter"));
    }
}

#[test]
fn any_argument_comes_back_from_the_record() {
    let args = r#"["", " a ", "null", "~", "a\r\n\tb", "\"'\\", "\u2028", "\ufeff", "😀", 1e3]"#;
    let more = format!(
        "hooks: {{on_node_start: {{script: a, args: {args}}}}}\naccounting:\n\
         users: {{directory: ldap, accounts: {{a: {{uid: 2001, home: /srv/a}}}}}}"
    );
    let spec = spec_with("", &more);
    assert_eq!(from_record(&serde_json::json!(spec)), Ok(spec));
}

#[test]
fn the_record_keeps_limits_mail_and_the_urls_of_keys() {
    let person = "{ ssh_keys: [https://example.org/ada.keys, /ada.pub], max_gpus: 0, email: ada@example.org }";
    let mail = "{ relay: 'smtp.example.org:587', from: lab@example.org }";
    let partitions = "{ main: {}, urgent: { gpus_per_user: 1, preempts: main } }";
    let original = spec_with(
        "",
        &format!(
            "accounting: {{}}\nusers: {{ accounts: {{ ada: {person} }} }}\nmail: {mail}\npartitions: {partitions}"
        ),
    );
    let reread = from_record(&serde_json::json!(original)).unwrap();
    assert_eq!(
        (&reread.users, &reread.mail, &reread.partitions),
        (&original.users, &original.mail, &original.partitions)
    );
    assert!(reread.mail.unwrap().tls && reread.users.accounts[0].key_urls().count() == 1);
}
