//! The example on a real account, which costs money. It runs only with `--real-aws`.

use std::process::{Command, ExitCode};

use super::account::EXAMPLE;
use crate::bed::{Output, quote};

const SOURCE: &str = "CLUSTER_TEST_SSH_CIDR";

pub(crate) fn run() -> ExitCode {
    let (Ok(region), Ok(source)) = (std::env::var("AWS_REGION"), std::env::var(SOURCE)) else {
        eprintln!("Set AWS_REGION, and {SOURCE} to your public address, as in 203.0.113.7/32.");
        return ExitCode::FAILURE;
    };
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let name = format!("e2e-{now}");
    let directory = std::env::temp_dir().join(&name);
    fs_err::create_dir(&directory).unwrap();
    let config = EXAMPLE.replace("name: work", &format!("name: {name}"));
    let config = config.replace("ap-northeast-1", &format!("{region}\n  identity_file: key"));
    let config = config.replace("203.0.113.0/24", &source).replace("1TiB", "10GiB");
    fs_err::write(directory.join("cluster.yaml"), config).unwrap();
    eprintln!(
        "If this is interrupted, run `cluster down --delete-data` in {}.",
        directory.display()
    );

    let binary = std::env::current_exe().unwrap().with_file_name("cluster");
    let cluster = |arguments: &str| {
        eprintln!("cluster {arguments}");
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("\"$0\" --json {arguments}")])
            .arg(&binary)
            .current_dir(&directory);
        Output::of(&mut command, "")
    };
    let remote = |line: &str| cluster(&format!("ssh -- {}", quote(line))).succeeded().stdout;
    let passed = std::panic::catch_unwind(|| {
        let mut keygen = Command::new("ssh-keygen");
        Output::of(
            keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(directory.join("key")),
            "",
        )
        .succeeded();
        let files = "/efs/file /mnt/shared/file";
        let check = || {
            assert_eq!(remote(&format!("cat {files}; srun cat {files}")), ["job-1"; 4].join("\n"))
        };
        let address =
            |output: Output| output.succeeded().json()["nodes"][0]["public_address"].take();
        let first = address(cluster("up"));
        remote(&format!("srun sh -c 'hostname | tee {files}'"));
        check();
        cluster("plan --check").succeeded();
        cluster("stop").succeeded();
        assert_eq!(address(cluster("start")), first);
        check();
        cluster("down --yes").succeeded().says("still billed");
        cluster("up").succeeded();
        check();
    });
    cluster("down --yes --delete-data").succeeded();
    assert!(!cluster("list").succeeded().rows("clusters", &["name"]).contains(&name));
    fs_err::remove_dir_all(&directory).unwrap();
    if passed.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
