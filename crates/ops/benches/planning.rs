//! Times `plan` on made-up hosts that answer at once. Give it their number.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

use cluster_core::model::loss::Loss;
use std::{
    any::Any,
    collections::VecDeque,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Instant,
};

use async_trait::async_trait;
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::{
    model::{
        event::{Event, Operator},
        finding::{Finding, Result},
    },
    sites::{
        provider::{Control, Inventory, Provider},
        transport::{Connector, Input, Output, Privilege, Shell, Transport},
    },
    spec::{self, Flags, Login, Spec},
};
use cluster_host::script::SentScript;
use cluster_ops::{
    commands,
    session::{context::Context, report::Outcome},
};

struct Lab;

#[async_trait]
impl Provider for Lab {
    async fn check(&self, _: &Spec) -> Vec<Finding> {
        Vec::new()
    }

    async fn find(&self, spec: &Spec) -> Result<Inventory> {
        Ok(Inventory::new(spec.ssh.hosts.clone()))
    }

    fn control(&self) -> Control<'_> {
        Control::Lab
    }
}

#[async_trait]
impl Operator for Lab {
    fn tell(&self, _: Event) {}

    async fn approve(&self, _: &[Loss]) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Connector for Lab {
    async fn connect(&self, login: &Login) -> Result<Arc<dyn Transport>> {
        Ok(Arc::new(BareHost(login.host.as_str()[1..].parse().unwrap())))
    }
}

/// An Ubuntu box with four GPUs. It gives one answer to every script.
struct BareHost(u32);

#[async_trait]
impl Transport for BareHost {
    async fn shell(&self, _: Privilege) -> Result<Box<dyn Shell>> {
        let (name, address) = (format!("n{}", self.0), Ipv4Addr::from(0x0a00_0000 + self.0));
        let card = |n| {
            format!(
                "<gpu id=\"00000000:0{n}:00.0\"><product_name>NVIDIA A100</product_name>\
                 <uuid>GPU-{name}-{n}</uuid><minor_number>{n}</minor_number></gpu>"
            )
        };
        let cards: String = (0..4).map(card).collect();
        let accounts: String =
            (0..40).map(|n| format!("system{n}:{n}:{n}:/:/bin/false\n")).collect();
        let sections = [
            ("os", "VERSION_CODENAME=noble"),
            ("hostname", &name),
            ("boot", &name),
            ("addresses", &address.to_string()),
            ("routes", "eno1 0000000A 00000000 0001 0 0 100 0000FFFF"),
            ("cgroup", "cpuset memory"),
            ("cpus", "16"),
            ("memory", "MemTotal: 65536000 kB"),
            ("traits", "systemd apt sshd-drop-ins"),
            ("local-users", &format!("{accounts}ana:2001:2001:/home/ana:/bin/bash")),
            (
                "nvidia-smi",
                &format!("<?xml version=\"1.0\" ?>\n<nvidia_smi_log>{cards}</nvidia_smi_log>"),
            ),
            ("clock", "0"),
            ("content /etc/hosts", &BASE64.encode(format!("127.0.1.1 {name}\n"))),
        ];
        Ok(Box::new(Reply(sections.map(|(name, text)| format!("{name}\n{text}\n")).into())))
    }

    fn address(&self) -> Option<IpAddr> {
        None
    }
}

/// The sections that it has yet to send.
struct Reply(VecDeque<String>);

#[async_trait]
impl Shell for Reply {
    async fn run(&mut self, input: &dyn Input) -> Result<()> {
        // A real shell needs the text, so making it is part of what is timed.
        std::hint::black_box(input.to_bytes());
        let SentScript { script, mark, .. } = (input as &dyn Any).downcast_ref().unwrap();
        // Of two sections with one name, the first counts.
        self.0.extend(script.promised_sections().map(|name| format!("{name}\n\n")));
        self.0.iter_mut().for_each(|section| section.insert_str(0, mark));
        Ok(())
    }

    async fn send(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    async fn receive(&mut self) -> Result<Output> {
        Ok(self.0.pop_front().map_or(Output::Exit(0), |text| Output::Stdout(text.into())))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let count: usize = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(500);
    let text = format!(
        "name: big\nssh: {{ hosts: [{{ host: n1, roles: controller }}, 'n[2-{count}]'] }}\nstorage: {{ /shared: {{}} }}"
    );
    let began = Instant::now();
    let spec = spec::load(Some(&text), "/".as_ref(), &[], &Flags::default()).spec.unwrap();
    let report =
        commands::plan::plan(&Context::new(&Lab, &Lab, &Lab), &spec, &Default::default()).await;
    let seconds = began.elapsed().as_secs_f64();
    assert!(
        report.outcome == Outcome::Done && report.changes.len() > count,
        "{:?}",
        report.findings
    );

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let mib = peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10;
    println!("| Planning {count} made-up nodes | {seconds:.3} s, {mib} MiB | |");
}
