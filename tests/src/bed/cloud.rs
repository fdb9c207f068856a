//! A simulated AWS account in a lab's network. The simulation itself is in `tests/cloud`.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    io::{BufRead, BufReader, Lines, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Lab, Output, Root, root::Way, sandbox, wait_until};

pub(crate) const TESTS: &str = env!("CARGO_MANIFEST_DIR");

/// What an instance is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Machines {
    /// It exists only in the API, and its public address refuses connections.
    None,
    /// With no Slurm on them, as a real image.
    BareContainers,
    /// With Slurm's packages, to save time.
    Containers,
    Vms,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    /// As IAM names it, such as `ec2:RunInstances`.
    pub(crate) action: String,
    pub(crate) mutating: bool,
    pub(crate) error: Option<String>,
}

pub(crate) struct Cloud<'a> {
    lab: &'a Lab,
    directory: PathBuf,
    endpoint: String,
    server: RefCell<(Child, Lines<BufReader<ChildStdout>>)>,
}

/// The interpreter of the environment for `tests/<purpose>`, which is built at the first call.
pub(crate) fn python(purpose: &str) -> Result<PathBuf> {
    let mut command = Command::new("sh");
    let output = command
        .arg(format!("{TESTS}/shell/python-env.sh"))
        .arg(purpose)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "building the Python environment failed; is PyPI reachable?");
    Ok(Path::new(String::from_utf8(output.stdout)?.trim_end()).join("bin/python"))
}

impl<'a> Cloud<'a> {
    /// An empty account, without even a default VPC.
    pub(crate) fn start(lab: &'a Lab, machines: Machines) -> Self {
        let directory = lab.directory.join("simulated-cloud");
        fs_err::create_dir(&directory).unwrap();
        let settings = json!({
            "tier": format!("{machines:?}"),
            "lab": lab.name,
            "directory": directory,
            "cgroup": sandbox::cgroup(),
            "cloud_image": match machines {
                Machines::Containers => lab.distro.installed_cloud_image(),
                _ => lab.distro.cloud_image(),
            },
            "vm_image": lab.distro.vm_image(),
            "efs_image": lab.distro.efs_image(),
        });
        let mut command = lab.command("exec \"$0\" -B \"$@\"");
        command.arg(python("cloud").unwrap()).arg(format!("{TESTS}/cloud/server.py"));
        command.arg(settings.to_string()).current_dir(&directory).env("HOME", &directory);
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let port = lines.next().expect("the simulated cloud did not start").unwrap();
        let endpoint = format!("http://127.0.0.1:{port}");
        Self { lab, directory, endpoint, server: RefCell::new((server, lines)) }
    }

    fn try_order(&self, order: &str, argument: &Value) -> Result<Value> {
        let (server, lines) = &mut *self.server.borrow_mut();
        writeln!(server.stdin.as_ref().unwrap(), "{}", json!([order, argument]))?;
        let mut reply: Value =
            serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
        let defects = strings::<Vec<_>>(&reply["defects"]);
        ensure!(defects.is_empty(), "{}", defects.join("\n"));
        Ok(reply["result"].take())
    }

    /// Also fails the scenario if the simulation has met something that it can't do.
    #[track_caller]
    fn order(&self, order: &str, argument: &Value) -> Value {
        match self.try_order(order, argument) {
            Ok(result) => result,
            Err(error) => panic!("the simulated cloud failed: {error}"),
        }
    }

    /// As [`Lab::command`], with keys and the endpoint, but no region.
    pub(crate) fn command(&self, script: &str) -> Command {
        let mut command = self.lab.command(script);
        command.envs([
            ("AWS_ENDPOINT_URL", self.endpoint.as_str()),
            ("AWS_ACCESS_KEY_ID", "testing"),
            ("AWS_SECRET_ACCESS_KEY", "testing"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        command
    }

    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> Output {
        let output = Output::of(&mut self.command(script), "");
        self.order("check", &Value::Null);
        output
    }

    /// Runs `cluster --json` with `arguments`.
    #[track_caller]
    pub(crate) fn cluster(&self, arguments: &str) -> Output {
        self.run(&format!("cluster --json {arguments}"))
    }

    /// As [`Self::killed_at`], for `cluster --json`.
    #[track_caller]
    pub(crate) fn cluster_killed_at(&self, n: usize, arguments: &str) -> Option<Output> {
        self.killed_at(n, &format!("cluster --json {arguments}"))
    }

    /// Kills `program` once its `n`th successful mutation, from 1, has taken effect, and before it
    /// sees the reply. Returns its output if it ends before that.
    #[track_caller]
    pub(crate) fn killed_at(&self, n: usize, program: &str) -> Option<Output> {
        assert!(n > 0, "calls count from 1");
        self.order("hold_at", &json!(n));
        let output = self.killed_when(program, || self.order("is_holding", &Value::Null) == true);
        self.order("hold_at", &Value::Null);
        output
    }

    /// Calls `begin`, and then `act` once the `n`th mutation from then on has taken effect. Its reply is lost.
    #[track_caller]
    pub(crate) fn at_mutation(&self, n: usize, begin: impl FnOnce(), act: impl FnOnce()) {
        self.order("hold_at", &json!(n));
        begin();
        wait_until("a call is held", || self.order("is_holding", &Value::Null) == true);
        act();
        self.order("hold_at", &Value::Null);
    }

    #[track_caller]
    fn killed_when(&self, program: &str, mut condition: impl FnMut() -> bool) -> Option<Output> {
        // Files, because nothing would empty a pipe meanwhile.
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.directory.join(name));
        let create = |path| std::fs::File::create(path).unwrap();
        let mut command = self.command(&format!("exec {program}"));
        command.stdin(Stdio::null()).stdout(create(&stdout)).stderr(create(&stderr));
        let (mut child, mut status) = (command.spawn().unwrap(), None);
        wait_until("it is time for the kill", || {
            status = child.try_wait().unwrap();
            status.is_some() || condition()
        });
        child.kill().unwrap();
        child.wait().unwrap();
        let read = |path| fs_err::read_to_string(path).unwrap().trim_end().to_owned();
        Some(Output { status: status?.code(), stdout: read(&stdout), stderr: read(&stderr) })
    }

    /// The running instance with this `cluster:node` tag or id, once it has booted.
    #[track_caller]
    pub(crate) fn host(&self, node: &str) -> Instance {
        let mut found = None;
        wait_until(&format!("{node} has booted"), || {
            found = self.try_host(node);
            found.as_ref().is_some_and(|instance| instance.has_booted())
        });
        found.unwrap()
    }

    /// As [`Self::host`], without waiting: commands fail until it has booted.
    #[track_caller]
    pub(crate) fn try_host(&self, node: &str) -> Option<Instance> {
        let access = self.order("host", &json!(node));
        let field = |name: &str| access[name].as_str().map(str::to_owned);
        let way = match field("cgroup") {
            Some(cgroup) => Way::Enter(cgroup.into()),
            None => Way::Ssh {
                namespace: field("namespace")?,
                key: field("key")?.into(),
                address: field("address")?,
            },
        };
        Some(Instance { name: node.into(), root: Root(way) })
    }

    /// A call of the scenario's own in ap-northeast-1, shaped as in boto3. It is not logged, has no
    /// delays, paging or faults, and returns once its passing states are over. It must succeed.
    #[track_caller]
    pub(crate) fn aws(&self, service: &str, operation: &str, request: Value) -> Value {
        match self.try_aws(service, operation, request) {
            Ok(reply) => reply,
            Err(error) => panic!("{operation} failed: {error}"),
        }
    }

    /// The error is "code: message".
    #[track_caller]
    pub(crate) fn try_aws(
        &self,
        service: &str,
        operation: &str,
        request: Value,
    ) -> Result<Value, String> {
        let call = Value::Array(vec![service.into(), operation.into(), request]);
        let mut result = self.order("aws", &call);
        match result["error"].as_str() {
            Some(error) => Err(error.into()),
            None => Ok(result["reply"].take()),
        }
    }

    /// "kind id" of everything that is neither terminated nor deleted, sorted.
    #[track_caller]
    pub(crate) fn holdings(&self) -> Vec<String> {
        strings(&self.order("holdings", &Value::Null))
    }

    /// Those since this was last called, failed ones included.
    #[track_caller]
    pub(crate) fn take_calls(&self) -> Vec<Call> {
        let calls = self.order("take_calls", &Value::Null);
        let call = |call: &Value| Call {
            action: call["action"].as_str().unwrap().into(),
            mutating: call["mutating"] == true,
            error: call["error"].as_str().map(str::to_owned),
        };
        calls.as_array().unwrap().iter().map(call).collect()
    }

    /// Every action that IAM would have checked since the start, implied ones included.
    #[track_caller]
    pub(crate) fn actions_seen(&self) -> BTreeSet<String> {
        strings(&self.order("actions_seen", &Value::Null))
    }

    /// Replaces the earlier ones. docs/testing.md lists them.
    #[track_caller]
    #[allow(clippy::needless_pass_by_value)]
    pub(crate) fn faults(&self, faults: Value) {
        self.order("faults", &faults);
    }

    /// Whether the role of the instance `caller` lets it make this call.
    #[track_caller]
    pub(crate) fn allows(&self, caller: &Value, action: &str, request: &Value) -> bool {
        self.order("allows", &json!([caller, action, request])) == true
    }

    /// Moves the cloud's own clock, and no host's.
    #[track_caller]
    pub(crate) fn move_clock(&self, seconds: i64) {
        self.order("move_clock", &json!(seconds));
    }

    /// The id and the billed seconds of each time that an instance was on.
    #[track_caller]
    pub(crate) fn billed_seconds(&self) -> Vec<(String, f64)> {
        let times = self.order("billed_seconds", &Value::Null);
        let time =
            |it: &Value| (it["id"].as_str().unwrap().into(), it["seconds"].as_f64().unwrap());
        times.as_array().unwrap().iter().map(time).collect()
    }

    /// Puts the instances this far from the lab. Connections that are open end.
    #[track_caller]
    pub(crate) fn delay(&self, round_trip: std::time::Duration) {
        self.order("delay", &json!(round_trip.as_secs_f64()));
    }

    /// Later instances exist only in the API.
    #[track_caller]
    pub(crate) fn boot_no_more(&self) {
        self.order("boot_no_more", &Value::Null);
    }

    /// Empties the account, and forgets the faults and the calls.
    #[track_caller]
    pub(crate) fn reset(&self) {
        self.order("reset", &Value::Null);
    }
}

impl Drop for Cloud<'_> {
    fn drop(&mut self) {
        let check = self.try_order("check", &Value::Null);
        // It ends with its input.
        let (server, _) = self.server.get_mut();
        server.stdin = None;
        let _ = server.wait();
        let _ = std::fs::remove_dir_all(&self.directory);
        match check {
            Err(error) if std::thread::panicking() => {
                eprintln!("the simulated cloud failed: {error}")
            }
            Err(error) => panic!("the simulated cloud failed: {error}"),
            Ok(_) => {}
        }
    }
}

/// The test host of an instance. It stays valid across a stop and a start.
pub(crate) struct Instance {
    pub(crate) name: String,
    root: Root,
}

impl std::ops::Deref for Instance {
    type Target = Root;

    fn deref(&self) -> &Root {
        &self.root
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs(&self.name);
        }
    }
}

fn strings<T: FromIterator<String>>(list: &Value) -> T {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap().to_owned()).collect()
}
